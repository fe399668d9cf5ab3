//! Follows memory that goes back to the driver and is taken again, and prices the trips that happen in steady state.
//!
//! A round is a run of releases that an acquisition ends. It is steady when its call site has already had two rounds
//! since the program last did something new: loaded or compiled code, or began a capture.

use graphwatch_protos::trace::{MemoryKind, event::Kind};
use rustc_hash::FxHashMap;

use super::{Cost, MOST_SITES};
use crate::model::{Call, Effect, Source, StackId, Step};
use crate::process::Process;

const SETTLING_ROUNDS: u64 = 2;
const MOST_ALLOCATION_SITES: usize = 64;
/// A stream-ordered allocation that takes this long did not come from its pool's cache.
const POOL_MISS_NANOSECONDS: u64 = 50_000;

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
    pub cost: Cost,
}

impl Calls {
    fn add(&mut self, call: &Call, cost: &Cost) {
        if self.cost.calls == 0 {
            self.first = *call;
        }
        self.cost.add(cost);
    }
}

/// A place that gives memory back, with the places that took it again. Only steady rounds are priced.
#[derive(Default)]
pub struct Site {
    pub releases: Calls,
    pub allocation_sites: FxHashMap<StackId, Calls>,
    pub rounds: u64,
    pub unsteady_rounds: u64,
    /// Of the steady rounds: those forced by a failed allocation, and those that asked for a record size.
    pub retries: u64,
    pub records: u64,
    /// The memory was a caching allocator's.
    pub cached: bool,
    streak: u64,
    set_ups: u64,
    largest: u64,
}

impl Site {
    fn take(&mut self, call: &Call, cost: &Cost) {
        if self.allocation_sites.len() < MOST_ALLOCATION_SITES || self.allocation_sites.contains_key(&call.stack.site())
        {
            self.allocation_sites.entry(call.stack.site()).or_default().add(call, cost);
        }
    }

    fn note_size(&mut self, bytes: u64) -> bool {
        let is_record = bytes > self.largest;
        self.largest = self.largest.max(bytes);
        is_record
    }

    /// Counts a round, and says whether it is steady.
    fn begin_round(&mut self, set_ups: u64) -> bool {
        self.streak = if std::mem::replace(&mut self.set_ups, set_ups) == set_ups { self.streak + 1 } else { 1 };
        let is_steady = self.streak > SETTLING_ROUNDS;
        *(if is_steady { &mut self.rounds } else { &mut self.unsteady_rounds }) += 1;
        is_steady
    }
}

/// The round in progress in one store.
#[derive(Default)]
struct Round {
    /// By stack, with whether the memory was a cache's.
    released: FxHashMap<StackId, (Calls, bool)>,
    refused: bool,
    /// The site whose release the next acquisitions make up for, and the bytes that are still out.
    bytes_to_reacquire: Option<(StackId, u64)>,
}

#[derive(Default)]
pub struct RoundTrips {
    pub sites: FxHashMap<(Store, StackId), Site>,
    /// Places whose requests keep outgrowing a cache that has room. They need release nothing.
    pub growing: FxHashMap<StackId, Site>,
    rounds_in_progress: [Round; 4],
}

