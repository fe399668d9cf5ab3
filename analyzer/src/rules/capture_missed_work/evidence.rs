//! What ties work that ran during a capture to the graph that it is missing from.

use rustc_hash::FxHashMap;

use crate::model::{Access, Action, Call, Operand, Source, StreamId, StreamKind, Work};

const MOST_USES: usize = 8;

/// Work that ran while a capture was open.
#[derive(Clone)]
pub struct Stray {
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

/// Why a stray belongs in the graph, the weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tie {
    MayBeDeliberate,
    WritesAnOutput,
    FeedsTheGraph,
    ReadsTheGraph,
}

pub struct Evidence<'a> {
    pub tie: Tie,
    pub stray: &'a Stray,
    pub access: &'a Access,
    pub partner: Option<&'a Use>,
}

/// What has gone into one capture so far, and what has run beside it.
#[derive(Default)]
pub struct Open {
    pub strays: Vec<Stray>,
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

    /// The strongest tie of any of its pointers.
    pub fn evidence<'a>(&'a self, stray: &'a Stray, began: &Call) -> Option<Evidence<'a>> {
        let weigh =
            |access| self.tie(stray, access, began).map(|(tie, partner)| Evidence { tie, stray, access, partner });
        stray.work.trusted().filter_map(weigh).max_by_key(|evidence| evidence.tie)
    }

    fn uses_of<'a>(&'a self, access: &'a Access) -> impl Iterator<Item = &'a Use> {
        self.uses.get(&access.buffer.id()).into_iter().flatten().filter(|each| each.operand.overlaps(&access.operand))
    }

    fn tie<'a>(&'a self, stray: &Stray, access: &'a Access, began: &Call) -> Option<(Tie, Option<&'a Use>)> {
        let (buffer, mode) = (&access.buffer, access.operand.mode);
        let is_new = buffer.allocated.sequence > began.sequence;
        if buffer.is_internal() || (!stray.is_own && !is_new) {
            return None;
        }
        let is_earlier = |each: &&Use| each.call.sequence < stray.work.call.sequence;
        let producer = self.uses_of(access).filter(is_earlier).find(|each| each.operand.mode.writes());
        if mode.may_read() && producer.is_some() {
            return Some((Tie::ReadsTheGraph, producer));
        }
        let is_set_up = is_new && matches!(buffer.source, Source::Driver(_)) && !buffer.is_pooled();
        if is_set_up || !mode.may_write() {
            return None;
        }
        match self.uses_of(access).next() {
            None => (is_new && buffer.is_pooled() && mode.writes()).then_some((Tie::WritesAnOutput, None)),
            partner if self.may_be_deliberate(stray, access) => Some((Tie::MayBeDeliberate, partner)),
            partner => Some((Tie::FeedsTheGraph, partner)),
        }
    }

    /// The default stream is where work lands by accident. On a stream that was chosen, a correct program may fill a
    /// constant for the graph, or read what the graph also reads.
    fn may_be_deliberate(&self, stray: &Stray, access: &Access) -> bool {
        if stray.stream.kind == StreamKind::Legacy || self.uses_of(access).any(|each| each.operand.mode.writes()) {
            return false;
        }
        if access.operand.mode.writes() {
            return !stray.work.trusted().any(|other| other.operand.mode.may_read() && !other.buffer.is_host());
        }
        let mut possible_outputs = stray.work.accesses.iter().filter(|other| other.operand.mode.may_write());
        possible_outputs.any(|other| self.uses_of(other).next().is_none())
    }
}
