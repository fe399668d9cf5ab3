//! What the recorder has seen become of the pageable host memory that graphs copy from or to.

use graphwatch_protos::trace::{HostMemoryChange, host_memory_change::Change};
use rustc_hash::FxHashMap;

use crate::model::{Call, Graph};

/// Enough of the latest changes to tell a single one from a habit.
const CHANGES_KEPT: usize = 4;

#[derive(Clone, Copy)]
pub struct HostChange {
    pub change: Change,
    pub was_zero: bool,
    /// The call at which the recorder looked.
    pub seen: Call,
    /// A graph had already copied the earlier contents, as when the program refills an input.
    pub is_between_replays: bool,
}

#[derive(Default)]
struct History {
    changes: Vec<HostChange>,
    was_replayed: bool,
}

#[derive(Default)]
pub struct Pageable {
    by_address: FxHashMap<u64, History>,
}

impl Pageable {
    pub fn add(&mut self, change: &HostMemoryChange, seen: &Call) {
        let History { changes, was_replayed } = self.by_address.entry(change.address).or_default();
        if changes.len() == CHANGES_KEPT {
            changes.remove(0);
        }
        let is_between_replays = std::mem::take(was_replayed);
        changes.push(HostChange {
            change: change.change(),
            was_zero: change.was_zero,
            seen: *seen,
            is_between_replays,
        });
    }

    pub fn follow_replay(&mut self, graph: &Graph) {
        for copy in &graph.footprint.pageable {
            self.by_address.entry(copy.operand.address).or_default().was_replayed = true;
        }
    }

    pub fn since(&self, address: u64, captured: &Call) -> impl Iterator<Item = &HostChange> {
        let captured = captured.sequence;
        let changes = self.by_address.get(&address).into_iter().flat_map(|history| &history.changes);
        changes.filter(move |change| change.seen.sequence > captured)
    }
}
