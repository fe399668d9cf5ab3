//! The tables that give an event's ids their meaning.

use std::rc::Rc;

use graphwatch_protos::trace;
use rustc_hash::FxHashMap;

use super::frame::{Frame, NativeAddress};
use super::id_map::IdMap;
use super::{Call, Line, StackId};
use crate::knowledge::kernels::{self, Invocation, Kernel};

struct Stack {
    frames: Vec<trace::Frame>,
    user_line: Option<Line>,
    in_graph_trees: bool,
}

#[derive(Default)]
pub struct Definitions {
    texts: FxHashMap<u32, String>,
    stacks: IdMap<Stack>,
    kernels: FxHashMap<u32, Rc<Kernel>>,
    invocations: IdMap<Rc<Invocation>>,
    devices: FxHashMap<u32, i32>,
    libraries: FxHashMap<u32, trace::Library>,
    fingerprints: FxHashMap<u32, u32>,
    thread_names: FxHashMap<u32, String>,
    autograd_threads: Vec<u32>,
}

impl Definitions {
    pub(super) fn start_epoch(&mut self) {
        self.invocations = IdMap::default();
    }

    pub(super) fn add(&mut self, new: &trace::Definitions) {
        self.texts.extend(new.texts.iter().map(|text| (text.id, text.text.clone())));
        self.devices.extend(new.contexts.iter().map(|context| (context.id, context.device)));
        self.libraries.extend(new.libraries.iter().map(|library| (library.id, library.clone())));
        self.fingerprints.extend(new.source_files.iter().map(|source| (source.file, source.fingerprint)));
        for thread in &new.threads {
            self.autograd_threads.retain(|&id| id != thread.id);
            if thread.name.starts_with("pt_autograd") {
                self.autograd_threads.push(thread.id);
                self.autograd_threads.sort_unstable();
            }
            self.thread_names.insert(thread.id, thread.name.clone());
        }
        for stack in &new.stacks {
            if self.stacks.get(stack.id).is_none() {
                self.stacks.insert(stack.id, self.classify(stack.frames.clone()));
            }
        }
        let mut pointers = Vec::new();
        for arguments in &new.arguments {
            let name = || self.texts.get(&arguments.kernel).map_or("", String::as_str);
            let kernel =
                self.kernels.entry(arguments.kernel).or_insert_with(|| Rc::new(Kernel::new(arguments.kernel, name())));
            self.invocations.insert(arguments.id, Rc::new(Invocation::new(kernel.clone(), arguments, &mut pointers)));
        }
    }

    fn classify(&self, frames: Vec<trace::Frame>) -> Stack {
        let user_line =
            Line::of(&frames, |frame| self.library(frame.library).map_or(self.text(frame.file), |it| &it.path));
        let in_graph_trees = frames.iter().any(|frame| self.text(frame.file).ends_with("_inductor/cudagraph_trees.py"));
        Stack { frames, user_line, in_graph_trees }
    }

    /// Empty when the definition was lost.
    pub fn text(&self, id: u32) -> &str {
        self.texts.get(&id).map_or("", String::as_str)
    }

    /// The driver function as its documentation names it: "cuMemAlloc" for "cuMemAlloc_v2".
    pub fn api(&self, call: &Call) -> &str {
        let symbol = self.text(call.api);
        symbol.split_once('_').map_or(symbol, |(name, _)| name)
    }

    pub fn invocation(&self, arguments: u32) -> Option<&Rc<Invocation>> {
        self.invocations.get(arguments)
    }

    pub fn device(&self, context: u32) -> Option<i32> {
        self.devices.get(&context).copied()
    }

    pub fn library(&self, id: u32) -> Option<&trace::Library> {
        self.libraries.get(&id)
    }

    pub fn thread_name(&self, thread: u32) -> &str {
        self.thread_names.get(&thread).map_or("", String::as_str)
    }

    pub fn thread_names(&self) -> impl Iterator<Item = (u32, &str)> {
        self.thread_names.iter().map(|(&thread, name)| (thread, name.as_str()))
    }

    /// The short name of the kernel whose full name is the text `name`.
    pub fn kernel_name(&self, name: u32) -> String {
        kernels::short_name(self.text(name)).into()
    }

    /// "thread 41 (pt_autograd_0)".
    pub fn describe_thread(&self, thread: u32) -> String {
        match self.thread_name(thread) {
            "" => format!("thread {thread}"),
            name => format!("thread {thread} ({name})"),
        }
    }

    pub fn is_autograd_thread(&self, thread: u32) -> bool {
        self.autograd_threads.binary_search(&thread).is_ok()
    }

    /// The innermost line that is not plumbing.
    pub fn user_line(&self, stack: StackId) -> Option<Line> {
        let stack = stack.site();
        [stack.python, stack.served, stack.native].iter().find_map(|&id| self.stacks.get(id)?.user_line)
    }

    /// Whether the call was made under torch.compile's graph manager, which keeps its own books of its pool.
    pub fn in_graph_trees(&self, call: &Call) -> bool {
        self.stacks.get(call.stack.python).is_some_and(|stack| stack.in_graph_trees)
    }

    /// The file and function of each of the call's Python frames, innermost first.
    pub fn python_frames(&self, call: &Call) -> impl Iterator<Item = (&str, &str)> {
        self.raw_frames([call.stack.python, call.stack.served])
            .map(|frame| (self.text(frame.file), self.text(frame.function)))
    }

    /// The stack to show for a call: Python's where there is one, else the native one.
    pub fn frames(&self, call: &Call) -> Vec<Frame> {
        let stack = call.stack.site();
        self.raw_frames([stack.python, stack.served, stack.native]).map(|frame| self.resolve(frame)).collect()
    }

    /// One recorded stack, Python or native.
    pub fn stack(&self, id: u32) -> Vec<Frame> {
        self.raw_frames([id]).map(|frame| self.resolve(frame)).collect()
    }

    fn raw_frames(&self, ids: impl IntoIterator<Item = u32>) -> impl Iterator<Item = &trace::Frame> {
        ids.into_iter().filter_map(|id| self.stacks.get(id)).flat_map(|stack| &stack.frames)
    }

    fn resolve(&self, frame: &trace::Frame) -> Frame {
        Frame {
            file: self.text(frame.file).to_owned(),
            line: frame.line,
            function: self.text(frame.function).to_owned(),
            fingerprint: self.fingerprints.get(&frame.file).copied(),
            native: (frame.file == 0).then(|| {
                let library = self.library(frame.library).cloned().unwrap_or_default();
                NativeAddress { library: library.path, build_id: library.build_id, offset: frame.offset }
            }),
        }
    }
}

impl Kernel {
    /// The part of its name that means something to a user.
    pub fn short_name(&self, definitions: &Definitions) -> String {
        definitions.kernel_name(self.name)
    }
}
