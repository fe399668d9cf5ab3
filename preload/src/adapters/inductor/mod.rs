//! The model's lines behind the code that torch.compile generates, and its reason for running that code without graphs.
//!
//! Generated files name no source lines. The object that runs a file knows them, and it is the `self` of a frame further
//! out. It is read once, when a new stack first passes through the file.

mod compiled_graph;
mod origins;
mod split_graph;

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use graphwatch_protos::trace::Frame;
use rustc_hash::FxHashMap;

use super::torch::release;
use super::{Adapter, Moment, TURNED_OFF};
use crate::python::api::{Object, Python};
use crate::python::{self, PythonFrame};
use crate::record::{self, Annotated, intern};

pub static ADAPTER: Adapter = Adapter::new("inductor", |moment| match moment {
    Moment::FirstDriverUse if TURNED_OFF.is_none() => record::annotate_python_stacks_with(annotate),
    // Files are read in the middle of recording another event, where nothing can be announced.
    Moment::GraphInstantiated { .. } if HAS_READ.load(Relaxed) => _ = ADAPTER.start(|| Ok(release::name())),
    _ => {}
});
static HAS_READ: AtomicBool = AtomicBool::new(false);

const GENERATORS: [Generator; 2] = [compiled_graph::GENERATOR, split_graph::GENERATOR];
const RUNNER_FUNCTION: &str = "__call__";
/// A kernel is launched without the GIL, but its output is allocated with it, so few stacks wait for a file to be read.
const MAX_ATTEMPTS: u32 = 64;

/// Something that writes Python, and has an object to run it.
struct Generator {
    /// The end of the path of the file that defines that object's `__call__`.
    runner: &'static str,
    /// Whether a frame may be of code that it wrote.
    wrote: fn(&PythonFrame) -> bool,
    /// Otherwise the runner tells its files apart.
    names_its_files: bool,
    /// It must run no Python code: the caller may hold the allocator's lock, and must not let go of the GIL.
    read: fn(Python, runner: &Object, path: &str) -> Option<Compiled>,
}

enum File {
    Unread { attempts: u32 },
    Read(Compiled),
}

#[derive(Default)]
struct Compiled {
    /// A stack id for each line, from line 1.
    origins: Vec<u32>,
    /// A text.
    graphs_skipped: u32,
}

impl Compiled {
    /// From a text for [`origins::frames`] for each line.
    fn new<'a>(origins: impl IntoIterator<Item = &'a str>, reason_for_skipping: Option<String>) -> Self {
        let mut stacks = FxHashMap::default();
        let origins = origins.into_iter().map(|origin| *stacks.entry(origin).or_insert_with(|| intern_stack(origin)));
        HAS_READ.store(true, Relaxed);
        Self { origins: origins.collect(), graphs_skipped: reason_for_skipping.map_or(0, |it| intern::text(&it)) }
    }
}

/// The text id of the path, and where that is not enough, the runner's address and the text id of its caller's file.
type FileKey = (u32, Option<(usize, u32)>);

static FILES: Mutex<Option<FxHashMap<FileKey, File>>> = Mutex::new(None);

fn annotate(stack: &[PythonFrame], frames: &mut [Frame]) -> Annotated {
    let outcomes = GENERATORS.map(|generator| generator.annotate(stack, frames));
    if outcomes.contains(&Annotated::TryAgain) { Annotated::TryAgain } else { Annotated::Fully }
}

impl Generator {
    fn annotate(&self, stack: &[PythonFrame], frames: &mut [Frame]) -> Annotated {
        let is_runner = |frame: &PythonFrame| frame.function == RUNNER_FUNCTION && frame.file.ends_with(self.runner);
        let Some(runner) = stack.iter().position(is_runner) else { return Annotated::Fully };
        // Only tried, since a fork may have left it locked.
        let Ok(mut files) = FILES.try_lock() else { return Annotated::Fully };
        let owner = (!self.names_its_files).then(|| {
            let caller = frames.get(runner + 1).map_or(0, |caller| caller.file);
            (python::receiver_address(self.runner, RUNNER_FUNCTION).unwrap_or(0), caller)
        });
        for (seen, frame) in stack[..runner].iter().zip(frames).filter(|(seen, _)| (self.wrote)(seen)) {
            let file = files.get_or_insert_default().entry((frame.file, owner)).or_insert(File::Unread { attempts: 0 });
            if let File::Unread { attempts } = file {
                *attempts += 1;
                let read = |python: Python| {
                    (self.read)(python, &python.receiver_of(self.runner, RUNNER_FUNCTION)?, &seen.file)
                };
                match Python::if_held(|python| Some(read(python).unwrap_or_default())) {
                    Some(compiled) => *file = File::Read(compiled),
                    None if *attempts < MAX_ATTEMPTS => return Annotated::TryAgain,
                    None => *file = File::Read(Compiled::default()),
                }
            }
            if let File::Read(compiled) = file {
                let origin = (frame.line as usize).checked_sub(1).and_then(|index| compiled.origins.get(index));
                frame.compiled_from = origin.copied().unwrap_or(0);
                frame.graphs_skipped = compiled.graphs_skipped;
            }
        }
        Annotated::Fully
    }
}

fn intern_stack(origin: &str) -> u32 {
    let frame = |(file, line, function)| Frame {
        file: intern::text(file),
        function: intern::text(function),
        line,
        ..Frame::default()
    };
    intern::stack(&origins::frames(origin).map(frame).collect::<Vec<_>>())
}
