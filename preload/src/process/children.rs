//! Remembers each child until it is waited for: where it was started, and what it runs.
//!
//! The table is shared memory, because after a `fork` only the child learns which program it will run.

use std::cell::UnsafeCell;
use std::io::Write;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};

use graphwatch_protos::trace::{Invocation, PythonFrame};

use crate::identity::{self, environment, invocation, masking};
use crate::python;
use crate::sys;
use crate::sys::strings::Strings;
use crate::sys::words::Words;

/// With more children than this, some are forgotten. Their crashes are still reported, without a starting line.
const SLOTS: usize = 256;
const FREE: usize = 0;

static OWN_TABLE: AtomicPtr<Table> = AtomicPtr::new(null_mut());
static PARENTS_TABLE: AtomicPtr<Table> = AtomicPtr::new(null_mut());
/// Looking for Python takes a lock of the loader's, which a fork may have left held for good.
static MAY_READ_PYTHON: AtomicBool = AtomicBool::new(true);
static FOUND_PYTHON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub(super) enum Key {
    Pid(u32),
    /// The shell of a `system` or `popen`, whose pid libc keeps to itself, by some address that goes with the call.
    Shell(usize),
}

impl Key {
    /// 0 for a shell.
    pub fn pid(self) -> u32 {
        if let Self::Pid(pid) = self { pid } else { 0 }
    }

    fn number(self) -> usize {
        match self {
            Self::Pid(pid) => pid as usize,
            Self::Shell(address) => !address,
        }
    }
}

/// What a child is about to run.
#[derive(Clone, Copy)]
pub(super) struct Program<'a> {
    pub path: &'a [u8],
    pub arguments: Strings<'a>,
    pub environment: Strings<'a>,
}

impl<'a> Program<'a> {
    /// The arguments, with the path in place of the first unless the program was given a different name there.
    pub fn command(self) -> impl Iterator<Item = &'a [u8]> {
        let mut arguments = self.arguments.iter().map(|argument| argument.to_bytes());
        let name = arguments.next().unwrap_or(self.path);
        std::iter::once(invocation::program(self.path, name)).chain(arguments)
    }
}

#[repr(C)]
pub(super) struct Child {
    pub start_time: u64,
    /// Where it was started, in a program that has no Python.
    pub native_stack: u32,
    pub lost_preload: bool,
    /// File, function and line of each frame.
    stack: Words<{ 32 << 10 }>,
    directory: Words<1024>,
    command: Words<{ invocation::COMMAND_BYTES }>,
}

impl Child {
    fn begin(&mut self) {
        (self.start_time, self.native_stack) = (sys::now(), 0);
        self.forget_program();
        self.stack.clear();
        if MAY_READ_PYTHON.load(Relaxed) {
            python::visit_frames_after_fault(|frame| {
                self.stack.push_with(|free| write!(free, "{}\0{}\0{}", frame.file, frame.function, frame.line));
            });
        }
    }

    pub fn set_program(&mut self, program: Program) {
        self.forget_program();
        self.lost_preload = environment::drops_library(program.environment);
        program.command().for_each(|word| self.command.push(word));
        self.directory.push(invocation::directory(&mut [0; 1024]));
    }

    pub fn forget_program(&mut self) {
        self.lost_preload = false;
        self.command.clear();
        self.directory.clear();
    }

    pub fn ran_a_program(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn started_by_python(&self) -> bool {
        !self.stack.is_empty()
    }

    pub fn command(&self) -> Vec<String> {
        masking::mask(self.command.iter())
    }

    pub fn invocation(&self) -> Option<Invocation> {
        self.ran_a_program().then(|| Invocation {
            command: self.command(),
            truncated: self.command.is_truncated(),
            directory: self.directory.iter().map(String::from_utf8_lossy).collect(),
            kept_inputs: Vec::new(),
        })
    }

    pub fn python_stack(&self) -> Vec<PythonFrame> {
        let mut words = self.stack.iter().map(|word| String::from_utf8_lossy(word).into_owned());
        let frame = || {
            Some(PythonFrame {
                file: words.next()?,
                function: words.next()?,
                line: words.next()?.parse().ok()?,
                fingerprint: None,
            })
        };
        std::iter::from_fn(frame).collect()
    }
}

/// All zeros is the empty table.
struct Table {
    keys: [AtomicUsize; SLOTS],
    /// Whoever sets a slot's flag may use the slot. Nobody waits for one.
    busy: [AtomicBool; SLOTS],
    evictions: AtomicUsize,
    children: [UnsafeCell<Child>; SLOTS],
}

impl Table {
    fn at(pointer: &AtomicPtr<Self>) -> Option<&'static Self> {
        // SAFETY: a table stays mapped while a static points to it.
        unsafe { pointer.load(SeqCst).as_ref() }
    }

