//! The driver call that each thread is in, for crashes and hangs.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use graphwatch_protos::trace::Event;

use super::channel;

/// The fields mean what they do in `Event`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallInFlight {
    pub thread: u32,
    pub api: u32,
    pub stream: u64,
    pub python_stack: u32,
    pub native_stack: u32,
    pub start: u64,
}

/// Written by one thread, read by any.
#[derive(Default)]
pub struct InFlight {
    /// 0 between calls. It also tells a reader whether the other fields changed under it.
    start: AtomicU64,
    stream: AtomicU64,
    thread: AtomicU32,
    api: AtomicU32,
    python_stack: AtomicU32,
    native_stack: AtomicU32,
}

impl InFlight {
    pub fn begin(&self, event: &Event) {
        fence(Ordering::Release);
        self.stream.store(event.stream, Ordering::Relaxed);
        self.thread.store(event.thread, Ordering::Relaxed);
        self.api.store(event.api, Ordering::Relaxed);
        self.python_stack.store(event.python_stack, Ordering::Relaxed);
        self.native_stack.store(event.native_stack, Ordering::Relaxed);
        self.start.store(event.start_delta as u64, Ordering::Release);
    }

    pub fn end(&self) {
        self.start.store(0, Ordering::Relaxed);
    }

    pub fn is_active(&self) -> bool {
        self.start.load(Ordering::Relaxed) != 0
    }

    fn read(&self) -> Option<CallInFlight> {
        let call = CallInFlight {
            start: self.start.load(Ordering::Acquire),
            stream: self.stream.load(Ordering::Relaxed),
            thread: self.thread.load(Ordering::Relaxed),
            api: self.api.load(Ordering::Relaxed),
            python_stack: self.python_stack.load(Ordering::Relaxed),
            native_stack: self.native_stack.load(Ordering::Relaxed),
        };
        fence(Ordering::Acquire);
        (call.start != 0 && call.start == self.start.load(Ordering::Relaxed)).then_some(call)
    }
}

pub fn calls_in_flight() -> impl Iterator<Item = CallInFlight> {
    channel::each_in_flight().filter_map(InFlight::read)
}
