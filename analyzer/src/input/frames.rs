//! Finds the intact frames in a file, and steps over whatever lies between them.

use std::io::Read;
use std::ops::ControlFlow;

use graphwatch_protos::frame::{FrameError, HEADER_BYTES, Header, MARKER, MAX_PAYLOAD_BYTES, Unpacker};
use graphwatch_protos::trace::Chunk;

use super::decode::{DecodeError, Decoder};
use super::problem::{Harm, Problem};
use super::source::{Contents, Source};

const READ_AHEAD_BYTES: usize = 128 << 10;
/// A file that shows no frame within this many bytes is not a trace with a damaged beginning.
const MAX_LEADING_BYTES: u64 = 2 * MAX_PAYLOAD_BYTES as u64;
/// The bytes checked and unpacked may come to this allowance plus `MAX_EXPANSION` times the bytes stored, so that time
/// stays in proportion to the file's size. Recorded times keep real traces far below it.
const EXPANSION_ALLOWANCE: u64 = 256 << 20;
const MAX_EXPANSION: u64 = 1000;
/// An event counts as this many bytes more, since even an empty one takes time.
const EVENT_COST: u64 = 32;

pub struct Frames<'a> {
    window: Window<'a>,
    unpacker: Unpacker,
    decoder: Decoder,
    processed_bytes: u64,
}

enum Step {
    /// The decoder holds its chunk.
    Intact(Header),
    /// The file ends inside the frame that starts here.
    Unfinished,
    Damaged,
}

impl<'a> Frames<'a> {
    pub fn of(source: &'a Source) -> Result<Self, Problem> {
        let window = Window { contents: source.contents()?, buffer: Vec::new(), start: 0, offset: 0 };
        Ok(Self { window, unpacker: Unpacker::default(), decoder: Decoder::default(), processed_bytes: 0 })
    }

    /// Visits each intact frame, with the number of stored bytes read so far.
    pub fn for_each(
        mut self,
        mut visit: impl FnMut(&Header, &Chunk, u64) -> ControlFlow<()>,
    ) -> Result<Vec<Harm>, Problem> {
        let mut skipped = Skipped::default();
        let (mut intact_until, mut unfinished_at) = (0, None);
        while !self.window.peek(HEADER_BYTES)?.is_empty()
            && (intact_until > 0 || self.window.offset < MAX_LEADING_BYTES)
        {
            match self.step()? {
                Step::Intact(header) => {
                    skipped.add(intact_until, self.window.offset);
                    self.window.advance(HEADER_BYTES + header.stored_bytes);
                    (intact_until, unfinished_at) = (self.window.offset, None);
                    if visit(&header, self.decoder.chunk(), self.window.contents.stored_bytes()).is_break() {
                        return Ok(Vec::new());
                    }
                }
                // A writer can die in mid-frame while others append, so intact frames may start inside this one.
                Step::Unfinished => {
                    unfinished_at.get_or_insert(self.window.offset);
                    self.window.advance_to_next_marker();
                }
                Step::Damaged => self.window.advance_to_next_marker(),
            }
        }
        skipped.add(intact_until, unfinished_at.unwrap_or(self.window.offset));
        let ending = match self.window.contents.broken_gzip {
            true => Some(Harm::BrokenGzip { offset: self.window.offset }),
            false => unfinished_at.map(|offset| Harm::CutOff { offset }),
        };
        Ok(skipped.harm().into_iter().chain(ending).collect())
    }

    fn step(&mut self) -> Result<Step, Problem> {
        if self.processed_bytes > EXPANSION_ALLOWANCE + MAX_EXPANSION * self.window.contents.stored_bytes() {
            return Err(Problem::OverLimit(format!("data that unpacks to over {MAX_EXPANSION} times its size")));
        }
        let bytes = self.window.peek(HEADER_BYTES)?;
        let Some(header) = bytes.first_chunk() else {
            return Ok(if super::foreign::starts_like_a_trace(bytes) { Step::Unfinished } else { Step::Damaged });
        };
        let header = match Header::parse(header) {
            Ok(header) => header,
            Err(FrameError::NewerVersion(version)) => return Err(Problem::NewerFormat(version)),
            Err(error @ FrameError::TooLarge(_)) => return Err(Problem::OverLimit(error.to_string())),
            Err(_) => return Ok(Step::Damaged),
        };
        let frame_bytes = HEADER_BYTES + header.stored_bytes;
        let Some(stored) = self.window.peek(frame_bytes)?.get(HEADER_BYTES..frame_bytes) else {
            return Ok(Step::Unfinished);
        };
        self.processed_bytes += (frame_bytes.max(header.unpacked_bytes)) as u64;
        let Ok(payload) = self.unpacker.unpack(&header, stored) else { return Ok(Step::Damaged) };
        match self.decoder.decode(payload) {
            Ok(()) => {
                self.processed_bytes += EVENT_COST * self.decoder.chunk().events.len() as u64;
                Ok(Step::Intact(header))
            }
            Err(DecodeError::Malformed) => Ok(Step::Damaged),
            Err(error @ DecodeError::TooManyMessages) => Err(Problem::OverLimit(error.to_string())),
        }
    }
}

/// The part of the contents that has been read but not yet passed.
struct Window<'a> {
    contents: Contents<'a>,
    buffer: Vec<u8>,
    start: usize,
    /// Where `buffer[start]` lies in the contents.
    offset: u64,
}

impl Window<'_> {
    /// At least `bytes` bytes, unless the contents end first.
    fn peek(&mut self, bytes: usize) -> Result<&[u8], Problem> {
        if self.buffer.len() - self.start < bytes {
            // Moving only what is shorter than the part already passed keeps the copying linear.
            if self.start >= self.buffer.len() - self.start {
                self.buffer.drain(..self.start);
                self.start = 0;
            }
            let wanted = (self.start + bytes - self.buffer.len()).max(READ_AHEAD_BYTES);
            self.contents.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)?;
        }
        Ok(&self.buffer[self.start..])
    }

    fn advance(&mut self, bytes: usize) {
        self.start += bytes;
        self.offset += bytes as u64;
    }

    /// Passes at least one byte, and stops at the next that might begin a marker.
    fn advance_to_next_marker(&mut self) {
        let rest = &self.buffer[self.start + 1..];
        self.advance(1 + memchr::memchr(MARKER[0], rest).unwrap_or(rest.len()));
    }
}

#[derive(Default)]
struct Skipped {
    places: u64,
    bytes: u64,
    first_offset: Option<u64>,
}

impl Skipped {
    fn add(&mut self, from: u64, to: u64) {
        if from < to {
            self.places += 1;
            self.bytes += to - from;
            self.first_offset.get_or_insert(from);
        }
    }

    fn harm(self) -> Option<Harm> {
        Some(Harm::Skipped { places: self.places, bytes: self.bytes, first_offset: self.first_offset? })
    }
}