    fn own() -> Option<&'static Self> {
        Self::at(&OWN_TABLE).or_else(|| {
            let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: a fresh mapping. A core dump would fill in all of its pages.
            let table = unsafe {
                let table = libc::mmap(null_mut(), size_of::<Self>(), libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
                (table != libc::MAP_FAILED).then(|| libc::madvise(table, size_of::<Self>(), libc::MADV_DONTDUMP))?;
                table.cast()
            };
            if OWN_TABLE.compare_exchange(null_mut(), table, SeqCst, SeqCst).is_err() {
                Self::unmap(table);
            }
            Self::at(&OWN_TABLE)
        })
    }

    fn unmap(table: *mut Self) {
        if !table.is_null() {
            // SAFETY: no static points to it.
            unsafe { libc::munmap(table.cast(), size_of::<Self>()) };
        }
    }

    fn find(&self, key: Key) -> Option<usize> {
        self.keys.iter().position(|held| held.load(SeqCst) == key.number())
    }

    /// `None` when the slot that it would take is busy.
    fn claim(&self, key: Key) -> Option<usize> {
        let take = |slot: &AtomicUsize| slot.compare_exchange(FREE, key.number(), SeqCst, SeqCst).is_ok();
        let slot = self.find(key).or_else(|| self.keys.iter().position(take));
        let slot = slot.unwrap_or_else(|| self.evictions.fetch_add(1, SeqCst) % SLOTS);
        self.try_slot(slot, |child| {
            self.keys[slot].store(key.number(), SeqCst);
            child.begin();
            slot
        })
    }

    /// `None` when the slot is busy, or has gone to another child.
    fn with<T>(&self, slot: usize, key: Key, work: impl FnOnce(&mut Child) -> T) -> Option<T> {
        self.try_slot(slot, |child| (self.keys[slot].load(SeqCst) == key.number()).then(|| work(child)))?
    }

    fn try_slot<T>(&self, slot: usize, work: impl FnOnce(&mut Child) -> T) -> Option<T> {
        if self.busy[slot].swap(true, SeqCst) {
            return None;
        }
        // SAFETY: the flag, which all processes that map the table share, makes this the only reference.
        let result = work(unsafe { &mut *self.children[slot].get() });
        self.busy[slot].store(false, SeqCst);
        Some(result)
    }
}

pub(super) fn before_fork() {
    Table::own();
    if MAY_READ_PYTHON.load(Relaxed) && !FOUND_PYTHON.load(Relaxed) {
        // This also makes the Python reader remember what it found.
        FOUND_PYTHON.store(python::capability().is_some(), Relaxed);
    }
}

pub(super) fn in_fork_child() {
    MAY_READ_PYTHON.store(FOUND_PYTHON.load(Relaxed), Relaxed);
    Table::unmap(PARENTS_TABLE.swap(OWN_TABLE.swap(null_mut(), SeqCst), SeqCst));
    if let Some(table) = Table::at(&PARENTS_TABLE) {
        table.claim(Key::Pid(std::process::id()));
    }
}

/// This thread has had libc start `program`, which may be dead already.
pub(super) fn note(key: Key, start_time: u64, native_stack: u32, program: Program) {
    if let Some(table) = Table::own()
        && let Some(slot) = table.claim(key)
    {
        table.with(slot, key, |child| {
            (child.start_time, child.native_stack) = (start_time, native_stack);
            child.set_program(program);
        });
    }
}

/// Lets this process update what its parent knows about it, if it came of a `fork` or `vfork`.
pub(super) fn tell_parent(update: impl FnOnce(&mut Child)) -> Option<()> {
    let key = Key::Pid(std::process::id());
    if !identity::is_vfork_child() {
        let table = Table::at(&PARENTS_TABLE)?;
        return table.with(table.find(key)?, key, update);
    }
    let table = Table::own()?;
    // A search along PATH comes here for each folder. A slot that has a program is an earlier child's.
    let retried = table.find(key).filter(|&slot| table.with(slot, key, |child| child.ran_a_program()) == Some(false));
    table.with(retried.or_else(|| table.claim(key))?, key, update)
}

/// Shows what is known of a child that has ended, and forgets it.
pub(super) fn take(key: Key, work: impl Fn(Option<&Child>)) {
    let known = Table::at(&OWN_TABLE).and_then(|table| {
        let slot = table.find(key)?;
        table.with(slot, key, |child| {
            work(Some(child));
            table.keys[slot].store(FREE, SeqCst);
        })
    });
    if known.is_none() {
        work(None);
    }
}
