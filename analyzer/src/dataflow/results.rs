//! What each replay leaves in an output, and how eager work reads it before the next one takes its place.

use std::rc::Rc;

use graphwatch_protos::trace::References;
use rustc_hash::FxHashMap;

use super::holders::Holders;
use super::{Flow, GraphMemories, GraphMemory, Model};
use crate::knowledge::Basis;
use crate::knowledge::kernels::Pairing;
use crate::model::{Access, Buffer, Call, GraphId, KernelId, MemoryId, StackId, Work};

/// Bounds what is remembered of one output.
const MOST_READERS: usize = 256;

pub struct ReplayResult {
    pub graph: GraphId,
    pub buffer: Rc<Buffer>,
    pub replay: Call,
    pub previous_replay: Option<Call>,
    /// Where the graph's write was captured, and how it is known to be one.
    pub captured: Call,
    pub basis: Basis,
    /// The results just before it that came from new inputs, and were overwritten without ever being read.
    pub lost: u64,
    /// How many of those were replayed from the same call site as this one.
    pub lost_at_same_site: u64,
    /// The graph also updates state, so a replay is not wasted when its result is.
    pub stateful: bool,
    /// The earlier results that the program still holds. `None` where no adapter counts references.
    pub held: Option<u64>,
    /// The replay of the latest of those.
    pub latest_held: Option<Call>,
    /// The program kept the last of the lost results, or did so earlier and has lost one before each result since.
    pub keeps_lost: bool,
    /// `backward()` was called since, or its difference from itself went into `exp`, as in a policy gradient's ratio.
    pub differentiated: bool,
    pub reads: Vec<Reads>,
}

impl ReplayResult {
    /// How often the line of `reads` took this result, through any kernel.
    pub fn operands_on_line_of(&self, reads: &Reads) -> u64 {
        let place = |reads: &Reads| (reads.reader.site, reads.reader.address);
        self.reads.iter().filter(|other| place(other) == place(reads)).map(|other| other.operands).sum()
    }
}

/// One operation of the program, at one address of the output.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reader {
    pub site: StackId,
    /// `None` for a copy.
    pub kernel: Option<KernelId>,
    pub address: u64,
}

/// All the reads of one result by one reader.
pub struct Reads {
    pub reader: Reader,
    pub first: Call,
    pub launches: u64,
    /// The fewest launches in which this reader has read an earlier result.
    pub usual_launches: Option<u64>,
    /// The operands that pointed to it, over all the launches and in the one with the most.
    pub operands: u64,
    pub most_operands: u64,
    /// What it means for that launch to be given one buffer more than once.
    pub pairing: Pairing,
}

#[derive(Default)]
struct Output {
    result: Option<Box<ReplayResult>>,
    holders: Holders,
    keeps_lost: bool,
    usual_launches: FxHashMap<Reader, u64>,
}

#[derive(Default)]
pub struct Results {
    outputs: FxHashMap<MemoryId, Output>,
    /// The buffer that took the latest `out - out`, and that output.
    difference: Option<(u64, MemoryId)>,
    /// The outputs in which a result has been set against itself since the last `backward()`.
    cancelled: Vec<MemoryId>,
    last_backward: u64,
}

impl Results {
    /// In the order of their replays.
    pub fn current(&self) -> Vec<&ReplayResult> {
        let results = self.outputs.values().filter_map(|output| output.result.as_deref());
        let mut results: Vec<_> = results.filter(|result| !result.reads.is_empty()).collect();
        results.sort_by_key(|result| (result.replay.sequence, result.buffer.address));
        results
    }

    pub fn forget(&mut self, memory: MemoryId, flows: &mut Vec<Flow>) {
        if let Some(mut output) = self.outputs.remove(&memory) {
            output.retire(flows);
        }
    }

    pub fn count_holders(&mut self, model: &Model, memories: &GraphMemories, references: &References) {
        let Some(memory) = memories.buffer_at(model.memory, references.address).and_then(|it| memories.of(it)) else {
            return;
        };
        let writers = memory.operands(model.graphs).filter(|(_, operand)| operand.may_write);
        let produced = writers.filter_map(|(graph, _)| graph.last_replay).max_by_key(|replay| replay.call.sequence);
        self.outputs.entry(memory.id).or_default().holders.observe(references.count, produced.map(|it| it.call));
    }

    pub fn follow_backward(&mut self, call: &Call) {
        self.last_backward = call.sequence;
        for memory in std::mem::take(&mut self.cancelled) {
            self.mark_differentiated(memory);
        }
    }

    fn mark_differentiated(&mut self, memory: MemoryId) {
        if let Some(result) = self.outputs.get_mut(&memory).and_then(|output| output.result.as_mut()) {
            result.differentiated = true;
        }
    }

    pub fn follow_work(&mut self, model: &Model, memories: &GraphMemories, work: &Work, flows: &mut Vec<Flow>) {
        let takes = |(buffer, _): &mut (u64, MemoryId)| work.accesses.iter().any(|each| each.buffer.id() == *buffer);
        if let Some((_, memory)) = self.difference.take_if(takes)
            && work.action.invocation().is_some_and(|invocation| invocation.kernel.exponentiates)
        {
            self.mark_differentiated(memory);
        }
        for (position, access) in work.accesses.iter().enumerate() {
            let Some(memory) = memories.of(&access.buffer) else { continue };
            // A kernel may be given one pointer several times. A copy has one access for each of any number of buffers.
            let pointers =
                if work.action.invocation().is_some() { 0..work.accesses.len() } else { position..position + 1 };
            let is_same = |other: &Access| other.operand.address == access.operand.address;
            if !work.accesses[pointers.start..position].iter().any(is_same) {
                let same = work.accesses[pointers].iter().filter(|other| is_same(other));
                let operands = same.filter(|each| each.operand.trusted && each.operand.mode.may_read()).count();
                self.follow_access(model, memory, work, access, operands as u64, flows);
            }
        }
    }

