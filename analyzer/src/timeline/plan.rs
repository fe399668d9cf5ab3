//! What is decided and drawn for the whole job before any process is: the window, the findings and the gaps.

use std::io;
use std::sync::Mutex;

use super::canvas::{Canvas, Slice, Track, Value};
use super::findings::{self, Sites};
use super::perfetto::{Ids, Uuid, Writer};
use super::sheet::{Board, Layout};
use super::survey::{Clocks, Survey};
use super::window::{Limits, Window};
use crate::ended_process::EndedProcess;
use crate::report::ShownFinding;
use crate::stacks::StackReader;
use crate::words;

/// The lists have one entry for each process.
pub struct Plan {
    pub(super) layouts: Vec<Layout>,
    pub(super) sites: Vec<Sites>,
    tracks: Vec<Uuid>,
    window: Window,
    stacks: Mutex<StackReader>,
    left_out: Option<String>,
}

impl Plan {
    /// `survey` followed the replay of `processes`.
    pub fn new(
        writer: &mut Writer,
        survey: &Survey,
        processes: &[EndedProcess],
        findings: &[ShownFinding],
        limits: Limits,
        stacks: StackReader,
    ) -> Self {
        let clocks = Clocks::of(processes);
        let window =
            Window::choose(limits, clocks.length(), survey.samples(&clocks), findings::times(findings, &clocks));
        let (layouts, stacks) = (Layout::for_each(processes, &clocks, survey), Mutex::new(stacks));

        let (mut canvas, mut ids) = (Canvas::default(), Ids::default());
        canvas.ignores_cap = true;
        let process_track = |(layout, process): (&Layout, &EndedProcess)| {
            canvas.process_track(layout.pid as i32, &layout.name, &process.info.command)
        };
        let process_tracks: Vec<_> = layouts.iter().zip(processes).map(process_track).collect();
        writer.write(&mut ids, canvas.items.drain(..));
        let tracks = process_tracks.iter().map(|&track| writer.uuid(&mut ids, track)).collect();

        let board = &mut Board { canvas: &mut canvas, stacks: &stacks, window: &window };
        let sites = findings::draw(board, &process_tracks, findings, &clocks);
        let left_out = if limits.from > clocks.length() {
            Some(format!("it is empty, since the trace ends after {}", words::duration(clocks.length())))
        } else {
            draw_gaps(board, &process_tracks, limits.most_bytes)
        };
        writer.write(&mut ids, canvas.items);
        Self { layouts, sites, tracks, window, stacks, left_out }
    }

    /// For writing the drawing of the process at `index`.
    pub fn ids(&self, index: usize) -> Ids {
        Ids::of_process(self.tracks[index])
    }

    /// Says what was left out, if anything.
    pub fn finish(self, writer: Writer) -> io::Result<Option<String>> {
        let cut = writer.is_full().then(|| "it reached its size cap, and lacks what came after".to_owned());
        writer.finish()?;
        Ok(cut.into_iter().chain(self.left_out).reduce(|cut, gaps| format!("{cut}; {gaps}")))
    }

    pub(super) fn board<'a>(&'a self, canvas: &'a mut Canvas) -> Board<'a> {
        Board { canvas, stacks: &self.stacks, window: &self.window }
    }
}

/// Marks the stretches that the size cap left out, and sums them up.
fn draw_gaps(board: &mut Board, process_tracks: &[Track], most_bytes: u64) -> Option<String> {
    let gaps = board.window.gaps();
    if gaps.is_empty() {
        return None;
    }
    for &process in process_tracks {
        let track = board.canvas.track(process, "Left out");
        for gap in &gaps {
            let advice = format!("analyze --from {:.3} --to {:.3}", gap.start as f64 / 1e9, gap.end as f64 / 1e9);
            let (start, duration) = (gap.start, gap.end - gap.start);
            let (name, details) = ("left out to keep the file small", &[("to see it", Value::Text(advice.as_str()))]);
            board.canvas.slice(track, &Slice { category: "gap", name, start, duration, details, ..Slice::default() });
        }
    }
    Some(format!(
        "to stay under {}, it keeps the start, the end and the surroundings of findings, and leaves out {} of {}",
        words::bytes(most_bytes),
        words::duration(gaps.iter().map(|gap| gap.end - gap.start).sum()),
        words::duration(board.window.asked.end.saturating_sub(board.window.asked.start)),
    ))
}
