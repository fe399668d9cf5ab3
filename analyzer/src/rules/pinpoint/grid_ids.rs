//! The number that the driver gives each grid, which tells apart launches with equal arguments.
//!
//! As measured on driver 580, a context counts from 1. An eager kernel takes the next number. A graph takes one for each
//! kernel node, in the order of `Graph::nodes`, and keeps them through all its replays and updates. The driver's own
//! kernels take numbers too: for some copies and memsets, and one ahead of some graphs. So each answer is a range.

use graphwatch_protos::trace::GraphGridIds;
use rustc_hash::FxHashMap;

use crate::model::graphs::{Content, Node};
use crate::model::{Action, Effect, Graph, GraphId, Step, Work};
use crate::process::Process;

#[derive(Clone, Copy, Default)]
pub struct Ids {
    least: u64,
    most: u64,
}

impl Ids {
    pub fn contain(self, id: u64) -> bool {
        (self.least..=self.most).contains(&id)
    }

    fn after(self, work: &Work) -> Self {
        match work.action {
            Action::Kernel(_) => Self { least: self.least + 1, most: self.most + 1 },
            Action::Copy { .. } | Action::Fill { .. } if !work.has_host_side() => self.perhaps_one_more(),
            _ => self,
        }
    }

    /// One that is disabled later has taken its number all the same.
    fn after_node(self, node: &Node) -> Self {
        if let Content::Work(work) = &node.content { self.after(work) } else { self }
    }

    fn perhaps_one_more(self) -> Self {
        Self { most: self.most + 1, ..self }
    }
}

/// The numbers that each node may have, from those that the recorder measured on each side of the instantiation.
/// `None` if the nodes do not fit between them, or some are conditional, since their order has not been measured.
pub fn measured(nodes: &[Node], bounds: &GraphGridIds) -> Option<Vec<Ids>> {
    let counts = nodes.iter().scan(Ids::default().perhaps_one_more(), |count, node| {
        *count = count.after_node(node);
        Some(*count)
    });
    fit(&counts.collect::<Vec<_>>(), bounds).filter(|_| nodes.iter().all(|node| !node.conditional))
}

/// `counts` has, for each node, how many numbers the graph has taken up to and with it.
fn fit(counts: &[Ids], bounds: &GraphGridIds) -> Option<Vec<Ids>> {
    let (all, taken) = (*counts.last()?, bounds.after.checked_sub(bounds.before)?.checked_sub(1)?);
    let spare = taken.checked_sub(all.least)?;
    let of_node = |own: &Ids| {
        // Another thread may have taken the spare numbers, at any point.
        let (least, most) = match bounds.exclusive && all.contain(taken) {
            true => (own.least.max(taken.saturating_sub(all.most - own.most)), own.most.min(own.least + spare)),
            false => (own.least, own.least + spare),
        };
        Ids { least: bounds.before + least, most: bounds.before + most }
    };
    Some(counts.iter().map(of_node).collect())
}

/// Estimates the numbers by counting launches. Libraries take some that no recorded call shows, so it can be too low.
#[derive(Default)]
pub struct GridIds {
    /// The last number that each context gave out.
    last: FxHashMap<u32, Ids>,
    /// The number before that of each graph's first node.
    graphs: FxHashMap<GraphId, Ids>,
}

impl GridIds {
    /// Returns the numbers that an eager launch may have.
    pub fn follow(&mut self, process: &Process, step: &Step) -> Option<Ids> {
        if !process.tally.is_intact() || process.tally.capped {
            return None;
        }
        let last = self.last.entry(step.event.context).or_default();
        match &step.effect {
            Effect::Ran(work, _) => *last = last.after(work),
            Effect::Instantiated(id) => {
                let before = *self.graphs.entry(*id).or_insert(last.perhaps_one_more());
                *last = process.graphs.get(*id)?.nodes.iter().fold(before, Ids::after_node);
                // The recorder's own kernel may have run on each side.
                *last = last.perhaps_one_more().perhaps_one_more();
            }
            _ => {}
        }
        Some(*last)
    }

    pub fn forget(&mut self, graph: GraphId) {
        self.graphs.remove(&graph);
    }

    /// One for each node.
    pub fn of_nodes(&self, graph: &Graph) -> impl Iterator<Item = Option<Ids>> {
        graph.nodes.iter().scan(self.graphs.get(&graph.id).copied(), |last, node| {
            *last = last.map(|last| last.after_node(node));
            Some(*last)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a kernel, a copy and a kernel.
    fn ranges(taken: u64, exclusive: bool) -> Option<Vec<(u64, u64)>> {
        let counts = [(1, 2), (1, 3), (2, 4)].map(|(least, most)| Ids { least, most });
        let bounds = GraphGridIds { exec: 1, before: 100, after: 101 + taken, exclusive };
        fit(&counts, &bounds).map(|ids| [ids[0], ids[2]].map(|ids| (ids.least, ids.most)).into())
    }

    #[test]
    fn the_count_of_numbers_settles_which_the_driver_took_for_itself() {
        assert_eq!(ranges(2, true).unwrap(), [(101, 101), (102, 102)]);
        assert_eq!(ranges(4, true).unwrap(), [(102, 102), (104, 104)]);
        assert_eq!(ranges(3, true).unwrap(), [(101, 102), (103, 103)]);
        assert_eq!(ranges(1, true), None);
    }

    #[test]
    fn numbers_that_another_thread_may_have_taken_widen_every_range() {
        assert_eq!(ranges(4, false).unwrap(), [(101, 103), (102, 104)]);
        assert_eq!(ranges(5, true).unwrap(), [(101, 104), (102, 105)]);
    }
}
