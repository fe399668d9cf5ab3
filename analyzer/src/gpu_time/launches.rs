//! Finds the launch that one of CUPTI's call records describes, by its time.

use std::collections::BTreeMap;
use std::rc::Rc;

use graphwatch_protos::trace::GpuCall;

use super::nodes::{Nodes, TimedGraph};
use crate::model::{Call, Effect, Step};

/// An idle thread's records stay in CUPTI's buffer while other threads go on launching.
const MOST_UNCLAIMED: usize = 1 << 18;
/// How many launches on each side of a record's end are considered. More than one matters only between threads.
const NEIGHBOURS: usize = 4;

pub struct Launch {
    pub call: Call,
    pub(super) graph: Option<Rc<TimedGraph>>,
}

/// By the time of their return, then their sequence.
#[derive(Default)]
pub(super) struct Launches(BTreeMap<(u64, u64), Launch>);

impl Launches {
    pub fn add(&mut self, step: &Step, nodes: &Nodes) {
        let graph = match step.effect {
            Effect::Replayed(id, _) => nodes.graph(id).cloned(),
            _ => None,
        };
        let end = step.call.time.saturating_add(step.event.duration);
        self.0.insert((end, step.call.sequence), Launch { call: step.call, graph });
        if self.0.len() > MOST_UNCLAIMED {
            self.0.pop_first();
        }
    }

    /// Of the launches that overlap the record, the one whose start and end are nearest to its own.
    pub fn take(&mut self, record: &GpuCall) -> Option<Launch> {
        let (start, end) = (record.start, record.start.saturating_add(record.duration));
        let (earlier, later) = (self.0.range(..(end, 0)).rev(), self.0.range((end, 0)..));
        let (&key, _) = (earlier.take(NEIGHBOURS).chain(later.take(NEIGHBOURS)))
            .filter(|((returned, _), launch)| launch.call.time <= end && start <= *returned)
            .min_by_key(|((returned, _), launch)| {
                launch.call.time.abs_diff(start).saturating_add(returned.abs_diff(end))
            })?;
        self.0.remove(&key)
    }
}