    /// `operands` is how many of the work's operands read at this address.
    fn follow_access(
        &mut self,
        model: &Model,
        memory: &GraphMemory,
        work: &Work,
        access: &Access,
        operands: u64,
        flows: &mut Vec<Flow>,
    ) {
        if let Some(mut result) = latest_result(model, memory, access) {
            let output = self.outputs.entry(memory.id).or_default();
            if output.result.as_ref().is_none_or(|old| old.replay != result.replay) {
                output.retire(flows);
                (result.held, result.latest_held) = (output.holders.held(), output.holders.latest_held());
                result.differentiated = self.last_backward > result.replay.sequence;
                output.result = Some(Box::new(result));
            }
        }
        let Some(output) = self.outputs.get_mut(&memory.id) else { return };
        if output.result.as_ref().is_none_or(|result| memory.written_since(result.replay.sequence)) {
            return output.retire(flows);
        }
        let address = access.operand.address;
        let pairing = match work.action.invocation() {
            Some(invocation) if operands > 1 => invocation.pairing,
            _ => Pairing::Natural,
        };
        if operands > 0 {
            let reader = Reader { site: work.call.stack.site(), kernel: work.action.kernel(), address };
            output.count_read(reader, &work.call, operands, pairing);
        }
        if pairing == Pairing::Cancels {
            let difference = work.trusted().find(|each| each.operand.mode.writes());
            // The work that takes the difference has to be followed too.
            difference.into_iter().for_each(|each| each.buffer.contents.is_derived.set(true));
            self.difference = difference.map(|difference| (difference.buffer.id(), memory.id));
            if !self.cancelled.contains(&memory.id) && self.cancelled.len() < MOST_READERS {
                self.cancelled.push(memory.id);
            }
        }
    }
}

impl Output {
    fn count_read(&mut self, reader: Reader, call: &Call, operands: u64, pairing: Pairing) {
        let Some(result) = &mut self.result else { return };
        // References rise only the first time that a loop's variables take a result.
        self.keeps_lost = result.lost > 0 && (self.keeps_lost || result.latest_held == result.previous_replay);
        result.keeps_lost = self.keeps_lost;
        if let Some(reads) = result.reads.iter_mut().rfind(|reads| reads.reader == reader) {
            reads.launches += 1;
            reads.operands += operands;
            if operands > reads.most_operands {
                (reads.most_operands, reads.pairing) = (operands, pairing);
            }
        } else if result.reads.len() < MOST_READERS {
            let (first, usual_launches) = (*call, self.usual_launches.get(&reader).copied());
            let most_operands = operands;
            result.reads.push(Reads { reader, first, launches: 1, usual_launches, operands, most_operands, pairing });
        }
    }

    fn retire(&mut self, flows: &mut Vec<Flow>) {
        let Some(result) = self.result.take().filter(|result| !result.reads.is_empty()) else { return };
        for reads in &result.reads {
            if reads.usual_launches.is_some() || self.usual_launches.len() < MOST_READERS {
                self.usual_launches.insert(reads.reader, reads.launches.min(reads.usual_launches.unwrap_or(u64::MAX)));
            }
        }
        flows.push(Flow::Retired(result));
    }
}

/// What a replay has left in the memory since its last eager access, if one has.
fn latest_result(model: &Model, memory: &GraphMemory, access: &Access) -> Option<ReplayResult> {
    let replayed = || memory.replayed.iter().filter_map(|each| Some((each, each.operand.resolve(model.graphs)?)));
    let writers = replayed().filter(|(_, (_, operand))| operand.may_write).filter_map(|(each, (graph, operand))| {
        let writer = operand.writer()?;
        // A plain allocation may be an arena that holds many values.
        (access.buffer.is_one_value() || writer.operand.overlaps(&access.operand))
            .then_some((each, graph, operand, writer))
    });
    let (since, graph, operand, writer) = writers.max_by_key(|(_, graph, ..)| graph.last_sequence())?;
    let is_read_by_a_graph = replayed().any(|(_, (other, operand))| other.id != graph.id && operand.reads);
    let unread = graph.replays.saturating_sub(since.earlier_replays + 1);
    let lost = if is_read_by_a_graph { 0 } else { unread.min(graph.fresh_run) };
    Some(ReplayResult {
        graph: graph.id,
        buffer: access.buffer.clone(),
        replay: graph.last_replay?.call,
        previous_replay: graph.previous_replay,
        captured: writer.work.call,
        basis: operand.basis_of_write(writer),
        lost,
        lost_at_same_site: lost.min(graph.site_run.saturating_sub(1)),
        stateful: graph.footprint.stateful,
        held: None,
        latest_held: None,
        keeps_lost: false,
        differentiated: false,
        reads: Vec::new(),
    })
}
