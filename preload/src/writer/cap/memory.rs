//! The facts that made the memory which is alive now.

use std::collections::BTreeMap;

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{Event, MemoryKind};
use rustc_hash::FxHashMap;

use super::facts::{FactId, Facts};

struct Span {
    end: u64,
    birth: FactId,
    /// The context that it dies with, or 0.
    context: u32,
}

/// Ranges that do not overlap, by their start.
#[derive(Default)]
struct Spans(BTreeMap<u64, Span>);

impl Spans {
    fn add(&mut self, start: u64, bytes: u64, birth: FactId, context: u32) {
        self.0.insert(start, Span { end: start.saturating_add(bytes), birth, context });
    }

    fn overlapping(&self, start: u64, bytes: u64) -> impl Iterator<Item = FactId> {
        let before_end = self.0.range(..start.saturating_add(bytes)).rev();
        before_end.take_while(move |(_, span)| span.end > start).map(|(_, span)| span.birth)
    }

    fn take_within(&mut self, start: u64, end: u64) -> impl Iterator<Item = FactId> {
        self.0.extract_if(start..end, |_, _| true).map(|(_, span)| span.birth)
    }
}

#[derive(Default)]
pub struct LiveMemory {
    driver: Spans,
    blocks: Spans,
    mappings: Spans,
    backings: FxHashMap<u64, FactId>,
}

impl LiveMemory {
    pub fn roots(&self) -> impl Iterator<Item = FactId> {
        let spans = [&self.driver, &self.blocks, &self.mappings].into_iter().flat_map(|spans| spans.0.values());
        spans.map(|span| span.birth).chain(self.backings.values().copied())
    }

    /// What a pointer to `address` means now.
    pub fn owners(&self, address: u64) -> impl Iterator<Item = FactId> {
        [&self.driver, &self.blocks, &self.mappings].into_iter().flat_map(move |spans| spans.overlapping(address, 1))
    }

    /// An allocation's fact needs that of its free, so a free is kept while a live graph refers to the allocation.
    pub fn follow(&mut self, event: &Event, kind: &Kind, id: FactId, facts: &mut Facts) {
        let mut ended = Vec::new();
        match kind {
            Kind::Alloc(alloc) if alloc.bytes > 0 => {
                let outlives_context = matches!(alloc.kind(), MemoryKind::Reservation | MemoryKind::StreamOrdered);
                self.driver.add(alloc.address, alloc.bytes, id, if outlives_context { 0 } else { event.context });
            }
            Kind::Free(free) => self.free(free.address, &mut ended),
            Kind::BlockAlloc(block) => {
                facts.need(id, self.driver.overlapping(block.address, 1));
                facts.need(id, self.mappings.overlapping(block.address, block.bytes));
                self.blocks.add(block.address, block.bytes, id, 0);
            }
            Kind::BlockFree(block) => ended.extend(self.blocks.0.remove(&block.address).map(|span| span.birth)),
            Kind::BackingCreate(backing) => _ = self.backings.insert(backing.handle, id),
            Kind::BackingRelease(backing) => ended.extend(self.backings.remove(&backing.handle)),
            Kind::Map(map) => {
                facts.need(id, self.driver.overlapping(map.address, 1).chain(self.backings.get(&map.handle).copied()));
                self.mappings.add(map.address, map.bytes, id, 0);
            }
            Kind::Unmap(unmap) => {
                ended.extend(self.mappings.take_within(unmap.address, unmap.address.saturating_add(unmap.bytes)));
            }
            Kind::ContextDestroy(destroy) => {
                let owned = self.driver.0.iter().filter(|(_, span)| span.context == destroy.context);
                let addresses: Vec<u64> = owned.map(|(&address, _)| address).collect();
                addresses.into_iter().for_each(|address| self.free(address, &mut ended));
            }
            _ => {}
        }
        ended.into_iter().for_each(|birth| facts.need(birth, [id]));
    }

    fn free(&mut self, address: u64, ended: &mut Vec<FactId>) {
        if let Some(span) = self.driver.0.remove(&address) {
            ended.push(span.birth);
            ended.extend(self.blocks.take_within(address, span.end));
        }
    }
}
