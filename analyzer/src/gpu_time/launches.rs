//! Finds the launch that a record of GPU work belongs to.

use std::collections::BTreeMap;
use std::rc::Rc;

use graphwatch_protos::trace::{GpuCall, GpuWork};

use super::nodes::TimedGraph;
use crate::model::{Call, Step};

/// An idle thread's records stay in CUPTI's buffer while other threads go on launching.
const MOST_UNCLAIMED: usize = 1 << 18;
/// How many launches on each side of a record's end are considered. More than one matters only between threads.
const NEIGHBOURS: usize = 4;
/// How far the GPU's times may be off, in nanoseconds.
const CLOCK_ERROR: u64 = 1_000_000;

pub struct Launch {
    pub call: Call,
    pub graph: Option<Rc<TimedGraph>>,
}

/// The second part of a key is the call's sequence.
#[derive(Default)]
pub struct Launches {
    by_return_time: BTreeMap<(u64, u64), Launch>,
    by_graph_number: BTreeMap<(u64, u64), Launch>,
    latest_by_thread: BTreeMap<u32, Launch>,
}

impl Launches {
    /// For a launch that will have a call record.
    pub fn expect_call(&mut self, step: &Step, graph: Option<Rc<TimedGraph>>) {
        let returned = step.call.time.saturating_add(step.event.duration);
        insert(&mut self.by_return_time, returned, Launch { call: step.call, graph });
    }

    /// For a replay that will have only the record of its work.
    pub fn expect_replay(&mut self, call: Call, graph: Rc<TimedGraph>) {
        insert(&mut self.by_graph_number, graph.number.into(), Launch { call, graph: Some(graph) });
    }

    /// For a replay that is timed only if a mark follows it on its thread.
    pub fn expect_mark(&mut self, step: &Step, graph: Option<Rc<TimedGraph>>) {
        self.latest_by_thread.insert(step.event.thread, Launch { call: step.call, graph });
    }

    pub fn take_latest(&mut self, thread: u32) -> Option<Launch> {
        self.latest_by_thread.remove(&thread)
    }

    /// Of the launches that overlap the record, the one whose start and end are nearest to its own.
    pub fn take_by_time(&mut self, record: &GpuCall) -> Option<Launch> {
        let (start, end) = (record.start, record.start.saturating_add(record.duration));
        let (earlier, later) = (self.by_return_time.range(..(end, 0)).rev(), self.by_return_time.range((end, 0)..));
        let distance = |entered: u64, returned: u64| entered.abs_diff(start).saturating_add(returned.abs_diff(end));
        let (&key, _) = (earlier.take(NEIGHBOURS).chain(later.take(NEIGHBOURS)))
            .filter(|((returned, _), launch)| launch.call.time <= end && start <= *returned)
            .min_by_key(|((returned, _), launch)| distance(launch.call.time, *returned))?;
        self.by_return_time.remove(&key)
    }

    /// The graph's oldest launch, since its replays run in order. One that came after the work is not its cause.
    pub fn take_by_order(&mut self, replay: &GpuWork) -> Option<Launch> {
        let number = replay.graph.into();
        let oldest = self.by_graph_number.range((number, 0)..=(number, u64::MAX)).next();
        let (&key, _) = oldest.filter(|(_, launch)| launch.call.time <= replay.start.saturating_add(CLOCK_ERROR))?;
        self.by_graph_number.remove(&key)
    }
}

fn insert(launches: &mut BTreeMap<(u64, u64), Launch>, key: u64, launch: Launch) {
    launches.insert((key, launch.call.sequence), launch);
    if launches.len() > MOST_UNCLAIMED {
        launches.pop_first();
    }
}
