//! The streams of one capture, and how much of each one's work the others have waited for.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::model::{Call, StreamId};

/// For each branch, how many pieces of its work come before.
type Reach = SmallVec<[u32; 4]>;

pub struct Branch {
    pub stream: StreamId,
    /// The latest wait that tied it to the capture.
    pub forked: Call,
    pub last_work: Option<Call>,
    /// The latest wait of another stream for this one.
    pub last_join: Option<Call>,
    reach: Reach,
}

pub struct Branches {
    /// The stream that the capture began on comes first.
    all: Vec<Branch>,
    /// The events recorded in the capture: on which branch, and after what.
    events: FxHashMap<u64, (usize, Reach)>,
    edited_by_hand: bool,
}

impl Branches {
    pub(super) fn new(origin: StreamId, began: &Call) -> Self {
        let mut branches = Self { all: Vec::new(), events: FxHashMap::default(), edited_by_hand: false };
        branches.fork(origin, began);
        branches
    }

    pub fn origin(&self) -> StreamId {
        self.all[0].stream
    }

    pub fn iter(&self) -> impl Iterator<Item = &Branch> {
        self.all.iter()
    }

    pub fn contains(&self, stream: StreamId) -> bool {
        self.position(stream).is_some()
    }

    /// Whether the event was last recorded in this capture.
    pub fn recorded(&self, event: u64) -> bool {
        self.events.contains_key(&event)
    }

    /// The program has set dependencies itself, which [`Self::unjoined`] does not follow.
    pub fn edited_by_hand(&self) -> bool {
        self.edited_by_hand
    }

    /// The branches whose last work no other stream has waited for. Joining these would join all.
    pub fn unjoined(&self) -> impl Iterator<Item = &Branch> {
        let has_seen_all_of =
            |branch: &Branch, index: usize| branch.reach.get(index) == self.all[index].reach.get(index);
        let is_loose = move |index: usize| {
            let leads_on = |other: usize| other == 0 || self.last_sequence(other) > self.last_sequence(index);
            let awaited = |other: usize| leads_on(other) && has_seen_all_of(&self.all[other], index);
            self.all[index].last_work.is_some() && !(0..self.all.len()).any(awaited)
        };
        (1..self.all.len()).filter(move |&index| is_loose(index)).map(|index| &self.all[index])
    }

    fn last_sequence(&self, index: usize) -> u64 {
        self.all[index].last_work.map_or(0, |work| work.sequence)
    }

    fn position(&self, stream: StreamId) -> Option<usize> {
        self.all.iter().position(|branch| branch.stream == stream)
    }

    fn fork(&mut self, stream: StreamId, call: &Call) -> usize {
        let reach = smallvec![0; self.all.len() + 1];
        self.all.push(Branch { stream, forked: *call, last_work: None, last_join: None, reach });
        self.all.len() - 1
    }

    /// Makes sure that `stream` is a branch. If its fork was not seen, its dependencies are not known either.
    pub(super) fn adopt(&mut self, stream: StreamId, call: &Call) {
        if !self.contains(stream) {
            self.fork(stream, call);
            self.edited_by_hand = true;
        }
    }

    /// False when the stream is not in this capture.
    pub(super) fn add_work(&mut self, stream: StreamId, call: &Call) -> bool {
        let Some(index) = self.position(stream) else { return false };
        let branch = &mut self.all[index];
        branch.reach[index] = branch.reach[index].saturating_add(1);
        branch.last_work = Some(*call);
        true
    }

    pub(super) fn record(&mut self, stream: StreamId, event: u64) {
        match self.position(stream) {
            Some(index) => drop(self.events.insert(event, (index, self.all[index].reach.clone()))),
            None => self.forget(event),
        }
    }

    pub(super) fn forget(&mut self, event: u64) {
        self.events.remove(&event);
    }

    pub(super) fn wait(&mut self, stream: StreamId, event: u64, call: &Call) {
        let Some((source, awaited)) = self.events.get(&event).cloned() else { return };
        let index = self.position(stream).unwrap_or_else(|| self.fork(stream, call));
        self.all[source].last_join = Some(*call);
        let branch = &mut self.all[index];
        branch.forked = *call;
        branch.reach.resize(branch.reach.len().max(awaited.len()), 0);
        branch.reach.iter_mut().zip(awaited).for_each(|(mine, theirs)| *mine = theirs.max(*mine));
    }

    pub(super) fn note_edit(&mut self, stream: StreamId) {
        self.edited_by_hand |= self.contains(stream);
    }
}