impl RoundTrips {
    pub fn observe(&mut self, process: &Process, step: &Step) {
        let Step { event, call, .. } = step;
        let is_cache = |address| process.memory.driver_allocation(address).is_some_and(|outer| outer.is_subdivided());
        let cost = |bytes| Cost::of(process, call, event.duration, bytes);
        match (&step.effect, &event.kind) {
            _ if process.in_snapshot => {}
            (_, Some(Kind::Alloc(_) | Kind::BackingCreate(_))) if event.result != 0 => {
                self.rounds_in_progress.iter_mut().for_each(|round| round.refused = true);
            }
            _ if event.result != 0 => {}
            (Effect::Allocated(buffer), _) => match store_of(buffer.source) {
                Some(Store::Pool) if event.duration < POOL_MISS_NANOSECONDS => {}
                Some(store) => self.acquire(process, store, call, cost(buffer.bytes)),
                None => {}
            },
            (Effect::Freed(buffer), _) => {
                if let Some(store) = store_of(buffer.source).filter(|&store| store != Store::Pool) {
                    self.release(store, call, cost(buffer.bytes), buffer.is_subdivided());
                }
            }
            (_, Some(Kind::BackingCreate(new))) if !new.imported => self.acquire(process, Store::Mapped, call, cost(0)),
            (_, Some(Kind::Map(map))) => self.acquire(process, Store::Mapped, call, cost(map.bytes)),
            (_, Some(Kind::Unmap(old))) => self.release(Store::Mapped, call, cost(old.bytes), is_cache(old.address)),
            // A handle may be released as soon as it is mapped, which gives nothing back.
            (_, Some(Kind::BackingRelease(_)))
                if !self.rounds_in_progress[Store::Mapped as usize].released.is_empty() =>
            {
                self.release(Store::Mapped, call, cost(0), false);
            }
            (_, None) if process.definitions.api(call) == "cuMemPoolTrimTo" => {
                self.release(Store::Pool, call, cost(0), true);
            }
            // Whatever grew before a capture was being warmed up for it.
            (_, Some(Kind::CaptureBegin(_))) => self.growing.clear(),
            _ => {}
        }
    }

    fn release(&mut self, store: Store, call: &Call, cost: Cost, cached: bool) {
        let released = &mut self.rounds_in_progress[store as usize].released;
        if released.len() < MOST_SITES {
            let (calls, was_cached) = released.entry(call.stack.site()).or_default();
            calls.add(call, &cost);
            *was_cached |= cached;
        }
    }

    fn acquire(&mut self, process: &Process, store: Store, call: &Call, cost: Cost) {
        self.end_round(process, store, call, cost.bytes);
        let round = &mut self.rounds_in_progress[store as usize];
        round.refused = false;
        if let Some((stack, bytes_left)) = round.bytes_to_reacquire
            && let Some(site) = self.sites.get_mut(&(store, stack))
        {
            site.take(call, &cost);
            round.bytes_to_reacquire =
                Some((stack, bytes_left.saturating_sub(cost.bytes))).filter(|&(_, bytes_left)| bytes_left > 0);
        } else if store == Store::Device {
            self.follow_growth(process, call, &cost);
        }
    }

    fn end_round(&mut self, process: &Process, store: Store, allocation: &Call, bytes: u64) {
        let round = &mut self.rounds_in_progress[store as usize];
        if round.released.is_empty() {
            return;
        }
        let mut bytes_left = round.bytes_to_reacquire.take().map_or(0, |(_, bytes_left)| bytes_left);
        for (stack, (calls, cached)) in round.released.drain() {
            if self.sites.len() >= MOST_SITES && !self.sites.contains_key(&(store, stack)) {
                process.note_cap("allocator-churn follows only the first thousand call sites that release memory");
                continue;
            }
            let site = self.sites.entry((store, stack)).or_default();
            let is_record = site.note_size(bytes);
            if site.begin_round(process.steps.set_ups()) {
                site.releases.add(&calls.first, &calls.cost);
                site.cached |= cached;
                // A cache that is emptied from within an allocation has hit a limit, the driver's or its own.
                site.retries += u64::from(round.refused || (cached && stack == allocation.stack.site()));
                site.records += u64::from(is_record);
                // A trim does not say how much it gave back.
                bytes_left = if store == Store::Pool { u64::MAX } else { bytes_left.saturating_add(calls.cost.bytes) };
                round.bytes_to_reacquire = Some((stack, bytes_left));
            }
        }
    }

    fn follow_growth(&mut self, process: &Process, call: &Call, cost: &Cost) {
        let memory = &process.memory;
        if memory.allocators().is_empty() || self.growing.len() >= MOST_SITES {
            return;
        }
        let cache_had_room = memory.reserved_bytes().saturating_sub(memory.block_bytes()) / 3 > cost.bytes;
        let site = self.growing.entry(call.stack.site()).or_default();
        if site.note_size(cost.bytes) && cache_had_room && site.begin_round(0) {
            site.records += 1;
            site.take(call, cost);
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
