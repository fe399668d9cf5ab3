//! What one replay left in one output, how it was read, and whether those reads give away a stale alias.

use rustc_hash::FxHashMap;

use crate::model::kernels::Pairing;
use crate::model::{Call, GraphId, StackId};

/// A call site, its kernel, and the address that it reads.
pub type Reader = (StackId, u32, u64);

/// Bounds what is remembered of one output.
const MOST_READERS: usize = 256;

pub struct Value {
    pub graph: GraphId,
    pub replay: Call,
    pub previous_replay: Option<Call>,
    /// Where the graph's write was captured.
    pub captured: Call,
    pub replays: u64,
    /// Replays since the output was last read, this one included, while each had fresh inputs.
    pub unread_run: u64,
    /// How many of those came from this one's call site.
    pub site_run: u64,
    pub stateful: bool,
    /// Earlier results that the program still holds, and the latest of them.
    pub kept: u64,
    pub latest_kept: Option<Call>,
    /// An adapter counts its references.
    pub watched: bool,
    /// `backward()` was called since, or its difference from itself went into `exp`, as in a policy gradient's ratio.
    pub differentiated: bool,
    pub reads: Vec<Reads>,
}

/// All the reads of one value by one reader.
pub struct Reads {
    pub reader: Reader,
    pub first: Call,
    pub operations: u64,
    /// Operand slots, over all the operations and in the widest one.
    pub slots: u64,
    pub widest: u64,
    pub pairing: Pairing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// `out - out`.
    Cancels,
    /// Read once for each of several replays.
    Gathered,
    /// Read again with no replay between, while old results pile up.
    Served,
    /// Two operands of one operation, after one replay that nobody read.
    Paired,
    /// Read by several operations, after one replay that nobody read, time after time.
    Alternates,
}

/// How an output's earlier values were read.
#[derive(Default)]
pub struct Habits {
    /// The fewest operations by each reader on one value.
    usual: FxHashMap<Reader, u64>,
    /// Values so far that followed exactly one lost replay.
    after_one_lost: u64,
    /// The program has been seen to keep a result that was then lost unread. A mere dry run's is thrown away.
    holds_the_lost: bool,
    /// Values so far that one line read exactly once for each result that was held.
    whole_piles: u64,
}

impl Value {
    pub fn count_read(&mut self, reader: Reader, call: &Call, slots: u64, pairing: Pairing) {
        if let Some(reads) = self.reads.iter_mut().rev().find(|reads| reads.reader == reader) {
            reads.operations += 1;
            reads.slots += slots;
            if slots > reads.widest {
                (reads.widest, reads.pairing) = (slots, pairing);
            }
        } else if self.reads.len() < MOST_READERS {
            self.reads.push(Reads { reader, first: *call, operations: 1, slots, widest: slots, pairing });
        }
    }

    /// Judges the value once nothing more will read it.
    pub fn verdict(&self, habits: &mut Habits) -> Option<(Evidence, &Reads)> {
        habits.after_one_lost = if self.unread_run == 2 { habits.after_one_lost + 1 } else { 0 };
        habits.holds_the_lost = self.unread_run >= 2 && (habits.holds_the_lost || self.kept_the_lost_one());
        let whole_pile =
            self.reads.iter().find(|reads| self.kept >= 2 && self.slots_on_line_of(reads) == self.kept + 1);
        habits.whole_piles += u64::from(whole_pile.is_some());
        let combined = whole_pile.filter(|_| habits.whole_piles >= 2).map(|reads| (Evidence::Gathered, reads));
        let direct = self.reads.iter().find_map(|reads| Some((self.evidence(reads, habits)?, reads)));
        for reads in &self.reads {
            if habits.usual.len() < MOST_READERS || habits.usual.contains_key(&reads.reader) {
                habits
                    .usual
                    .entry(reads.reader)
                    .and_modify(|usual| *usual = reads.operations.min(*usual))
                    .or_insert(reads.operations);
            }
        }
        direct.or(combined).or_else(|| {
            self.reads.first().filter(|_| self.alternates(habits)).map(|reads| (Evidence::Alternates, reads))
        })
    }

    /// How often the line of `reads` took the value, through any kernel.
    pub fn slots_on_line_of(&self, reads: &Reads) -> u64 {
        let on_the_line = |other: &&Reads| other.reader.0 == reads.reader.0 && other.reader.2 == reads.reader.2;
        self.reads.iter().filter(on_the_line).map(|other| other.slots).sum()
    }

    fn evidence(&self, reads: &Reads, habits: &Habits) -> Option<Evidence> {
        // `x - x.detach()` is how a gradient is passed through a constant.
        let for_its_gradient = self.differentiated && self.unread_run < 2;
        if reads.pairing == Pairing::Cancels && self.replays >= 2 && !for_its_gradient {
            Some(Evidence::Cancels)
        } else if self.gathers(reads) {
            Some(Evidence::Gathered)
        } else if self.kept >= 2 && habits.usual.get(&reads.reader).is_some_and(|&usual| reads.operations > usual) {
            Some(Evidence::Served)
        } else {
            self.pairs(reads, habits).then_some(Evidence::Paired)
        }
    }

    fn gathers(&self, reads: &Reads) -> bool {
        let results = if reads.widest > 2 { reads.slots } else { reads.operations };
        // A variable that names the result, or names it still from the warm-up, counts as one more holder.
        let matches_the_pile = self.kept >= 2 && (self.kept - 1..=self.kept + 1).contains(&results);
        let matches_the_replays =
            results == self.unread_run || results == self.site_run || (reads.widest > 3 && results == self.replays);
        // A benchmark may run any kernel as often as it replayed. Copies and joins count even where no holder was seen,
        // since references to a tuple or a dict around the output are not counted.
        let collects = reads.widest > 2 || reads.reader.1 == 0;
        let refuted = self.watched && self.kept < 2 && !collects;
        results >= 3 && (matches_the_pile || (matches_the_replays && !refuted))
    }

    fn pairs(&self, reads: &Reads, habits: &Habits) -> bool {
        if reads.widest != 2 || self.unread_run < 2 || reads.pairing == Pairing::Tests {
            return false;
        }
        // A loop may skip some results on purpose, while its variable holds them until the next.
        if reads.pairing == Pairing::Natural && self.site_run > 1 && self.kept < 2 {
            return false;
        }
        let pointless_otherwise =
            habits.after_one_lost >= 2 && !self.stateful && (habits.holds_the_lost || !self.watched);
        // The last needs no holder: autograd keeps a gradient where Python cannot see it.
        self.kept_the_lost_one() || pointless_otherwise || (self.unread_run == 2 && reads.pairing == Pairing::Unusual)
    }

    fn kept_the_lost_one(&self) -> bool {
        self.latest_kept.is_some() && self.latest_kept == self.previous_replay
    }

    fn alternates(&self, habits: &Habits) -> bool {
        let two_sites = self.site_run == 1;
        let operations: u64 = self.reads.iter().map(|reads| reads.operations).sum();
        habits.after_one_lost >= 3 && two_sites && operations >= 2 && habits.holds_the_lost && !self.stateful
    }
}
