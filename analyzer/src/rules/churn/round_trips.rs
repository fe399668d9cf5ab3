//! Follows memory that goes back to the driver and is taken again, and prices the trips that happen in steady state.
//!
//! A round is a run of releases that an acquisition ends. It is steady when its call site has already had two rounds
//! since the program last did something new: loaded or compiled code, or began a capture.

use graphwatch_protos::trace::{MemoryKind, event::Kind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{MOST_SITES, Price};
use crate::model::{Call, Effect, Process, Source, StackId, Step};

const SETTLING_ROUNDS: u64 = 2;
const MOST_TAKERS: usize = 64;
/// A stream-ordered allocation that takes this long did not come from its pool's cache.
const POOL_MISS_NANOSECONDS: u64 = 50_000;
/// A round in which each allocation site comes up this often holds a loop of its own, like an epoch.
const LOOP_REPEATS: u64 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    Device,
    Pinned,
    Mapped,
    /// The driver's own pool, behind `cuMemAllocAsync`.
    Pool,
}

/// The calls of one stack.
#[derive(Clone, Copy, Default)]
pub struct Calls {
    pub first: Call,
    pub price: Price,
}

impl Calls {
    fn add(&mut self, call: &Call, price: &Price) {
        if self.price.calls == 0 {
            self.first = *call;
        }
        self.price.add(price);
    }
}

/// A place that gives memory back, with the places that took it again. Only steady rounds are priced.
#[derive(Default)]
pub struct Site {
    pub releases: Calls,
    pub takers: FxHashMap<StackId, Calls>,
    pub rounds: u64,
    pub unsteady_rounds: u64,
    /// Of the steady rounds: those forced by a failed allocation, that hold a loop, and that asked for a record size.
    pub retries: u64,
    pub loops: u64,
    pub records: u64,
    /// The memory was a caching allocator's.
    pub cached: bool,
    streak: u64,
    novelties: u64,
    largest: u64,
}

impl Site {
    fn take(&mut self, call: &Call, price: &Price) {
        if self.takers.len() < MOST_TAKERS || self.takers.contains_key(&call.stack.site()) {
            self.takers.entry(call.stack.site()).or_default().add(call, price);
        }
    }

    fn note_size(&mut self, bytes: u64) -> bool {
        let is_record = bytes > self.largest;
        self.largest = self.largest.max(bytes);
        is_record
    }

    /// Counts a round, and says whether it is steady.
    fn begin_round(&mut self, novelties: u64) -> bool {
        self.streak = if std::mem::replace(&mut self.novelties, novelties) == novelties { self.streak + 1 } else { 1 };
        let is_steady = self.streak > SETTLING_ROUNDS;
        *(if is_steady { &mut self.rounds } else { &mut self.unsteady_rounds }) += 1;
        is_steady
    }
}

/// The round in progress in one store.
#[derive(Default)]
struct Flow {
    /// By stack, with whether the memory was a cache's.
    released: FxHashMap<StackId, (Calls, bool)>,
    refused: bool,
    /// The site whose release the next acquisitions make up for, and the bytes that are still out.
    debt: Option<(StackId, u64)>,
    blocks: Variety,
}

/// Counts a caching allocator's blocks, and roughly how many different ones there were.
#[derive(Default)]
struct Variety {
    count: u64,
    seen: [u64; 32],
}

