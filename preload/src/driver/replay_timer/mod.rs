//! `GRAPHWATCH_GPU=events`: times replays with a CUDA event on each side of the launch.
//!
//! The program's own threads read the events, when they next time a replay or have waited for the GPU. Nothing here
//! waits, and a context's events are touched only by a thread that has it current, so never after it is destroyed.

mod queue;
mod sampling;
mod signals;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{BY_EVENTS, Event, GPU_TIME, GpuCall};
use rustc_hash::FxHashMap;

use super::abi::SUCCESS;
use super::{captures, contexts, library};
use crate::record::{self, Stacks, Thread, intern};
use crate::sys::PerProcess;
use queue::{EventPair, Queue, Replay};
use sampling::Sampler;
pub use signals::node_made;

static TIMER: PerProcess<Timer> = PerProcess::new();
/// Whether some queue may hold a replay.
static ANY_UNREAD: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct Timer {
    /// By `CUgraphExec`; a graph that must not be timed has none. Never held during a driver call.
    samplers: Mutex<FxHashMap<u64, Sampler>>,
    /// By the id of the context.
    queues: Mutex<FxHashMap<u32, Queue>>,
    last_correlation: AtomicU32,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("recording stops at the first panic")
}

pub fn start() {
    TIMER.get_or_init(Timer::default);
    record::capability(GPU_TIME, true, BY_EVENTS);
}

pub fn forget_parent() {
    TIMER.forget();
}

pub fn graph_instantiated(exec: u64, graph: u64) {
    let Some(timer) = TIMER.get() else { return };
    let may_be_timed = !signals::can_signal_host(graph);
    let mut samplers = lock(&timer.samplers);
    samplers.remove(&exec);
    samplers.extend(may_be_timed.then(|| (exec, Sampler::default())));
}

pub fn graph_destroying(exec: u64) {
    TIMER.get().map(|timer| lock(&timer.samplers).remove(&exec));
}

/// Its events are gone with it.
pub fn context_ended(context: u32) {
    TIMER.get().map(|timer| lock(&timer.queues).remove(&context));
}

/// A replay whose first event has been recorded.
#[derive(Clone, Copy)]
pub struct Started {
    exec: u64,
    context: u32,
    events: EventPair,
}

/// Just before a launch. `None` when this replay is not timed.
#[inline]
pub fn before_launch(thread: &mut Thread, exec: u64, stream: u64) -> Option<Started> {
    let timer = TIMER.get()?;
    // In a capture the events would become part of the program's graph.
    if captures::any_open() || thread.in_flight().is_active() || !lock(&timer.samplers).get_mut(&exec)?.is_due() {
        return None;
    }
    let context = Some(contexts::current(&mut thread.contexts)).filter(|&context| context != 0)?;
    let events = timer.queues.try_lock().ok()?.entry(context).or_default().take_events();
    let Some(events) = events else {
        record_finished(thread, None);
        return None;
    };
    let started = Started { exec, context, events };
    if library::record_event(events.start, stream).is_err() {
        // Most likely the stream is another context's, and would be again.
        graph_destroying(exec);
        timer.give_back(started);
        return None;
    }
    Some(started)
}

/// Straight after the launch, whose event is `launch`. Returns the event that ties the time to that launch.
pub fn after_launch(started: Started, launch: &Event) -> Option<GpuCall> {
    let (timer, Started { exec, context, events }) = (TIMER.get()?, started);
    if launch.result != SUCCESS || library::record_event(events.end, launch.stream).is_err() {
        timer.give_back(started);
        return None;
    }
    let correlation = timer.last_correlation.fetch_add(1, Relaxed) % u32::MAX + 1;
    let replay = Replay { exec, stream: launch.stream, correlation, launched: launch.start_delta as u64, events };
    let mut queues = lock(&timer.queues);
    queues.get_mut(&context)?.push(replay);
    ANY_UNREAD.store(true, Relaxed);
    Some(GpuCall { correlation, start: replay.launched, duration: launch.duration })
}

#[inline]
pub fn has_unread() -> bool {
    ANY_UNREAD.load(Relaxed)
}

/// Records the times of the current context's replays that have finished. `skip` is one that has only just begun.
pub fn record_finished(thread: &mut Thread, skip: Option<u32>) {
    let Some(timer) = TIMER.get().filter(|_| !captures::any_open()) else { return };
    let context = contexts::current(&mut thread.contexts);
    let Ok(mut queues) = timer.queues.try_lock() else { return };
    let finished = queues.get_mut(&context).map(|queue| queue.take_finished(skip)).unwrap_or_default();
    ANY_UNREAD.store(queues.values().any(Queue::has_unread), Relaxed);
    drop(queues);
    let device = intern::CONTEXTS.get(context).map_or(0, |(context, _)| context.device as u32);
    for (exec, mut work) in finished {
        lock(&timer.samplers).get_mut(&exec).into_iter().for_each(|sampler| sampler.measured(work.duration));
        work.device = device;
        thread.record(Kind::GpuWork(work), Stacks::None);
    }
}

impl Timer {
    fn give_back(&self, Started { context, events, .. }: Started) {
        lock(&self.queues).get_mut(&context).into_iter().for_each(|queue| queue.give_back(events));
    }
}
