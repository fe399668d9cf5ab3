//! Each finding as a span over its sites, with arrows from site to site and from each to its call.

use rustc_hash::FxHashMap;

use super::canvas::{Arrow, Slice, Track, Value};
use super::sheet::{Board, source_details};
use super::survey::Clocks;
use crate::model::Call;
use crate::report::{ShownFinding, ShownSite, severity_name};

/// The arrows that end at one process's calls, by thread and time.
#[derive(Clone, Default)]
pub struct Sites(FxHashMap<(u32, u64), Vec<Arrow>>);

impl Sites {
    #[inline]
    pub fn take(&mut self, call: &Call) -> Vec<Arrow> {
        if self.0.is_empty() { Vec::new() } else { self.0.remove(&(call.thread, call.time)).unwrap_or_default() }
    }
}

/// A finding that several processes share has the sites of the first.
fn timed_sites<'a>(finding: &'a ShownFinding, clocks: &Clocks) -> Vec<(u64, &'a ShownSite)> {
    let Some(clock) = finding.processes.first().and_then(|&index| clocks.each.get(index)) else { return Vec::new() };
    finding.sites.iter().filter(|site| site.time != 0).map(|site| (clock.time(site.time), site)).collect()
}

pub fn times(findings: &[ShownFinding], clocks: &Clocks) -> Vec<u64> {
    findings.iter().flat_map(|finding| timed_sites(finding, clocks)).map(|(time, _)| time).collect()
}

/// Gives each process's [`Sites`].
pub fn draw(board: &mut Board, process_tracks: &[Track], findings: &[ShownFinding], clocks: &Clocks) -> Vec<Sites> {
    let mut of_process: Vec<_> = clocks.each.iter().map(|_| Sites::default()).collect();
    for (number, finding) in findings.iter().enumerate() {
        let mut sites = timed_sites(finding, clocks);
        sites.retain(|(time, _)| board.window.asked.contains(time));
        let times = || sites.iter().map(|&(time, _)| time);
        let Some((start, last)) = times().min().zip(times().max()) else { continue };
        let process = finding.processes[0];
        let track = board.canvas.track(process_tracks[process], "Findings");
        let name = &format!("{}[{}]: {}", severity_name(finding.severity), finding.rule, finding.message);
        let details = &[("help", Value::Text(finding.help.as_str())), ("count", Value::Number(finding.count))];
        let duration = last - start + 1;
        board.canvas.slice(track, &Slice { category: "finding", name, start, duration, details, ..Slice::default() });

        for (position, (start, site)) in sites.into_iter().enumerate() {
            let to_call = Arrow::of(("site", number, position));
            of_process[process].0.entry((site.thread, site.time)).or_default().push(to_call);
            let shared_details = &source_details(board.canvas, &site.stack.telling());
            let (name, arrows) = (&site.label, &[Arrow::of(("finding", number)), to_call]);
            board
                .canvas
                .slice(track, &Slice { category: "site", name, start, shared_details, arrows, ..Slice::default() });
        }
    }
    of_process
}
