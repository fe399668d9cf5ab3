//! Streams, and what is ordered before what: vector clocks over streams, events and host syncs.
//!
//! A host sync orders all threads, because the locks and futures between them are invisible.

use graphwatch_protos::trace::{LEGACY_STREAM, PER_THREAD_STREAM};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

/// With this many lanes in use, those of idle streams are reclaimed. The limit doubles while few are idle.
const FEWEST_LANES_TO_RECLAIM: usize = 64;
/// Every clock has a word for each lane. Past this, the older half of the streams count as finished.
const MOST_LANES: usize = 512;

/// One life of a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamId {
    /// Counts from 1 in order of first use; 0 is no stream.
    pub number: u32,
    /// Its position in a clock. A destroyed stream's lane is reused within its context, which can only add order.
    lane: u32,
    pub kind: StreamKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
// As wide as the rest of a `StreamId`: the CPU stalls on copying a word of which one byte has just been written.
#[repr(u32)]
pub enum StreamKind {
    Legacy,
    PerThread,
    /// Synchronizes with the legacy stream.
    Blocking,
    #[default]
    NonBlocking,
}

impl std::fmt::Display for StreamId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.kind {
            StreamKind::Legacy => write!(out, "the default stream"),
            _ => write!(out, "stream {}", self.number),
        }
    }
}

/// One piece of work's position in its stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamPosition {
    pub stream: StreamId,
    tick: u64,
}

/// For each lane, the last tick that is known to come before.
#[derive(Clone, Debug, Default)]
pub struct Clock(SmallVec<[u64; 4]>);

impl Clock {
    pub(crate) fn covers(&self, position: StreamPosition) -> bool {
        self.0.get(position.stream.lane as usize).is_some_and(|&tick| tick >= position.tick)
    }

    fn tick_of(&mut self, lane: u32) -> &mut u64 {
        let lane = lane as usize;
        if self.0.len() <= lane {
            self.0.resize(lane + 1, 0);
        }
        &mut self.0[lane]
    }

    fn join(&mut self, other: &Clock) {
        if self.0.len() < other.0.len() {
            self.0.resize(other.0.len(), 0);
        }
        self.0.iter_mut().zip(&other.0).for_each(|(mine, &theirs)| *mine = theirs.max(*mine));
    }
}

#[derive(Default)]
struct Lane {
    clock: Clock,
    context: u32,
    /// Its context's position in `Streams::implicit`.
    implicit: usize,
}

/// What ties a context's legacy stream to its blocking streams.
#[derive(Default)]
struct Implicit {
    legacy: Option<u32>,
    /// The blocking streams' work that the legacy stream has not yet waited for.
    blocking: Option<Clock>,
}

/// A handle, with the context and thread where its meaning depends on them.
type Key = (u64, u32, u32);

struct Idle {
    kind: StreamKind,
    context: u32,
    number: Option<u32>,
}

#[derive(Default)]
pub struct Streams {
    live: FxHashMap<Key, StreamId>,
    /// The entry of `live` that was used last.
    latest: Option<(Key, StreamId)>,
    /// Created streams that have no lane: they have not been used yet, or not lately.
    idle: FxHashMap<u64, Idle>,
    lanes: Vec<Lane>,
    spare_lanes: Vec<u32>,
    /// How many lanes the last reclaim left in use.
    busy_lanes: usize,
    /// Streams have been counted as finished because there were too many.
    pub(crate) overflowed: bool,
    numbered: u32,
    implicit: Vec<Implicit>,
    implicit_by_context: FxHashMap<u32, usize>,
    events: FxHashMap<u64, Clock>,
    /// Events that another process can record.
    shared_events: FxHashSet<u64>,
    /// What whole contexts have been made to wait for, which holds for their future streams too.
    context_waits: Clock,
    host: Clock,
}

impl Streams {
    /// The stream belongs to `context`, whichever context is current when it is used.
    pub(crate) fn create(&mut self, handle: u64, non_blocking: bool, context: u32) {
        self.destroy(handle);
        let kind = if non_blocking { StreamKind::NonBlocking } else { StreamKind::Blocking };
        self.idle.insert(handle, Idle { kind, context, number: None });
    }

    pub(crate) fn destroy(&mut self, handle: u64) {
        self.latest = None;
        self.idle.remove(&handle);
        if let Some(stream) = self.live.remove(&(handle, 0, 0)) {
            self.spare_lanes.push(stream.lane);
        }
    }

