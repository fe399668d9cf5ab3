//! `position = position + 1`: a line that read a graph's input, and from then on reads what it made of it instead.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::model::{Access, Buffer, Call, Line, Mode, PlaceId, Process, Work};

/// An input, and the line that first derived something from it.
pub type Origin = (PlaceId, Option<Line>);

const MOST_ORIGINS: usize = 3;

/// A live buffer that was computed from graph memory.
#[derive(Default)]
struct Derived {
    /// Where it descends from through buffers of one size.
    origins: SmallVec<[Origin; MOST_ORIGINS]>,
    /// A graph's results went into it.
    from_output: bool,
    /// Some line other than its origins' has read it.
    used_elsewhere: bool,
    /// How many replays the process had made when it was computed.
    born: u64,
    /// Data from elsewhere has since been written over it.
    overwritten: bool,
}

/// What a buffer's contents came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    Elsewhere,
    Graph,
    /// A copy of graph memory that was then written as if it were a view of it.
    MistakenForAView,
}

pub struct Chain {
    /// The last time that the line read the input itself.
    pub started: Call,
    /// The successors that it has read instead since, each across a replay.
    pub links: u64,
    pub from_output: bool,
    pub used_elsewhere: bool,
    /// A successor has been written into graph memory.
    pub reached_a_graph: bool,
}

#[derive(Default)]
pub struct Rebindings {
    derived: FxHashMap<u64, Derived>,
    pub chains: FxHashMap<Origin, Chain>,
}

impl Rebindings {
    /// The buffer is not remembered afterwards.
    pub fn forget(&mut self, buffer: &Buffer) -> Provenance {
        match self.derived.remove(&buffer.id()) {
            Some(derived) if derived.overwritten && !derived.origins.is_empty() => Provenance::MistakenForAView,
            Some(_) => Provenance::Graph,
            None => Provenance::Elsewhere,
        }
    }

    /// Returns the chain that `work` made one link longer, if any.
    pub fn follow(&mut self, process: &Process, work: &Work) -> Option<Origin> {
        let reads = || work.trusted().filter(|access| access.operand.mode.may_read());
        let is_known = |access: &Access| {
            process.places.of(&access.buffer).is_some() || self.derived.contains_key(&access.buffer.id())
        };
        if !reads().any(is_known) {
            for access in work.trusted().filter(|access| access.operand.mode == Mode::Write) {
                self.derived.get_mut(&access.buffer.id()).into_iter().for_each(|derived| derived.overwritten = true);
            }
            return None;
        }
        let line = process.definitions.user_line(work.call.stack);
        let is_new = |access: &&Access| access.operand.mode == Mode::Write && access.buffer.last_write().is_none();
        let product = work.trusted().find(is_new).filter(|access| process.places.of(&access.buffer).is_none());
        let feeds_a_graph = work
            .accesses
            .iter()
            .any(|access| access.operand.mode.may_write() && process.places.of(&access.buffer).is_some());
        let mut made = Derived { born: process.tally.replays, ..Derived::default() };
        let mut linked = None;
        for access in reads() {
            let same_size = product.is_some_and(|product| product.buffer.bytes == access.buffer.bytes);
            if let Some((id, place)) = process.places.of(&access.buffer) {
                let is_output = access.buffer.is_pooled()
                    || place.users[0].resolve(&process.graphs).is_some_and(|(_, port)| port.writes);
                made.from_output |= is_output;
                if same_size && !is_output {
                    made.inherit((id, line));
                    let chain = Chain {
                        started: work.call,
                        links: 0,
                        from_output: false,
                        used_elsewhere: false,
                        reached_a_graph: false,
                    };
                    self.chains.insert((id, line), chain);
                }
            } else if let Some(source) = self.derived.get_mut(&access.buffer.id()) {
                made.from_output |= source.from_output;
                for &origin in &source.origins {
                    let Some(chain) = self.chains.get_mut(&origin) else { continue };
                    chain.reached_a_graph |= feeds_a_graph;
                    if same_size {
                        made.inherit(origin);
                    }
                    if origin.1 != line {
                        source.used_elsewhere = true;
                    } else if same_size && source.born < made.born {
                        chain.links += 1;
                        chain.from_output |= source.from_output;
                        chain.used_elsewhere |= source.used_elsewhere;
                        linked = linked.or(Some(origin));
                    }
                }
            }
        }
        if let Some(product) = product {
            self.derived.insert(product.buffer.id(), made);
        }
        linked
    }
}

impl Derived {
    fn inherit(&mut self, origin: Origin) {
        if self.origins.len() < MOST_ORIGINS && !self.origins.contains(&origin) {
            self.origins.push(origin);
        }
    }
}
