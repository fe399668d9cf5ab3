//! Which buffers may be each graph's outputs, and which tensors stand on each buffer.
//!
//! A buffer is known by where its storage starts. It may be an output if it was allocated, or returned to Python,
//! during the capture and was not freed by the end. The analyzer knows which of them the graph really writes.

use std::cmp::Reverse;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};

use super::filter::Filter;

/// These two bound the work at each replay.
const MAX_OUTPUTS: usize = 256;
const MAX_COUNTED_TENSORS: usize = 16;

type Address = usize;
type Tensor = usize;

/// What the hooks may ask without the ledger's lock.
pub struct Hints {
    capturing: AtomicBool,
    pub buffers: Filter,
    pub tensors: Filter,
}

impl Hints {
    pub const fn new() -> Self {
        Self { capturing: AtomicBool::new(false), buffers: Filter::new(), tensors: Filter::new() }
    }

    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.capturing.load(Relaxed)
    }
}

pub struct Ledger {
    captures: FxHashMap<u64, Capture>,
    /// The outputs of graphs that wait to be instantiated, and of those that were.
    graphs: FxHashMap<u64, Vec<Address>>,
    execs: FxHashMap<u64, Vec<Address>>,
    watched: Watched,
}

#[derive(Default)]
struct Capture {
    /// With the order in which they were last seen.
    candidates: FxHashMap<Address, u64>,
    sightings: u64,
    /// Some allocators report nothing, and then only a live tensor shows that a buffer was not freed.
    sees_frees: bool,
}

struct Watched {
    buffers: FxHashMap<Address, Buffer>,
    tensors: FxHashMap<Tensor, Address>,
    hints: &'static Hints,
}

#[derive(Default)]
struct Buffer {
    /// How many captures and graphs list it.
    watchers: u32,
    /// The tensors whose references are counted; each of the `others` counts as one.
    counted: Vec<Tensor>,
    others: FxHashSet<Tensor>,
    reported: Option<u32>,
}

impl Ledger {
    pub fn new(hints: &'static Hints) -> Self {
        let watched = Watched { buffers: FxHashMap::default(), tensors: FxHashMap::default(), hints };
        Self { captures: FxHashMap::default(), graphs: FxHashMap::default(), execs: FxHashMap::default(), watched }
    }

    pub fn begin_capture(&mut self, stream: u64) {
        self.end_capture(stream, 0);
        self.captures.insert(stream, Capture::default());
        self.watched.hints.capturing.store(true, Relaxed);
    }

    /// `graph` is 0 when the capture failed.
    pub fn end_capture(&mut self, stream: u64, graph: u64) {
        let Some(capture) = self.captures.remove(&stream) else { return };
        self.watched.hints.capturing.store(!self.captures.is_empty(), Relaxed);
        let is_held = |address: &Address| self.watched.buffers[address].is_held();
        let mut outputs: Vec<Address> = capture.candidates.keys().copied().collect();
        outputs.sort_by_cached_key(|address| Reverse((is_held(address), capture.candidates[address])));
        let alive = outputs.partition_point(|address| graph != 0 && (capture.sees_frees || is_held(address)));
        self.watched.release(outputs.split_off(alive.min(MAX_OUTPUTS)));
        if let Some(earlier) = self.graphs.insert(graph, outputs) {
            self.watched.release(earlier);
        }
    }

    pub fn instantiate(&mut self, exec: u64, graph: u64) {
        self.destroy(exec);
        self.execs.extend(self.graphs.remove(&graph).map(|outputs| (exec, outputs)));
    }

    pub fn destroy(&mut self, exec: u64) {
        self.watched.release(self.execs.remove(&exec).unwrap_or_default());
    }

    pub fn block_allocated(&mut self, address: Address) {
        self.captures.values_mut().for_each(|capture| capture.sees_frees = true);
        self.nominate(address);
    }

    pub fn block_freed(&mut self, address: Address) {
        for capture in self.captures.values_mut() {
            self.watched.release(capture.candidates.remove(&address).map(|_| address));
        }
    }

    pub fn tensor_seen(&mut self, tensor: Tensor, address: Address) {
        self.nominate(address);
        self.watched.place(tensor, address);
    }

    pub fn tensor_died(&mut self, tensor: Tensor) {
        self.watched.forget(tensor);
    }

    /// The outputs of `exec` whose count has changed since it was last returned, or never was.
    pub fn changed_counts(&mut self, exec: u64, references: impl Fn(Tensor) -> u32) -> Vec<(Address, u32)> {
        let changed = |address: &Address| {
            let buffer = self.watched.buffers.get_mut(address)?;
            let counted = buffer.counted.iter().map(|&tensor| references(tensor));
            let count = counted.fold(buffer.others.len() as u32, u32::saturating_add);
            (buffer.reported.replace(count) != Some(count)).then_some((*address, count))
        };
        self.execs.get(&exec).into_iter().flatten().filter_map(changed).collect()
    }

    fn nominate(&mut self, address: Address) {
        for capture in self.captures.values_mut() {
            capture.sightings += 1;
            if capture.candidates.insert(address, capture.sightings).is_none() {
                self.watched.watch(address);
            }
        }
    }
}

