//! What relates work that ran during a capture to the graph that it is missing from.

use rustc_hash::FxHashMap;

use crate::model::{Access, Action, Call, Operand, Source, StreamId, StreamKind, Work};

const MOST_USES: usize = 8;

/// Work that ran while a capture was open.
#[derive(Clone)]
pub struct UncapturedWork {
    pub work: Work,
    pub stream: StreamId,
    /// It came from the capturing thread.
    pub is_own: bool,
}

/// A captured use of a buffer.
pub struct Use {
    pub operand: Operand,
    pub call: Call,
    pub action: Action,
}

/// Why uncaptured work belongs in the graph, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    MayBeDeliberate,
    WritesAnOutput,
    FeedsTheGraph,
    ReadsTheGraph,
}

pub struct Evidence<'a> {
    pub relation: Relation,
    pub missed: &'a UncapturedWork,
    pub access: &'a Access,
    pub partner: Option<&'a Use>,
}

/// What has gone into one capture so far, and what has run beside it.
#[derive(Default)]
pub struct Open {
    pub uncaptured: Vec<UncapturedWork>,
    pub has_nodes: bool,
    /// By buffer.
    uses: FxHashMap<u64, Vec<Use>>,
}

impl Open {
    pub fn add_node(&mut self, work: &Work) {
        self.has_nodes = true;
        for access in work.trusted() {
            let uses = self.uses.entry(access.buffer.id()).or_default();
            if uses.len() < MOST_USES && uses.iter().all(|known| known.operand != access.operand) {
                uses.push(Use { operand: access.operand, call: work.call, action: work.action.clone() });
            }
        }
    }

    /// The strongest relation of any of its pointers.
    pub fn evidence<'a>(&'a self, missed: &'a UncapturedWork, began: &Call) -> Option<Evidence<'a>> {
        let weigh = |access| {
            self.relation(missed, access, began).map(|(relation, partner)| Evidence {
                relation,
                missed,
                access,
                partner,
            })
        };
        missed.work.trusted().filter_map(weigh).max_by_key(|evidence| evidence.relation)
    }

    fn uses_of<'a>(&'a self, access: &'a Access) -> impl Iterator<Item = &'a Use> {
        self.uses.get(&access.buffer.id()).into_iter().flatten().filter(|each| each.operand.overlaps(&access.operand))
    }

    fn relation<'a>(
        &'a self,
        missed: &UncapturedWork,
        access: &'a Access,
        began: &Call,
    ) -> Option<(Relation, Option<&'a Use>)> {
        let (buffer, mode) = (&access.buffer, access.operand.mode);
        let is_new = buffer.allocated.sequence > began.sequence;
        if buffer.is_internal() || (!missed.is_own && !is_new) {
            return None;
        }
        let is_earlier = |each: &&Use| each.call.sequence < missed.work.call.sequence;
        let producer = self.uses_of(access).filter(is_earlier).find(|each| each.operand.mode.writes());
        if mode.may_read() && producer.is_some() {
            return Some((Relation::ReadsTheGraph, producer));
        }
        let is_set_up = is_new && matches!(buffer.source, Source::Driver(_)) && !buffer.is_pooled();
        if is_set_up || !mode.may_write() {
            return None;
        }
        match self.uses_of(access).next() {
            None => (is_new && buffer.is_pooled() && mode.writes()).then_some((Relation::WritesAnOutput, None)),
            partner if self.may_be_deliberate(missed, access) => Some((Relation::MayBeDeliberate, partner)),
            partner => Some((Relation::FeedsTheGraph, partner)),
        }
    }

    /// The default stream is where work lands by accident. On a stream that was chosen, a correct program may fill a
    /// constant for the graph, or read what the graph also reads.
    fn may_be_deliberate(&self, missed: &UncapturedWork, access: &Access) -> bool {
        if missed.stream.kind == StreamKind::Legacy || self.uses_of(access).any(|each| each.operand.mode.writes()) {
            return false;
        }
        if access.operand.mode.writes() {
            return !missed.work.trusted().any(|other| other.operand.mode.may_read() && !other.buffer.is_host());
        }
        let mut possible_outputs = missed.work.accesses.iter().filter(|other| other.operand.mode.may_write());
        possible_outputs.any(|other| self.uses_of(other).next().is_none())
    }
}
