//! The shortcut for the frequent kinds of event.

use graphwatch_protos::trace::{self, Event, event::Kind};

use super::EVENTS;
use super::wire::{Reader, nested_key};

/// Overwrites the events that `list` already holds, which costs less than dropping them and making new ones.
pub struct Events<'a> {
    list: &'a mut Vec<Event>,
    count: usize,
}

impl<'a> Events<'a> {
    pub fn replacing(list: &'a mut Vec<Event>) -> Self {
        Self { list, count: 0 }
    }

    /// Adds the events at the front of `payload`, up to the first field that must be left to prost. Returns the rest.
    pub fn take_all<'p>(&mut self, mut payload: &'p [u8]) -> &'p [u8] {
        let mut reader = Reader(payload);
        while reader.takes(EVENTS) && overwrite(self.next_slot(), &mut reader).is_some() {
            self.count += 1;
            payload = reader.0;
        }
        payload
    }

    pub fn push(&mut self, event: Event) {
        *self.next_slot() = event;
        self.count += 1;
    }

    #[inline]
    fn next_slot(&mut self) -> &mut Event {
        if self.count == self.list.len() {
            self.list.push(Event::default());
        }
        &mut self.list[self.count]
    }

    pub fn finish(self) {
        self.list.truncate(self.count);
    }
}

#[inline]
fn overwrite(event: &mut Event, reader: &mut Reader) -> Option<()> {
    let Event {
        start_delta,
        duration,
        thread,
        context,
        python_stack,
        api,
        stream,
        kind,
        native_stack,
        result,
        node,
        continued,
        unfinished,
    } = event;
    let end = reader.enter()?;
    *start_delta = reader.number(1)?;
    *duration = reader.number(2)?;
    *thread = reader.number(3)?;
    *context = reader.number(4)?;
    *python_stack = reader.number(5)?;
    *api = reader.number(6)?;
    *stream = reader.number(7)?;
    overwrite_kind(kind, reader)?;
    *node = None;
    (*native_stack, *result, *continued, *unfinished) = match reader.is_at(&end) {
        true => Default::default(),
        false => (reader.number(16)?, reader.number(17)?, reader.number(19)?, reader.number(20)?),
    };
    reader.leave(end)
}

/// Each line gives a kind's field number in `Event`, and the numbers of its own fields.
macro_rules! first_of {
    ($reader:ident, $slot:ident, $($tag:literal => $kind:ident { $($field:ident: $number:literal),* })*) => {
        $(if $reader.takes(nested_key($tag)) {
            let end = $reader.enter()?;
            $(let $field = $reader.number($number)?;)*
            *$slot = Some(Kind::$kind(trace::$kind { $($field),* }));
            $reader.leave(end)
        } else)* {
            None
        }
    };
}

#[inline]
fn overwrite_kind(slot: &mut Option<Kind>, reader: &mut Reader) -> Option<()> {
    first_of! {
        reader, slot,
        8 => Launch { arguments: 1 }
        9 => BlockAlloc { allocator: 1, address: 2, bytes: 3 }
        10 => BlockFree { allocator: 1, address: 2 }
        11 => Copy {
            destination: 1, source: 2, bytes: 3, destination_space: 4, source_space: 5, blocking: 6, rows: 7,
            destination_pitch: 8, source_pitch: 9
        }
        12 => GraphLaunch { exec: 1 }
        13 => EventRecord { event: 1, external: 2 }
        14 => EventWait { event: 1, external: 2 }
        15 => HostSync { scope: 1, event: 2, query: 3 }
        21 => Fill { destination: 1, bytes: 2, value: 3, rows: 4, pitch: 5 }
        90 => GpuWork {
            start: 1, duration: 2, kind: 3, correlation: 4, stream: 5, device: 6, name: 7, node_index: 8, graph: 9
        }
        91 => GpuCall { correlation: 1, start: 2, duration: 3 }
    }
}