    /// An open capture knows its streams by their lanes, so those that `is_captured` accepts are not reclaimed.
    #[inline]
    pub(crate) fn resolve(
        &mut self,
        handle: u64,
        context: u32,
        thread: u32,
        is_captured: impl Fn(StreamId) -> bool,
    ) -> StreamId {
        let key = match handle {
            0 => return StreamId::default(),
            LEGACY_STREAM => (handle, context, 0),
            PER_THREAD_STREAM => (handle, context, thread),
            _ => (handle, 0, 0),
        };
        match self.latest {
            Some((latest, stream)) if latest == key => stream,
            _ => self.switch_to(key, context, &is_captured),
        }
    }

    #[inline(never)]
    fn switch_to(&mut self, key: Key, context: u32, is_captured: &dyn Fn(StreamId) -> bool) -> StreamId {
        let stream = self.live.get(&key).copied().unwrap_or_else(|| {
            if self.live.len() >= (2 * self.busy_lanes).max(FEWEST_LANES_TO_RECLAIM) {
                self.reclaim_lanes(is_captured);
            }
            self.open(key, context)
        });
        self.latest = Some((key, stream));
        stream
    }

    /// Frees the lanes of streams whose work has all finished. A thread's default stream is never destroyed, so a
    /// thread for each request would otherwise make every clock as long as the number of requests.
    #[cold]
    fn reclaim_lanes(&mut self, is_captured: &dyn Fn(StreamId) -> bool) {
        let mut streams: Vec<_> = self.live.iter().map(|(&key, &stream)| (stream, key)).collect();
        streams.retain(|(stream, _)| stream.kind != StreamKind::Legacy && !is_captured(*stream));
        streams.sort_unstable();
        let excess = if self.live.len() >= MOST_LANES { streams.len() / 2 } else { 0 };
        for (age, (stream, key)) in streams.into_iter().enumerate() {
            let Lane { clock, context, .. } = &mut self.lanes[stream.lane as usize];
            if !self.host.covers(StreamPosition { stream, tick: *clock.tick_of(stream.lane) }) {
                if age >= excess {
                    continue;
                }
                self.host.join(clock);
                self.overflowed = true;
            }
            if stream.kind != StreamKind::PerThread {
                self.idle.insert(key.0, Idle { kind: stream.kind, context: *context, number: Some(stream.number) });
            }
            self.live.remove(&key);
            self.spare_lanes.push(stream.lane);
        }
        self.busy_lanes = self.live.len();
    }

    fn open(&mut self, key: Key, context: u32) -> StreamId {
        let unseen = |kind| Idle { kind, context, number: None };
        let Idle { kind, context, number } = match key.0 {
            LEGACY_STREAM => unseen(StreamKind::Legacy),
            PER_THREAD_STREAM => unseen(StreamKind::PerThread),
            // Where the creation was not seen, assume the kind with more order.
            handle => self.idle.remove(&handle).unwrap_or(unseen(StreamKind::Blocking)),
        };
        // A sync of its old context must still cover whatever is running on a lane.
        let is_free = |&lane: &u32| {
            let Lane { clock, context: old, .. } = &self.lanes[lane as usize];
            *old == context || clock.0.get(lane as usize) <= self.host.0.get(lane as usize)
        };
        let spare = self.spare_lanes.iter().rposition(is_free).map(|position| self.spare_lanes.remove(position));
        let lane = spare.unwrap_or_else(|| {
            self.lanes.push(Lane::default());
            self.lanes.len() as u32 - 1
        });
        let implicit = *self.implicit_by_context.entry(context).or_insert_with(|| {
            self.implicit.push(Implicit::default());
            self.implicit.len() - 1
        });
        let own = &mut self.lanes[lane as usize];
        (own.context, own.implicit) = (context, implicit);
        own.clock.join(&self.context_waits);
        if kind == StreamKind::Legacy {
            self.implicit[implicit].legacy = Some(lane);
        }
        self.numbered += u32::from(number.is_none());
        let stream = StreamId { number: number.unwrap_or(self.numbered), lane, kind };
        self.live.insert(key, stream);
        stream
    }

    /// Puts one more piece of work on `stream`.
    #[inline]
    pub(crate) fn advance(&mut self, stream: StreamId) -> StreamPosition {
        let Some(lane) = self.lanes.get_mut(stream.lane as usize) else { return StreamPosition::default() };
        let tick = lane.clock.tick_of(stream.lane);
        *tick += 1;
        let position = StreamPosition { stream, tick: *tick };
        if stream.kind != StreamKind::NonBlocking {
            self.order_implicitly(stream);
        }
        position
    }

