//! Turns any bytes into a trace that is well-formed but makes no sense. The fuzzer uses this too.
//!
//! Fields are set by number, so a new kind of event is covered without a change here. Values come from a small set, so
//! that handles and addresses meet again.

use graphwatch_protos::trace::{Arguments, Chunk, Definitions, Event, Frame, Parameter, Stack, Text, Thread};
use prost::Message;
use prost::encoding::{bytes, uint64};

const ADDRESSES: [u64; 4] = [0x7f00_0000_0000, 0x7f00_0000_0200, 0x7f00_0020_0000, u64::MAX - 7];
const NUMBERS: [u64; 12] = [0, 0, 1, 1, 2, 3, 4, 5, 512, 2 << 20, 1 << 63, u64::MAX];
const RESULTS: [u32; 6] = [2, 700, 900, 901, 904, 906];
const TEXTS: [&str; 8] = [
    "/job/train.py",
    "/venv/site-packages/torch/_inductor/cudagraph_trees.py",
    "cuMemAlloc_v2",
    "cuStreamSynchronize",
    "_Z5scalePfPKfi",
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_",
    "triton_poi_fused_0",
    "\u{1b}é",
];
const NODE_FIELD: u32 = 18;

struct Choices<'a>(std::slice::Iter<'a, u8>);

pub fn chunks(input: &[u8]) -> Vec<Chunk> {
    let mut choices = Choices(input.iter());
    let mut chunks = Vec::<Chunk>::new();
    while choices.0.len() > 0 {
        let index = chunks.last().map_or(0, |last| last.index + 1 + u64::from(choices.one_in(8)));
        let (definitions, snapshot) = (Some(choices.definitions()), choices.one_in(8));
        let base_time = choices.value();
        let events = std::iter::from_fn(|| (choices.0.len() > 0).then(|| choices.event())).take(200).collect();
        chunks.push(Chunk { index, epoch: index / 2, base_time, snapshot, definitions, events, ..Chunk::default() });
    }
    chunks
}

impl Choices<'_> {
    fn below(&mut self, limit: usize) -> usize {
        usize::from(self.0.next().copied().unwrap_or(0)) % limit
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    fn id(&mut self, limit: usize) -> u32 {
        self.below(limit + 1) as u32
    }

    fn value(&mut self) -> u64 {
        let index = self.below(NUMBERS.len() + ADDRESSES.len());
        NUMBERS.get(index).copied().unwrap_or_else(|| ADDRESSES[index - NUMBERS.len()])
    }

    fn definitions(&mut self) -> Definitions {
        let frame = |id: u32| Frame { file: 1 + id / 3, function: 3, line: id, ..Frame::default() };
        Definitions {
            texts: (1..).zip(TEXTS).map(|(id, text)| Text { id, text: text.into() }).collect(),
            stacks: (1..=3).map(|id| Stack { id, frames: vec![frame(id), frame(0)] }).collect(),
            threads: vec![Thread { id: 2, name: "pt_autograd_0".into() }],
            arguments: (1..=4).map(|id| self.arguments(id)).collect(),
            ..Definitions::default()
        }
    }

    fn arguments(&mut self, id: u32) -> Arguments {
        let parameters = (0..self.below(5)).map(|_| self.parameter()).collect();
        Arguments { id, kernel: 4 + id, parameters, ..Arguments::default() }
    }

    fn parameter(&mut self) -> Parameter {
        let size = [8, 8, 4, 24, 1, 400][self.below(6)];
        let words: Vec<_> = (0..=self.below(3)).map(|_| self.value()).collect();
        if size > 64 {
            let pointer_offsets = (0..self.below(4)).map(|_| self.value() as u32).collect();
            return Parameter { size, pointer_offsets, pointers: words, ..Parameter::default() };
        }
        let value = words.iter().flat_map(|word| word.to_le_bytes()).take(size as usize).collect();
        Parameter { size, value, ..Parameter::default() }
    }

    fn event(&mut self) -> Event {
        let mut event = Event {
            start_delta: self.value() as i64,
            duration: self.value(),
            thread: self.id(2),
            python_stack: self.id(3),
            api: self.id(4),
            stream: self.id(4).into(),
            result: if self.one_in(16) { RESULTS[self.below(RESULTS.len())] } else { 0 },
            ..Event::default()
        };
        // The commonest kinds have the field numbers from 8 to 15.
        let kind = if self.one_in(2) { 8 + self.id(7) } else { 21 + self.id(78) };
        self.fill(&mut event, kind);
        if self.one_in(4) {
            self.fill(&mut event, NODE_FIELD);
        }
        event
    }

    /// Sets the first fields of the message in `field`. Those that are not numbers fail to merge, and stay empty.
    fn fill(&mut self, event: &mut Event, field: u32) {
        for number in 0..=2 + self.id(6) {
            let (mut inner, mut outer) = (Vec::new(), Vec::new());
            if number > 0 {
                uint64::encode(number, &self.value(), &mut inner);
            }
            bytes::encode(field, &inner, &mut outer);
            let _ = event.merge(outer.as_slice());
        }
    }
}