impl Variety {
    fn add(&mut self, stack: u32, bytes: u64) {
        let bit = (u64::from(stack) ^ bytes.rotate_left(23)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 53;
        self.seen[bit as usize / 64] |= 1 << (bit % 64);
        self.count += 1;
    }

    fn holds_a_loop(&self) -> bool {
        self.count > LOOP_REPEATS * self.seen.iter().map(|word| u64::from(word.count_ones())).sum::<u64>()
    }
}

#[derive(Default)]
pub struct RoundTrips {
    pub sites: FxHashMap<(Store, StackId), Site>,
    /// Places whose requests keep outgrowing a cache that has room. They need release nothing.
    pub growing: FxHashMap<StackId, Site>,
    flows: [Flow; 4],
    novelties: u64,
    kernels: FxHashSet<u32>,
}

impl RoundTrips {
    pub fn observe(&mut self, process: &Process, step: &Step) {
        let Step { event, call, .. } = step;
        let is_cache = |address| process.memory.driver_allocation(address).is_some_and(|outer| outer.is_subdivided());
        let price = |bytes| Price::of(process, call, event.duration, bytes);
        match (&step.effect, &event.kind) {
            (_, Some(Kind::BlockAlloc(block))) => {
                for store in [Store::Device, Store::Mapped] {
                    self.flows[store as usize].blocks.add(call.stack.python, block.bytes);
                }
            }
            (_, Some(Kind::BlockFree(_))) => {}
            _ if process.in_snapshot => {}
            (_, Some(Kind::Alloc(_) | Kind::BackingCreate(_))) if event.result != 0 => {
                self.flows.iter_mut().for_each(|flow| flow.refused = true);
            }
            _ if event.result != 0 => {}
            (Effect::Allocated(buffer), _) => match store_of(buffer.source) {
                Some(Store::Pool) if event.duration < POOL_MISS_NANOSECONDS => {}
                Some(store) => self.acquire(process, store, call, price(buffer.bytes)),
                None => {}
            },
            (Effect::Freed(buffer), _) => {
                if let Some(store) = store_of(buffer.source).filter(|&store| store != Store::Pool) {
                    self.release(store, call, price(buffer.bytes), buffer.is_subdivided());
                }
            }
            (_, Some(Kind::BackingCreate(new))) if !new.imported => {
                self.acquire(process, Store::Mapped, call, price(0))
            }
            (_, Some(Kind::Map(map))) => self.acquire(process, Store::Mapped, call, price(map.bytes)),
            (_, Some(Kind::Unmap(old))) => self.release(Store::Mapped, call, price(old.bytes), is_cache(old.address)),
            // A handle may be released as soon as it is mapped, which gives nothing back.
            (_, Some(Kind::BackingRelease(_))) if !self.flows[Store::Mapped as usize].released.is_empty() => {
                self.release(Store::Mapped, call, price(0), false);
            }
            (_, None) if process.definitions.api(call) == "cuMemPoolTrimTo" => {
                self.release(Store::Pool, call, price(0), true);
            }
            (_, Some(Kind::CaptureBegin(_))) => {
                // Whatever grew before a capture was being warmed up for it.
                self.growing.clear();
                self.novelties += 1;
            }
            (_, Some(Kind::ModuleLoad(_) | Kind::Compile(_) | Kind::Lost(_))) => self.novelties += 1,
            (_, Some(Kind::FunctionLookup(lookup))) => self.novelties += u64::from(self.kernels.insert(lookup.name)),
            _ => {}
        }
    }

    fn release(&mut self, store: Store, call: &Call, price: Price, cached: bool) {
        let released = &mut self.flows[store as usize].released;
        if released.len() < MOST_SITES {
            let (calls, was_cached) = released.entry(call.stack.site()).or_default();
            calls.add(call, &price);
            *was_cached |= cached;
        }
    }

    fn acquire(&mut self, process: &Process, store: Store, call: &Call, price: Price) {
        self.end_round(store, call, price.bytes);
        let flow = &mut self.flows[store as usize];
        flow.refused = false;
        if let Some((stack, owed)) = flow.debt
            && let Some(site) = self.sites.get_mut(&(store, stack))
        {
            site.take(call, &price);
            flow.debt = Some((stack, owed.saturating_sub(price.bytes))).filter(|&(_, owed)| owed > 0);
        } else if store == Store::Device {
            self.follow_growth(process, call, &price);
        }
    }

    fn end_round(&mut self, store: Store, taker: &Call, bytes: u64) {
        let flow = &mut self.flows[store as usize];
        if flow.released.is_empty() {
            return;
        }
        let holds_a_loop = std::mem::take(&mut flow.blocks).holds_a_loop();
        let mut owed = flow.debt.take().map_or(0, |(_, owed)| owed);
        for (stack, (calls, cached)) in flow.released.drain() {
            if self.sites.len() >= MOST_SITES && !self.sites.contains_key(&(store, stack)) {
                continue;
            }
            let site = self.sites.entry((store, stack)).or_default();
            let is_record = site.note_size(bytes);
            if site.begin_round(self.novelties) {
                site.releases.add(&calls.first, &calls.price);
                site.cached |= cached;
                // A cache that is emptied from within an allocation has hit a limit, the driver's or its own.
                site.retries += u64::from(flow.refused || (cached && stack == taker.stack.site()));
                site.loops += u64::from(holds_a_loop);
                site.records += u64::from(is_record);
                // A trim does not say how much it gave back.
                owed = if store == Store::Pool { u64::MAX } else { owed.saturating_add(calls.price.bytes) };
                flow.debt = Some((stack, owed));
            }
        }
    }

    fn follow_growth(&mut self, process: &Process, call: &Call, price: &Price) {
        let memory = &process.memory;
        if memory.allocators().is_empty() || self.growing.len() >= MOST_SITES {
            return;
        }
        let cache_had_room = memory.reserved_bytes().saturating_sub(memory.block_bytes()) / 3 > price.bytes;
        let site = self.growing.entry(call.stack.site()).or_default();
        if site.note_size(price.bytes) && cache_had_room && site.begin_round(0) {
            site.records += 1;
            site.take(call, price);
        }
    }
}

fn store_of(source: Source) -> Option<Store> {
    match source {
        Source::Driver(MemoryKind::Device | MemoryKind::Managed) => Some(Store::Device),
        Source::Driver(MemoryKind::Pinned | MemoryKind::Registered) => Some(Store::Pinned),
        Source::Driver(MemoryKind::StreamOrdered) => Some(Store::Pool),
        _ => None,
    }
}
