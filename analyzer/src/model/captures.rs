//! Open stream captures: who began them, which streams have joined, and how they end.

use graphwatch_protos::trace::{CaptureMode, event::Kind};

use super::{Call, StreamId};

/// One capture, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CaptureId(pub u32);

pub struct Capture {
    pub id: CaptureId,
    pub began: Call,
    pub mode: CaptureMode,
    /// The stream that it began on, then those that forked from it.
    pub streams: Vec<StreamId>,
    events: Vec<u64>,
}

#[derive(Default)]
pub struct Captures {
    open: Vec<Capture>,
    begun: u32,
}

impl Captures {
    pub fn open(&self) -> &[Capture] {
        &self.open
    }

    /// How many captures have begun.
    pub fn count(&self) -> u32 {
        self.begun
    }

    /// The capture that work on `stream` goes into.
    pub fn of_stream(&self, stream: StreamId) -> Option<CaptureId> {
        self.open.iter().find(|capture| capture.streams.contains(&stream)).map(|capture| capture.id)
    }

    /// The latest open capture that `thread` began.
    pub fn of_caller(&self, thread: u32) -> Option<CaptureId> {
        self.open.iter().rfind(|capture| capture.began.thread == thread).map(|capture| capture.id)
    }

    /// Follows one event, failed or not, before the rules see it.
    pub(super) fn apply(&mut self, kind: Option<&Kind>, succeeded: bool, call: &Call, stream: StreamId) {
        match kind {
            Some(Kind::CaptureBegin(begin)) if succeeded => {
                self.begun += 1;
                let id = CaptureId(self.begun);
                self.open.push(Capture {
                    id,
                    began: *call,
                    mode: begin.mode(),
                    streams: vec![stream],
                    events: Vec::new(),
                });
            }
            Some(Kind::EventRecord(record)) if succeeded && !record.external => {
                for capture in &mut self.open {
                    capture.events.retain(|&event| event != record.event);
                    if capture.streams.contains(&stream) {
                        capture.events.push(record.event);
                    }
                }
            }
            Some(Kind::EventWait(wait)) if succeeded => {
                let forked = self.open.iter_mut().find(|capture| capture.events.contains(&wait.event));
                if let Some(capture) = forked.filter(|capture| !capture.streams.contains(&stream)) {
                    capture.streams.push(stream);
                }
            }
            _ => {}
        }
    }

    /// Closes what the event ended, after the rules have seen it.
    pub(super) fn settle(&mut self, kind: Option<&Kind>, stream: StreamId) {
        if let Some(Kind::CaptureEnd(_)) = kind {
            self.open.retain(|capture| capture.streams[0] != stream);
        }
    }
}
