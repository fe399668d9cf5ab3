//! Measures which grid ids each graph was given, so that a dump's id tells apart nodes with equal arguments.
//!
//! A context numbers its grids, and a graph takes its numbers when it is instantiated. They cannot be counted from the
//! trace, since the driver and its libraries take some unseen. So a kernel of one thread runs on each side of the
//! instantiation, on a stream of its own, and stores its `%gridid`. Nothing waits for it.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::{DumpedLaunch, Event, GraphGridIds};

use super::mapped::{self, PerContext};
use super::progress;
use crate::driver::abi::CuResult;
use crate::driver::{contexts, library};
use crate::record;

const KERNEL: &CStr = c"graphwatch_grid_id";
const PTX: &CStr = c"
.version 6.0
.target sm_50
.address_size 64
.visible .entry graphwatch_grid_id(.param .u64 place) {
    .reg .u64 address, id;
    ld.param.u64 address, [place];
    mov.u64 id, %gridid;
    st.u64 [address], id;
    ret;
}
";
const NON_BLOCKING: u32 = 1;
/// The latest instantiations are kept.
const GRAPHS: usize = 16384;
/// On a GPU that is stuck, more would fill the stream's queue, and the next launch would block.
const MOST_UNFINISHED: usize = 64;

/// Of one instantiation. An id is 0 until its kernel has run.
struct Reading {
    exec: AtomicU64,
    before: AtomicU64,
    after: AtomicU64,
    exclusive: AtomicBool,
}

#[repr(align(4096))]
struct Meter {
    readings: [Reading; GRAPHS],
    taken: AtomicUsize,
    /// 0 in a context that has no kernel of ours.
    function: AtomicU64,
    stream: AtomicU64,
    on_gpu: AtomicU64,
}

// SAFETY: a `Meter` is all integers and flags. It is too large to be built on one of the program's stacks.
static METERS: PerContext<Meter> = PerContext::new(|| unsafe { Box::new_zeroed().assume_init() });

/// Of all threads, that have succeeded.
static CALLS: AtomicU64 = AtomicU64::new(0);

/// For a call that has succeeded. Loading a module can wait for running kernels, which may be waiting for this thread.
/// So the kernel is loaded before the context's first work, or never. A green context shares its modules with another.
pub fn follow(event: &Event) {
    CALLS.fetch_add(1, SeqCst);
    let (context, may_load) = match &event.kind {
        Some(Kind::Alloc(_) | Kind::ModuleLoad(_)) => (event.context, true),
        Some(Kind::GreenContext(green)) => (green.context, false),
        _ if progress::is_queued_work(event) => (event.context, false),
        _ => return,
    };
    if context != 0 && METERS.get(context).is_none() {
        let meter = METERS.claim(context);
        if may_load {
            _ = meter.load();
        }
    }
}

/// An instantiation that has begun.
#[derive(Clone, Copy)]
pub struct Begun {
    meter: &'static Meter,
    reading: &'static Reading,
    calls: u64,
}

/// Just before an instantiation.
pub fn begin(context: u32) -> Option<Begun> {
    let meter = METERS.get(context).filter(|meter| meter.function.load(SeqCst) != 0)?;
    let has_run = |index: usize| meter.readings[index % GRAPHS].before.load(SeqCst) != 0;
    let next = |index: usize| index.checked_sub(MOST_UNFINISHED).is_none_or(has_run).then_some(index + 1);
    let reading = &meter.readings[meter.taken.try_update(SeqCst, SeqCst, next).ok()? % GRAPHS];
    let calls = CALLS.load(SeqCst);
    reading.clear();
    // A launch that failed must not pass for one that has yet to run.
    meter.store_id(&reading.before).inspect_err(|_| reading.before.store(1, SeqCst)).ok()?;
    Some(Begun { meter, reading, calls })
}

impl Begun {
    /// Straight after the instantiation has succeeded.
    pub fn end(self, exec: u64) {
        self.reading.exec.store(exec, SeqCst);
        _ = self.meter.store_id(&self.reading.after);
        let is_alone = record::calls_in_flight().next().is_none() && CALLS.load(SeqCst) == self.calls;
        self.reading.exclusive.store(is_alone, SeqCst);
    }
}

/// The graph that was given this launch's id. It makes no driver call.
pub fn graph_of(launch: &DumpedLaunch) -> Option<GraphGridIds> {
    let meter = METERS.get(contexts::id_of(launch.context)?)?;
    let graphs = meter.readings.iter().map(|reading| GraphGridIds {
        exec: reading.exec.load(SeqCst),
        before: reading.before.load(SeqCst),
        after: reading.after.load(SeqCst),
        exclusive: reading.exclusive.load(SeqCst),
    });
    let mut around = graphs.clone().filter(|it| (1..launch.grid_id).contains(&it.before) && launch.grid_id < it.after);
    // Instantiations on two threads can overlap, and a graph that was destroyed while it ran can lose its handle.
    let graph = around.next().filter(|_| around.next().is_none())?;
    graphs.clone().all(|other| other.exec != graph.exec || other.before <= graph.before).then_some(graph)
}

/// The kernel and the stream are gone with their context.
pub fn forget(context: u32) {
    METERS.release(context, |meter| {
        meter.function.store(0, SeqCst);
        meter.taken.store(0, SeqCst);
        meter.readings.iter().for_each(Reading::clear);
    });
}

impl Reading {
    fn clear(&self) {
        [&self.exec, &self.before, &self.after].into_iter().for_each(|word| word.store(0, SeqCst));
    }
}

impl Meter {
    fn load(&'static self) -> Result<(), CuResult> {
        let (mut module, mut function, mut stream) = (0, 0, 0);
        library::load_module(&mut module, PTX.as_ptr())?;
        library::module_function(&mut function, module, KERNEL.as_ptr())?;
        library::create_stream(&mut stream, NON_BLOCKING)?;
        self.on_gpu.store(mapped::address_on_gpu(self)?, SeqCst);
        self.stream.store(stream, SeqCst);
        self.function.store(function, SeqCst);
        Ok(())
    }

    /// `word` is one of this meter's.
    fn store_id(&self, word: &AtomicU64) -> Result<(), CuResult> {
        let place = self.on_gpu.load(SeqCst) + (word.as_ptr().addr() - std::ptr::from_ref(self).addr()) as u64;
        library::launch(self.function.load(SeqCst), 1, 1, 1, 1, 1, 1, 0, self.stream.load(SeqCst), &[&place], 0)
    }
}
