//! What one thread needs in order to record.

use std::ffi::CStr;
use std::sync::Arc;

use graphwatch_protos::trace::Event;
use graphwatch_protos::trace::event::Kind;

use super::channel::{Outcome, Producer, Record};
use super::in_flight::InFlight;
use super::intern::{self, KernelLayout};
use super::native_stack::NativeStacks;
use super::python_stack::{PythonStacks, is_native_program, python_arrived};
use super::{Cache, ProductLayout, RawCall};
use crate::settings;
use crate::sys::loaded::Unloads;
use crate::sys::{self, now};

/// Which stacks an event carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stacks {
    None,
    /// The Python stack, or the native one in a program that has no Python.
    Usual,
    /// Both, for rare events.
    Native,
}

/// Holding one is the right to record: see [`super::with_recorder`].
pub struct Thread {
    id: u32,
    /// A text.
    name: u32,
    producer: Producer,
    python_stacks: PythonStacks,
    native_stacks: NativeStacks,
    /// Goes with the next event: a launch's arguments or an upload's bytes, for the writer to digest.
    pub payload: Vec<u8>,
    /// Ids, by `CUcontext`.
    pub contexts: Cache<u32>,
    /// By `CUfunction` or `CUkernel`.
    pub kernels: Cache<KernelLayout>,
    pub library_call: RawCall,
    /// By the fingerprint of their descriptors.
    pub products: Cache<ProductLayout>,
    /// The wrappers of library functions, by call site.
    pub library_functions: Cache<usize>,
    pub unloads: Unloads,
    /// The cuBLAS handle that was last given a workspace, with its address and size.
    pub library_workspace: [u64; 3],
    /// Called after each event, once the process may end at any moment.
    pub flush: Option<fn()>,
    /// The setting, where a hook finds it without another cache line.
    pub pinpoint: bool,
}

impl Thread {
    pub(super) fn new() -> Self {
        Self {
            id: sys::thread_id(),
            name: current_name(),
            producer: Producer::claim(),
            python_stacks: PythonStacks::default(),
            native_stacks: NativeStacks::default(),
            payload: Vec::new(),
            contexts: Cache::default(),
            kernels: Cache::default(),
            library_call: RawCall::default(),
            products: Cache::default(),
            library_functions: Cache::default(),
            unloads: Unloads::default(),
            library_workspace: [0; 3],
            flush: None,
            pinpoint: settings::pinpoint(),
        }
    }

    #[inline]
    pub fn record(&mut self, kind: Kind, stacks: Stacks) {
        let mut event = Event { kind: Some(kind), ..Event::default() };
        self.stamp(&mut event, stacks);
        self.push_from(&mut event);
    }

    /// An event of this thread that starts now. Until it is written, `start_delta` holds the time itself.
    pub fn event(&mut self, stacks: Stacks) -> Event {
        let mut event = Event::default();
        self.stamp(&mut event, stacks);
        event
    }

    /// As [`Self::event`], in place: moving events about is a large part of what a frequent call costs.
    pub fn stamp(&mut self, event: &mut Event, stacks: Stacks) {
        event.thread = self.id;
        if stacks != Stacks::None {
            event.python_stack = self.python_stack();
            if event.python_stack != 0
                && let Some(capability) = python_arrived()
            {
                self.record(Kind::Capability(capability), Stacks::None);
            }
        }
        if stacks == Stacks::Native {
            self.add_rare_details(event);
        } else if stacks == Stacks::Usual && event.python_stack == 0 && is_native_program() {
            event.native_stack = self.native_stack();
        }
        event.start_delta = now() as i64;
    }

    /// Adds what is too slow to find out for every event.
    pub fn add_rare_details(&mut self, event: &mut Event) {
        event.native_stack = self.native_stack();
        self.name = current_name();
        sys::print_deferred_warnings();
    }

    pub fn python_stack(&mut self) -> u32 {
        self.python_stacks.current()
    }

    pub fn native_stack(&mut self) -> u32 {
        self.native_stacks.current()
    }

    pub fn in_flight(&self) -> &'static InFlight {
        self.producer.in_flight()
    }

    /// Gives the event its place in the process's sequence.
    pub fn push(&mut self, mut event: Event) {
        self.push_from(&mut event);
    }

    /// As [`Self::push`], leaving an empty event behind.
    pub fn push_from(&mut self, event: &mut Event) {
        self.send(event, None);
        self.completed();
    }

    /// Pushes a call that has yet to be made. The writer waits a while for its outcome.
    pub fn push_ahead(&mut self, mut event: Event) -> Arc<Outcome> {
        let outcome = Arc::new(Outcome::pending());
        self.send(&mut event, Some(outcome.clone()));
        outcome
    }

    #[inline]
    fn send(&mut self, event: &mut Event, outcome: Option<Arc<Outcome>>) {
        let thread_name = if event.thread == self.id { self.name } else { 0 };
        self.producer.send(|| Record { event: std::mem::take(event), thread_name, outcome }, &self.payload);
        self.payload.clear();
    }

    /// To be called when an outcome has been settled.
    #[inline]
    pub fn completed(&self) {
        if let Some(flush) = self.flush {
            flush();
        }
    }
}

fn current_name() -> u32 {
    let mut name = [0u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    CStr::from_bytes_until_nul(&name).map_or(0, |name| intern::text(&name.to_string_lossy()))
}
