//! A chain of blocks with one writer and one reader. Each entry is a header followed by its payload.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::{ptr, slice};

use super::{MAX_PAYLOAD_BYTES, Record};
use crate::sys::prefetch;

const DATA_BYTES: usize = (64 << 10) - 128;
const _: () = assert!(entry_bytes(MAX_PAYLOAD_BYTES) <= DATA_BYTES);

#[repr(C, align(64))]
pub struct Block {
    data: UnsafeCell<[MaybeUninit<u8>; DATA_BYTES]>,
    /// The writer no longer touches this many bytes.
    published: AtomicUsize,
    /// Set once the writer has left this block for good.
    next: AtomicPtr<Block>,
}

// SAFETY: `published` divides `data` between the one writer and the one reader.
unsafe impl Sync for Block {}

struct Header {
    sequence: u64,
    payload_bytes: usize,
    record: Record,
}

const fn entry_bytes(payload_bytes: usize) -> usize {
    size_of::<Header>() + payload_bytes.next_multiple_of(align_of::<Header>())
}

impl Block {
    pub fn allocate() -> &'static Self {
        // Built in place: a signal stack has no room for it, and untouched pages cost nothing.
        let block = Box::into_raw(Box::<Self>::new_uninit()).cast::<Self>();
        // SAFETY: `data` may stay uninitialized, the other fields are written here, and the box is never freed.
        unsafe {
            (&raw mut (*block).published).write(AtomicUsize::new(0));
            (&raw mut (*block).next).write(AtomicPtr::default());
            &*block
        }
    }

    fn header_at(&self, offset: usize) -> *mut Header {
        self.data.get().cast::<u8>().wrapping_add(offset).cast()
    }
}

pub fn chain() -> (Writer, Reader) {
    let block = Block::allocate();
    (Writer { block, used: 0 }, Reader { block, offset: 0, published: 0 })
}

pub struct Writer {
    block: &'static Block,
    used: usize,
}

impl Writer {
    pub fn has_room(&self, payload_bytes: usize) -> bool {
        self.used + entry_bytes(payload_bytes) <= DATA_BYTES
    }

    /// `empty` is new, or a reader has given it back.
    pub fn continue_in(&mut self, empty: &'static Block) {
        self.block.next.store(ptr::from_ref(empty).cast_mut(), Ordering::Release);
        *self = Self { block: empty, used: 0 };
    }

    #[inline(always)]
    pub fn append(&mut self, sequence: u64, record: impl FnOnce() -> Record, payload: &[u8]) {
        assert!(self.has_room(payload.len()));
        let header = self.block.header_at(self.used);
        // SAFETY: the entry is aligned and fits in the unpublished part of the block, which is the writer's.
        unsafe {
            header.write(Header { sequence, payload_bytes: payload.len(), record: record() });
            ptr::copy_nonoverlapping(payload.as_ptr(), header.add(1).cast(), payload.len());
        }
        self.used += entry_bytes(payload.len());
        self.block.published.store(self.used, Ordering::Release);
        // The reader's core had these lines last, and the program's next lock would wait for our stores to them.
        let next = self.block.header_at(self.used).addr();
        [64, 128, 192, 256].into_iter().for_each(|distance| prefetch::to_write(next + distance));
    }
}

pub struct Reader {
    block: &'static Block,
    offset: usize,
    /// As last seen, so that the writer's cache line is not fetched for every entry.
    published: usize,
}

impl Reader {
    /// The next entry's sequence number and record. Blocks that are left behind go to `give_back`.
    pub fn peek(&mut self, mut give_back: impl FnMut(&'static Block)) -> Option<(u64, &Record)> {
        while self.offset == self.published {
            // In this order: once there is a next block, this one's length is final.
            let next = self.block.next.load(Ordering::Acquire);
            self.published = self.block.published.load(Ordering::Acquire);
            if self.offset == self.published {
                // SAFETY: blocks are never freed.
                let next = unsafe { next.as_ref() }?;
                let emptied = std::mem::replace(self, Self { block: next, offset: 0, published: 0 }).block;
                emptied.published.store(0, Ordering::Relaxed);
                emptied.next.store(ptr::null_mut(), Ordering::Relaxed);
                give_back(emptied);
            }
        }
        // SAFETY: a published entry that has not been taken starts here.
        let header = unsafe { &*self.block.header_at(self.offset) };
        Some((header.sequence, &header.record))
    }

    /// Takes the entry that `peek` has just shown.
    pub fn take(&mut self) -> (Record, &[u8]) {
        assert!(self.offset < self.published);
        let header = self.block.header_at(self.offset);
        // SAFETY: a published entry starts here, and is read only once since `offset` moves past it. The block is not
        // given back while the payload is borrowed.
        unsafe {
            let Header { payload_bytes, record, .. } = header.read();
            self.offset += entry_bytes(payload_bytes);
            (record, slice::from_raw_parts(header.add(1).cast(), payload_bytes))
        }
    }
}
