//! The id of the current thread's native stack.
//!
//! Unwinding takes microseconds, so each stack is unwound once. That also shows where on the stack each return
//! address lies. Starting from the same stack pointer, each return address fixes the place of the next, so a known
//! stack is recognised by reading one word a frame.

use std::hash::BuildHasher;

use graphwatch_protos::trace::{Frame, Library};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::intern;
use crate::fork_gate::between_forks;
use crate::loaded;

const MAX_FRAMES: usize = 128;
/// A thread's caches start over at this size.
const MAX_CACHED: usize = 1 << 15;
const WORD: usize = size_of::<usize>();

#[derive(Clone, Copy)]
enum Step {
    /// Read the return address that lies here.
    Read(usize),
    Stack(u32),
}

#[derive(Default)]
pub struct NativeStacks {
    /// By a hash of the stack pointer and the return addresses read so far.
    steps: FxHashMap<u64, Step>,
    frames: FxHashMap<usize, Option<Frame>>,
    unload_count: u64,
}

impl NativeStacks {
    #[inline(never)]
    pub fn current(&mut self) -> u32 {
        let marker = 0usize;
        let floor = std::hint::black_box(&raw const marker) as usize;
        let mut path = extend(0, floor);
        loop {
            match self.steps.get(&path) {
                Some(&Step::Stack(id)) => return id,
                // SAFETY: the frames so far match a stack in which this place was part of the next frame.
                Some(&Step::Read(place)) => path = extend(path, unsafe { read_word(place) }),
                None => return self.learn(floor),
            }
        }
    }

    #[cold]
    fn learn(&mut self, floor: usize) -> u32 {
        let unload_count = loaded::unload_count();
        if unload_count != self.unload_count || self.steps.len().max(self.frames.len()) > MAX_CACHED {
            *self = Self { unload_count, ..Self::default() };
        }
        let callers = unwind(floor);
        let frames: Vec<Frame> = callers
            .iter()
            .filter_map(|caller| *self.frames.entry(caller.address).or_insert_with(|| describe(caller.address - 1)))
            .collect();
        let id = intern::stack(&frames);
        let mut path = extend(0, floor);
        for caller in &callers {
            let Some(place) = caller.place else { return id };
            self.steps.insert(path, Step::Read(place));
            path = extend(path, caller.address);
        }
        self.steps.insert(path, Step::Stack(id));
        id
    }
}

fn extend(path: u64, word: usize) -> u64 {
    FxBuildHasher.hash_one((path, word))
}

/// # Safety
/// `place` is an aligned address within this thread's stack.
unsafe fn read_word(place: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { (place as *const usize).read_volatile() }
}

struct Caller {
    /// The return address.
    address: usize,
    /// Where it is stored, if that could be found.
    place: Option<usize>,
}

/// The frames above `floor`, innermost first.
fn unwind(floor: usize) -> Vec<Caller> {
    /// A larger step may be a switch to another stack, with unmapped memory in between.
    const MAX_SEARCHED_BYTES: usize = if cfg!(target_arch = "x86_64") { WORD } else { 4096 };
    let mut callers = Vec::new();
    let mut callee_bottom = 0;
    let visit = |frame: &backtrace::Frame| {
        let (address, bottom) = (frame.ip() as usize, frame.sp() as usize);
        if address != 0 && (bottom > floor || !callers.is_empty()) {
            let searched = callee_bottom.max(bottom.saturating_sub(MAX_SEARCHED_BYTES))..bottom;
            // SAFETY: the range is within the callee's frame.
            let place = searched.step_by(WORD).rev().find(|&place| unsafe { read_word(place) } == address);
            callers.push(Caller { address, place });
        }
        callee_bottom = bottom;
        callers.len() < MAX_FRAMES
    };
    // SAFETY: on Linux the unwinder is thread-safe by itself.
    between_forks(|| unsafe { backtrace::trace_unsynchronized(visit) });
    callers
}

/// `None` for the recorder's own frames.
fn describe(address: usize) -> Option<Frame> {
    let in_object = loaded::containing(address, |object| {
        (!object.is_this_library()).then(|| {
            let build_id = object.build_id().unwrap_or_default().to_vec();
            Frame {
                library: intern::LIBRARIES.intern(&Library { id: 0, path: object.path(), build_id }),
                offset: (address - object.bias()) as u64,
                function: object.function_at(address).map_or(0, |name| intern::text(&name.to_string_lossy())),
                ..Frame::default()
            }
        })
    });
    in_object.unwrap_or(Some(Frame { offset: address as u64, ..Frame::default() }))
}
