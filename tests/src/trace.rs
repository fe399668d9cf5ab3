//! Decodes a whole trace into memory, with none of the analyzer's code, so that each side checks the other.

use std::collections::HashMap;
use std::path::Path;

use graphwatch_protos::frame::{Header, Origin, Unpacker};
use graphwatch_protos::trace::{self, Arguments, Chunk, Definitions, Event, ProcessInfo, event::Kind};
use prost::Message;

pub struct Trace {
    /// In the order of their first chunks.
    pub processes: Vec<Process>,
}

/// A trace's chunks as written. Fails the test on any damage. A last chunk that is still being written is left out.
pub fn read_chunks(path: &Path) -> Vec<(Origin, Chunk)> {
    let bytes = std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let (mut rest, mut unpacker, mut chunks) = (bytes.as_slice(), Unpacker::default(), Vec::new());
    while let Some((header, after_header)) = rest.split_first_chunk() {
        let header = Header::parse(header).unwrap();
        let Some((stored, after)) = after_header.split_at_checked(header.stored_bytes) else { break };
        rest = after;
        chunks.push((header.origin, Chunk::decode(unpacker.unpack(&header, stored).unwrap()).unwrap()));
    }
    chunks
}

impl Trace {
    pub fn read(path: &Path) -> Self {
        let mut processes = Vec::<Process>::new();
        for (origin, chunk) in read_chunks(path) {
            let index = processes.iter().position(|process| process.origin == origin).unwrap_or_else(|| {
                processes.push(Process::new(origin));
                processes.len() - 1
            });
            processes[index].add(chunk);
        }
        Self { processes }
    }

    /// The one process that the trace must hold.
    pub fn only_process(mut self) -> Process {
        assert_eq!(self.processes.len(), 1, "processes in the trace");
        self.processes.remove(0)
    }
}

pub struct Process {
    pub origin: Origin,
    /// The latest that it wrote.
    pub info: ProcessInfo,
    /// `Launch::arguments` is renumbered here so that it holds across epochs: pass the event to [`Self::arguments`].
    pub events: Vec<Event>,
    /// As written, less their events and definitions.
    pub chunks: Vec<Chunk>,
    pub texts: HashMap<u32, String>,
    pub stacks: HashMap<u32, Vec<trace::Frame>>,
    pub libraries: HashMap<u32, trace::Library>,
    pub contexts: HashMap<u32, trace::Context>,
    pub thread_names: HashMap<u32, String>,
    pub source_files: Vec<trace::SourceFile>,
    arguments: Vec<Arguments>,
    argument_indices: HashMap<(u64, u32), u32>,
}

impl Process {
    fn new(origin: Origin) -> Self {
        Self {
            origin,
            info: ProcessInfo::default(),
            events: Vec::new(),
            chunks: Vec::new(),
            texts: HashMap::new(),
            stacks: HashMap::new(),
            libraries: HashMap::new(),
            contexts: HashMap::new(),
            thread_names: HashMap::new(),
            source_files: Vec::new(),
            arguments: vec![Arguments::default()],
            argument_indices: HashMap::new(),
        }
    }

    fn add(&mut self, mut chunk: Chunk) {
        if let Some(info) = &chunk.process {
            self.info = info.clone();
        }
        self.define(chunk.epoch, chunk.definitions.take().unwrap_or_default());
        for mut event in std::mem::take(&mut chunk.events) {
            if let Some(Kind::Launch(launch)) = &mut event.kind
                && launch.arguments != 0
            {
                let index = self.argument_indices.get(&(chunk.epoch, launch.arguments));
                launch.arguments = *index.expect("a launch's arguments are defined in its epoch");
            }
            self.events.push(event);
        }
        self.chunks.push(chunk);
    }

    fn define(&mut self, epoch: u64, definitions: Definitions) {
        self.texts.extend(definitions.texts.into_iter().map(|text| (text.id, text.text)));
        self.stacks.extend(definitions.stacks.into_iter().map(|stack| (stack.id, stack.frames)));
        self.libraries.extend(definitions.libraries.into_iter().map(|library| (library.id, library)));
        self.contexts.extend(definitions.contexts.into_iter().map(|context| (context.id, context)));
        self.thread_names.extend(definitions.threads.into_iter().map(|thread| (thread.id, thread.name)));
        self.source_files.extend(definitions.source_files);
        for arguments in definitions.arguments {
            self.argument_indices.insert((epoch, arguments.id), self.arguments.len() as u32);
            self.arguments.push(arguments);
        }
    }

    /// Empty for id 0.
    pub fn text(&self, id: u32) -> &str {
        if id == 0 { "" } else { self.texts.get(&id).unwrap_or_else(|| panic!("text {id} is not defined")) }
    }

    /// The symbol that was called, such as "cuMemAlloc_v2".
    pub fn api(&self, event: &Event) -> &str {
        self.text(event.api)
    }

    /// The symbols of all driver calls, in order.
    pub fn apis(&self) -> Vec<&str> {
        self.events.iter().filter(|event| event.api != 0 && !event.continued).map(|event| self.api(event)).collect()
    }

    pub fn calls(&self, symbol: &str) -> Vec<&Event> {
        self.events.iter().filter(|event| self.api(event) == symbol).collect()
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.events.iter().filter_map(|event| event.kind.as_ref())
    }

    /// The latest word on it: whether it is active, and the detail.
    pub fn capability(&self, name: &str) -> Option<(bool, &str)> {
        self.events.iter().rev().find_map(|event| match &event.kind {
            Some(Kind::Capability(found)) if found.name == name => Some((found.active, found.detail.as_str())),
            _ => None,
        })
    }

    pub fn arguments(&self, launch: &Event) -> &Arguments {
        let Some(Kind::Launch(launch)) = &launch.kind else { panic!("not a launch: {launch:?}") };
        &self.arguments[launch.arguments as usize]
    }

    pub fn kernel(&self, launch: &Event) -> &str {
        self.text(self.arguments(launch).kernel)
    }

    /// File, function and line of each frame, innermost first.
    pub fn python_stack(&self, event: &Event) -> Vec<(&str, &str, u32)> {
        let frames = self.frames(event.python_stack).iter();
        frames.map(|frame| (self.text(frame.file), self.text(frame.function), frame.line)).collect()
    }

    /// Library path and offset of each frame, innermost first.
    pub fn native_stack(&self, event: &Event) -> Vec<(&str, u64)> {
        let path = |id| self.libraries.get(&id).map_or("", |library| library.path.as_str());
        self.frames(event.native_stack).iter().map(|frame| (path(frame.library), frame.offset)).collect()
    }

    fn frames(&self, id: u32) -> &[trace::Frame] {
        if id == 0 { &[] } else { self.stacks.get(&id).unwrap_or_else(|| panic!("stack {id} is not defined")) }
    }
}
