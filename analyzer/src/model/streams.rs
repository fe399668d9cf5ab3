//! Streams, and what is ordered before what: vector clocks over streams, events and host syncs.
//!
//! A host sync orders all threads, because the locks and futures between them are invisible.

use graphwatch_protos::trace::{LEGACY_STREAM, PER_THREAD_STREAM};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// One life of a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamId {
    /// Counts from 1 in order of first use; 0 is no stream.
    pub number: u32,
    /// Its position in a clock. A destroyed stream's lane is reused, which can only add order.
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
pub struct Moment {
    pub stream: StreamId,
    tick: u64,
}

/// For each lane, the last tick that is known to come before.
#[derive(Clone, Debug, Default)]
pub struct Clock(SmallVec<[u64; 4]>);

impl Clock {
    fn covers(&self, moment: Moment) -> bool {
        self.0.get(moment.stream.lane as usize).is_some_and(|&tick| tick >= moment.tick)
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

#[derive(Default)]
pub struct Streams {
    live: FxHashMap<Key, StreamId>,
    /// The entry of `live` that was used last.
    latest: Option<(Key, StreamId)>,
    created: FxHashMap<u64, StreamKind>,
    lanes: Vec<Lane>,
    spare_lanes: Vec<u32>,
    numbered: u32,
    implicit: Vec<Implicit>,
    implicit_by_context: FxHashMap<u32, usize>,
    events: FxHashMap<u64, Clock>,
    host: Clock,
}

impl Streams {
    pub(super) fn create(&mut self, handle: u64, non_blocking: bool) {
        self.destroy(handle);
        self.created.insert(handle, if non_blocking { StreamKind::NonBlocking } else { StreamKind::Blocking });
    }

    pub(super) fn destroy(&mut self, handle: u64) {
        self.latest = None;
        self.created.remove(&handle);
        if let Some(stream) = self.live.remove(&(handle, 0, 0)) {
            self.spare_lanes.push(stream.lane);
        }
    }

    #[inline]
    pub(super) fn resolve(&mut self, handle: u64, context: u32, thread: u32) -> StreamId {
        let key = match handle {
            0 => return StreamId::default(),
            LEGACY_STREAM => (handle, context, 0),
            PER_THREAD_STREAM => (handle, context, thread),
            _ => (handle, 0, 0),
        };
        match self.latest {
            Some((latest, stream)) if latest == key => stream,
            _ => self.switch_to(key, context),
        }
    }

    #[inline(never)]
    fn switch_to(&mut self, key: Key, context: u32) -> StreamId {
        let stream = self.live.get(&key).copied().unwrap_or_else(|| self.open(key, context));
        self.latest = Some((key, stream));
        stream
    }

    fn open(&mut self, key: Key, context: u32) -> StreamId {
        let kind = match key.0 {
            LEGACY_STREAM => StreamKind::Legacy,
            PER_THREAD_STREAM => StreamKind::PerThread,
            // Where the creation was not seen, assume the kind with more order.
            handle => self.created.remove(&handle).unwrap_or(StreamKind::Blocking),
        };
        let lane = self.spare_lanes.pop().unwrap_or_else(|| {
            self.lanes.push(Lane::default());
            self.lanes.len() as u32 - 1
        });
        let implicit = *self.implicit_by_context.entry(context).or_insert_with(|| {
            self.implicit.push(Implicit::default());
            self.implicit.len() - 1
        });
        let own = &mut self.lanes[lane as usize];
        (own.context, own.implicit) = (context, implicit);
        if kind == StreamKind::Legacy {
            self.implicit[implicit].legacy = Some(lane);
        }
        self.numbered += 1;
        let stream = StreamId { number: self.numbered, lane, kind };
        self.live.insert(key, stream);
        stream
    }

    /// Puts one more piece of work on `stream`.
    #[inline]
    pub(super) fn advance(&mut self, stream: StreamId) -> Moment {
        let Some(lane) = self.lanes.get_mut(stream.lane as usize) else { return Moment::default() };
        let tick = lane.clock.tick_of(stream.lane);
        *tick += 1;
        let moment = Moment { stream, tick: *tick };
        if stream.kind != StreamKind::NonBlocking {
            self.order_implicitly(stream);
        }
        moment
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
    pub(super) fn clock(&self, stream: StreamId) -> Clock {
        self.lanes.get(stream.lane as usize).map(|lane| lane.clock.clone()).unwrap_or_default()
    }

    pub(super) fn wait_for(&mut self, stream: StreamId, clock: &Clock) {
        if let Some(lane) = self.lanes.get_mut(stream.lane as usize) {
            lane.clock.join(clock);
        }
    }

    pub(super) fn record_event(&mut self, stream: StreamId, event: u64) {
        self.advance(stream);
        self.events.insert(event, self.clock(stream));
    }

    pub(super) fn wait_event(&mut self, stream: StreamId, event: u64) {
        if let (Some(lane), Some(clock)) = (self.lanes.get_mut(stream.lane as usize), self.events.get(&event)) {
            lane.clock.join(clock);
        }
        self.advance(stream);
    }

    pub(super) fn forget_event(&mut self, event: u64) {
        self.events.remove(&event);
    }

    /// For a wait whose other end is invisible: assume that it waited for everything.
    pub(super) fn wait_for_all(&mut self, stream: StreamId) {
        let mut all = Clock::default();
        self.lanes.iter().for_each(|lane| all.join(&lane.clock));
        self.wait_for(stream, &all);
    }

    pub(super) fn sync_stream(&mut self, stream: StreamId) {
        self.advance(stream);
        if let Some(lane) = self.lanes.get(stream.lane as usize) {
            self.host.join(&lane.clock);
        }
    }

    pub(super) fn sync_event(&mut self, event: u64) {
        if let Some(clock) = self.events.get(&event) {
            self.host.join(clock);
        }
    }

    /// Context 0, which is unknown, stands for all of them.
    pub(super) fn sync_context(&mut self, context: u32) {
        for lane in self.lanes.iter().filter(|lane| context == 0 || lane.context == 0 || lane.context == context) {
            self.host.join(&lane.clock);
        }
    }

    /// Whether the host has seen `moment` finish.
    pub fn finished(&self, moment: Moment) -> bool {
        self.host.covers(moment)
    }

    /// Whether `moment` is sure to finish before the latest work on `stream` starts.
    pub fn ordered(&self, moment: Moment, stream: StreamId) -> bool {
        self.finished(moment) || self.lanes.get(stream.lane as usize).is_none_or(|lane| lane.clock.covers(moment))
    }
}