    fn order_implicitly(&mut self, stream: StreamId) {
        let lane = stream.lane as usize;
        let implicit = &mut self.implicit[self.lanes[lane].implicit];
        if stream.kind == StreamKind::Legacy {
            if let Some(blocking) = implicit.blocking.take() {
                self.lanes[lane].clock.join(&blocking);
            }
            return;
        }
        if let Some(Ok([legacy, own])) =
            implicit.legacy.map(|legacy| self.lanes.get_disjoint_mut([legacy as usize, lane]))
        {
            own.clock.join(&legacy.clock);
        }
        implicit.blocking.get_or_insert_default().join(&self.lanes[lane].clock);
    }

    /// Everything that the next work on `stream` comes after, host syncs aside.
    pub(crate) fn clock(&self, stream: StreamId) -> Clock {
        self.lanes.get(stream.lane as usize).map(|lane| lane.clock.clone()).unwrap_or_default()
    }

    pub(crate) fn wait_for(&mut self, stream: StreamId, clock: &Clock) {
        if let Some(lane) = self.lanes.get_mut(stream.lane as usize) {
            lane.clock.join(clock);
        }
    }

    pub(crate) fn record_event(&mut self, stream: StreamId, event: u64) {
        self.advance(stream);
        self.events.insert(event, self.clock(stream));
    }

    pub(crate) fn wait_event(&mut self, stream: StreamId, event: u64) {
        if self.shared_events.contains(&event) {
            self.wait_for_all(stream);
        }
        if let (Some(lane), Some(clock)) = (self.lanes.get_mut(stream.lane as usize), self.events.get(&event)) {
            lane.clock.join(clock);
        }
        self.advance(stream);
    }

    pub(crate) fn forget_event(&mut self, event: u64) {
        self.events.remove(&event);
        self.shared_events.remove(&event);
    }

    /// Order can pass through the other process, so from now on the event stands for all the work so far.
    pub(crate) fn share_event(&mut self, event: u64) {
        self.shared_events.insert(event);
    }

    /// All the work so far on the streams of the contexts that `includes` accepts.
    fn clock_of_contexts(&self, includes: impl Fn(u32) -> bool) -> Clock {
        let mut all = Clock::default();
        self.lanes.iter().filter(|lane| includes(lane.context)).for_each(|lane| all.join(&lane.clock));
        all
    }

    /// For a wait whose other end is invisible: assume that it waited for everything.
    pub(crate) fn wait_for_all(&mut self, stream: StreamId) {
        self.wait_for(stream, &self.clock_of_contexts(|_| true));
    }

    pub(crate) fn record_contexts(&mut self, event: u64, includes: impl Fn(u32) -> bool) {
        self.events.insert(event, self.clock_of_contexts(includes));
    }

    pub(crate) fn make_contexts_wait(&mut self, event: u64, includes: impl Fn(u32) -> bool) {
        let awaited = self.clock_of_event(event);
        self.lanes.iter_mut().filter(|lane| includes(lane.context)).for_each(|lane| lane.clock.join(&awaited));
        self.context_waits.join(&awaited);
    }

    fn clock_of_event(&self, event: u64) -> Clock {
        if self.shared_events.contains(&event) {
            return self.clock_of_contexts(|_| true);
        }
        self.events.get(&event).cloned().unwrap_or_default()
    }

    pub(crate) fn sync_stream(&mut self, stream: StreamId) {
        self.advance(stream);
        if let Some(lane) = self.lanes.get(stream.lane as usize) {
            self.host.join(&lane.clock);
        }
    }

    /// The host has waited for the work on `stream` before the latest, but not for that.
    pub(crate) fn sync_all_but_latest(&mut self, stream: StreamId) {
        if let Some(lane) = self.lanes.get(stream.lane as usize) {
            let mut earlier = lane.clock.clone();
            let tick = earlier.tick_of(stream.lane);
            *tick = tick.saturating_sub(1);
            self.host.join(&earlier);
        }
    }

    pub(crate) fn sync_event(&mut self, event: u64) {
        self.host.join(&self.clock_of_event(event));
    }

    pub(crate) fn sync_contexts(&mut self, includes: impl Fn(u32) -> bool) {
        for lane in self.lanes.iter().filter(|lane| includes(lane.context)) {
            self.host.join(&lane.clock);
        }
    }

    /// Whether the host has seen `position` finish.
    pub fn finished(&self, position: StreamPosition) -> bool {
        self.host.covers(position)
    }

    /// Whether `position` is sure to finish before the latest work on `stream` starts.
    pub fn ordered(&self, position: StreamPosition, stream: StreamId) -> bool {
        self.finished(position) || self.lanes.get(stream.lane as usize).is_none_or(|lane| lane.clock.covers(position))
    }
}
