//! What one thread needs in order to record.

use std::ffi::CStr;
use std::sync::Arc;

use graphwatch_protos::trace::Event;
use graphwatch_protos::trace::event::Kind;

use super::channel::{Outcome, Producer, Record};
use super::in_flight::InFlight;
use super::native_stack::NativeStacks;
use super::python_stack::{PythonStacks, is_native_program, python_arrived};
use super::{intern, now};
use crate::writer;

/// Which stacks an event carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stacks {
    None,
    /// The Python stack, or the native one in a program that has no Python.
    Usual,
    /// Both, for rare events.
    Native,
}

/// Holding one is the right to record: see [`super::enter`].
pub struct Thread {
    id: u32,
    /// A text.
    name: u32,
    producer: Producer,
    python_stacks: PythonStacks,
    native_stacks: NativeStacks,
    pub driver: crate::driver::ThreadCache,
    /// The process may end at any moment, so each event is written at once.
    pub write_through: bool,
}

impl Thread {
    pub(super) fn new() -> Self {
        Self {
            id: crate::process::identity::thread_id(),
            name: current_name(),
            producer: Producer::claim(),
            python_stacks: PythonStacks::default(),
            native_stacks: NativeStacks::default(),
            driver: Default::default(),
            write_through: false,
        }
    }

    pub fn record(&mut self, kind: Kind, stacks: Stacks) {
        let event = Event { kind: Some(kind), ..self.event(stacks) };
        self.push(event);
    }

    /// An event of this thread that starts now. Until it is written, `start_delta` holds the time itself.
    #[inline]
    pub fn event(&mut self, stacks: Stacks) -> Event {
        let mut event = Event { thread: self.id, ..Event::default() };
        if stacks != Stacks::None {
            event.python_stack = self.python_stack();
            if event.python_stack != 0
                && let Some(capability) = python_arrived()
            {
                self.record(Kind::Capability(capability), Stacks::None);
            }
        }
        if stacks == Stacks::Native {
            self.add_rare_details(&mut event);
        } else if stacks == Stacks::Usual && event.python_stack == 0 && is_native_program() {
            event.native_stack = self.native_stack();
        }
        event.start_delta = now() as i64;
        event
    }

    /// Adds what is too slow to find out for every event.
    pub fn add_rare_details(&mut self, event: &mut Event) {
        event.native_stack = self.native_stack();
        self.name = current_name();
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
    #[inline]
    pub fn push(&mut self, event: Event) {
        self.send(event, None, &[]);
    }

    /// Pushes a launch, with arguments for the writer to digest.
    #[inline]
    pub fn push_with_payload(&mut self, event: Event, payload: &[u8]) {
        self.send(event, None, payload);
    }

    /// Pushes a call that has yet to be made. The writer waits a while for its outcome.
    pub fn push_ahead(&mut self, event: Event) -> Arc<Outcome> {
        let outcome = Arc::new(Outcome::pending());
        self.send(event, Some(outcome.clone()), &[]);
        outcome
    }

    #[inline]
    fn send(&mut self, event: Event, outcome: Option<Arc<Outcome>>, payload: &[u8]) {
        let thread_name = if event.thread == self.id { self.name } else { 0 };
        let complete = outcome.is_none();
        self.producer.send(Record { event, thread_name, outcome }, payload);
        if complete {
            self.completed();
        }
    }

    /// To be called when an outcome has been settled.
    #[inline]
    pub fn completed(&self) {
        if self.write_through && writer::has_trace() {
            writer::flush();
        }
    }
}

fn current_name() -> u32 {
    let mut name = [0u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    CStr::from_bytes_until_nul(&name).map_or(0, |name| intern::text(&name.to_string_lossy()))
}