impl Buffer {
    fn is_held(&self) -> bool {
        !self.counted.is_empty() || !self.others.is_empty()
    }
}

impl Watched {
    fn watch(&mut self, address: Address) {
        self.buffers.entry(address).or_default().watchers += 1;
        self.hints.buffers.add(address);
    }

    fn release(&mut self, addresses: impl IntoIterator<Item = Address>) {
        for address in addresses {
            let Some(buffer) = self.buffers.get_mut(&address) else { continue };
            self.hints.buffers.remove(address);
            buffer.watchers -= 1;
            if buffer.watchers == 0
                && let Some(Buffer { counted, others, .. }) = self.buffers.remove(&address)
            {
                counted.into_iter().chain(others).for_each(|tensor| self.forget(tensor));
            }
        }
    }

    /// A tensor can be seen many times, and `set_()` can move it to another buffer.
    fn place(&mut self, tensor: Tensor, address: Address) {
        if self.tensors.get(&tensor) == Some(&address) {
            return;
        }
        self.forget(tensor);
        let Some(buffer) = self.buffers.get_mut(&address) else { return };
        if buffer.counted.len() < MAX_COUNTED_TENSORS {
            buffer.counted.push(tensor);
        } else {
            buffer.others.insert(tensor);
        }
        self.tensors.insert(tensor, address);
        self.hints.tensors.add(tensor);
    }

    fn forget(&mut self, tensor: Tensor) {
        let Some(address) = self.tensors.remove(&tensor) else { return };
        self.hints.tensors.remove(tensor);
        if let Some(buffer) = self.buffers.get_mut(&address)
            && !buffer.others.remove(&tensor)
        {
            buffer.counted.retain(|&other| other != tensor);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAM: u64 = 7;

    fn ledger() -> Ledger {
        Ledger::new(Box::leak(Box::new(Hints::new())))
    }

    fn capture(ledger: &mut Ledger, exec: u64, work: impl FnOnce(&mut Ledger)) {
        ledger.begin_capture(STREAM);
        work(ledger);
        ledger.end_capture(STREAM, 99);
        ledger.instantiate(exec, 99);
    }

    #[test]
    fn a_temporary_is_no_output_but_a_block_without_a_tensor_yet_is() {
        let mut ledger = ledger();
        capture(&mut ledger, 1, |ledger| {
            [0x100, 0x200].into_iter().for_each(|address| ledger.block_allocated(address));
            ledger.block_freed(0x100);
        });
        assert_eq!(ledger.changed_counts(1, |_| 3), [(0x200, 0)]);
        ledger.tensor_seen(10, 0x200);
        ledger.tensor_seen(11, 0x100);
        assert_eq!(ledger.changed_counts(1, |_| 3), [(0x200, 3)]);
        assert_eq!(ledger.changed_counts(1, |_| 3), []);
    }

    #[test]
    fn with_a_silent_allocator_only_held_buffers_are_outputs() {
        let mut ledger = ledger();
        capture(&mut ledger, 1, |ledger| {
            ledger.tensor_seen(10, 0x100);
            ledger.tensor_seen(11, 0x200);
            ledger.tensor_died(10);
        });
        assert_eq!(ledger.changed_counts(1, |_| 1), [(0x200, 1)]);
    }

    #[test]
    fn many_views_all_count_but_few_are_read() {
        let mut ledger = ledger();
        capture(&mut ledger, 1, |ledger| ledger.block_allocated(0x100));
        (0..1000).for_each(|tensor| ledger.tensor_seen(tensor, 0x100));
        assert_eq!(ledger.changed_counts(1, |_| 2), [(0x100, 1000 + MAX_COUNTED_TENSORS as u32)]);
        (0..1000).for_each(|tensor| ledger.tensor_died(tensor));
        assert_eq!(ledger.changed_counts(1, |_| unreachable!()), [(0x100, 0)]);
    }

    #[test]
    fn held_buffers_survive_the_cap_on_outputs() {
        let mut ledger = ledger();
        capture(&mut ledger, 1, |ledger| {
            ledger.tensor_seen(10, 1);
            (2..1000).for_each(|address| ledger.block_allocated(address));
        });
        let counts = ledger.changed_counts(1, |_| 1);
        assert_eq!((counts.len(), counts[0]), (MAX_OUTPUTS, (1, 1)));
    }

    #[test]
    fn a_buffer_is_forgotten_with_the_last_graph_that_lists_it() {
        let mut ledger = ledger();
        [1, 2].into_iter().for_each(|exec| capture(&mut ledger, exec, |ledger| ledger.tensor_seen(10, 0x100)));
        ledger.begin_capture(STREAM);
        ledger.tensor_seen(10, 0x100);
        ledger.end_capture(STREAM, 0);
        ledger.destroy(1);
        assert_eq!(ledger.changed_counts(2, |_| 1), [(0x100, 1)]);
        ledger.destroy(2);
        let Watched { buffers, tensors, hints } = ledger.watched;
        assert!(buffers.is_empty() && tensors.is_empty());
        assert!(!hints.buffers.may_hold(0x100) && !hints.tensors.may_hold(10) && !hints.is_capturing());
    }
}
