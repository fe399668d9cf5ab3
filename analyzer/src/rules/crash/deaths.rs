//! Joins what a dying process and its ancestors saw, so that one crash is one death.

use graphwatch_protos::trace::{ChildEnd, Crash, Invocation};

use crate::ended_process::EndedProcess;

pub struct Death {
    pub signal: i32,
    /// 0 when only `system` or `popen` knew it.
    pub pid: u32,
    pub time: u64,
    /// The process's own account.
    pub crash: Option<Crash>,
    /// From the nearest ancestor that knows a Python line.
    pub start: Option<ChildEnd>,
    pub invocation: Invocation,
    /// It is the surveyed process's own death, not its child's.
    pub own: bool,
}

/// An end that `parent` saw at `time`.
#[derive(Clone, Copy)]
struct Sighting<'a> {
    parent: &'a EndedProcess,
    time: u64,
    end: &'a ChildEnd,
}

impl<'a> Sighting<'a> {
    fn all_by(parent: &'a EndedProcess) -> impl Iterator<Item = Self> {
        parent.endings.children.iter().map(move |(time, end)| Self { parent, time: *time, end })
    }

    /// How many generations lie between the child that ended and `process`, if that was alive in it at `time`.
    fn distance_to(&self, process: &EndedProcess, time: u64) -> Option<usize> {
        let related = process.origin.run == self.parent.origin.run && process.info.host == self.parent.info.host;
        if !related || !(self.end.start_time..=self.time).contains(&time) {
            return None;
        }
        let parent = [process.info.parent_pid];
        let ancestors = process.endings.crash.as_ref().map_or(&parent[..], |(_, crash)| &crash.ancestors);
        match self.end.pid {
            // A debugger also waits for each thread, by an id that it did not start.
            child if child == 0 || self.end.start_time == 0 && child != process.info.pid => {
                ancestors.iter().position(|&pid| pid == self.parent.info.pid)
            }
            child => std::iter::once(&process.info.pid).chain(ancestors).position(|&pid| pid == child),
        }
    }

    /// Whether `process` tells of this death better: by its own account, or by the events that it recorded before.
    fn is_told_by(&self, process: &EndedProcess) -> bool {
        match &process.endings.crash {
            Some((time, crash)) => self
                .distance_to(process, *time)
                .is_some_and(|distance| crash.signal == self.end.signal || (distance == 0 && self.end.pid != 0)),
            None => {
                is_unfinished(process)
                    && self.end.pid != 0
                    && self.distance_to(process, process.tally.last_time) == Some(0)
            }
        }
    }
}

fn is_unfinished(process: &EndedProcess) -> bool {
    process.tally.events > 0 && process.tally.end.is_none()
}

/// The deaths that are for `process` to report.
pub fn reported_by(process: &EndedProcess, all: &[EndedProcess]) -> Vec<Death> {
    let unexplained = Sighting::all_by(process)
        .filter(|sighting| sighting.end.signal != 0 && !all.iter().any(|other| sighting.is_told_by(other)));
    own_death(process, all).into_iter().chain(unexplained.map(|sighting| seen_from_outside(sighting, false))).collect()
}

fn own_death(process: &EndedProcess, all: &[EndedProcess]) -> Option<Death> {
    let sightings = || all.iter().flat_map(Sighting::all_by);
    let Some((time, crash)) = &process.endings.crash else {
        let seen = is_unfinished(process).then(|| sightings().find(|it| it.end.signal != 0 && it.is_told_by(process)));
        let mut death = seen_from_outside(seen??, true);
        if death.invocation.command.is_empty() {
            death.invocation.command = process.info.command.clone();
        }
        return Some(death);
    };
    if passes_on_a_childs_signal(process, *time, crash) {
        return None;
    }
    let mut above: Vec<_> = sightings().filter_map(|it| Some((it.distance_to(process, *time)?, it.end))).collect();
    above.sort_by_key(|&(distance, _)| distance);
    // The parent keeps the input of programs that do not know themselves to be compilers.
    let from_parent = above.iter().filter(|&&(distance, _)| distance == 0).find_map(|(_, end)| end.invocation.as_ref());
    let invocation = from_parent.filter(|it| !it.kept_inputs.is_empty()).or(crash.invocation.as_ref());
    Some(Death {
        signal: crash.signal,
        pid: process.info.pid,
        time: *time,
        crash: Some(crash.clone()),
        start: above.iter().find(|(_, end)| !end.python_stack.is_empty()).map(|&(_, end)| end.clone()),
        invocation: invocation.cloned().unwrap_or_default(),
        own: true,
    })
}

/// Wrappers such as `timeout` kill themselves with the signal that their child has just died of.
fn passes_on_a_childs_signal(process: &EndedProcess, time: u64, crash: &Crash) -> bool {
    const SOON_NANOSECONDS: u64 = 5_000_000_000;
    let same_and_recent =
        |it: Sighting| it.end.signal == crash.signal && time.saturating_sub(it.time) < SOON_NANOSECONDS;
    crash.sender == process.info.pid && crash.handled_signal == 0 && Sighting::all_by(process).any(same_and_recent)
}

fn seen_from_outside(Sighting { time, end, .. }: Sighting, own: bool) -> Death {
    Death {
        signal: end.signal,
        pid: end.pid,
        time,
        crash: None,
        start: Some(end.clone()).filter(|end| !end.python_stack.is_empty()),
        invocation: end.invocation.clone().unwrap_or_default(),
        own,
    }
}
