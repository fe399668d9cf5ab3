//! The library's own heap.
//!
//! It takes no lock and never calls `malloc`, so the recorder can allocate in a signal handler, in a fork child, and
//! after the program has crashed inside its own allocator.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

const SMALLEST_PIECE: usize = 16;
/// Small pieces are cut from slabs of this size. Larger requests get a mapping of their own.
const SLAB_BYTES: usize = 32 << 10;
const PAGE_ALIGNMENT: usize = 4096;
/// A 48-bit address that is a multiple of [`SMALLEST_PIECE`] needs this many bits.
const ADDRESS_BITS: u32 = 44;

#[global_allocator]
static HEAP: Heap = Heap([const { FreeList(AtomicU64::new(0)) }; _]);

/// A free list for each power of two.
struct Heap([FreeList; SLAB_BYTES.ilog2() as usize + 1]);

/// A stack of free pieces, linked through their first words. The head's spare bits count changes, so that a piece
/// which was taken and put back meanwhile does not pass for an unchanged head.
struct FreeList(AtomicU64);

impl FreeList {
    fn top(head: u64) -> u64 {
        (head & ((1 << ADDRESS_BITS) - 1)) * SMALLEST_PIECE as u64
    }

    fn with_top(head: u64, top: u64) -> u64 {
        (((head >> ADDRESS_BITS) + 1) << ADDRESS_BITS) | (top / SMALLEST_PIECE as u64)
    }

    /// # Safety
    /// `piece` was cut from a slab.
    unsafe fn link(piece: u64) -> &'static AtomicU64 {
        // SAFETY: pieces are aligned and never unmapped.
        unsafe { AtomicU64::from_ptr(piece as *mut u64) }
    }

    /// # Safety
    /// `piece` was cut for this list, and nobody uses it any more.
    unsafe fn push(&self, piece: *mut u8) {
        self.0.update(Ordering::Release, Ordering::Relaxed, |head| {
            // SAFETY: the caller's promise.
            unsafe { Self::link(piece as u64) }.store(Self::top(head), Ordering::Relaxed);
            Self::with_top(head, piece as u64)
        });
    }

    fn pop(&self) -> Option<*mut u8> {
        let popped = self.0.try_update(Ordering::Acquire, Ordering::Acquire, |head| match Self::top(head) {
            0 => None,
            // SAFETY: only pieces are pushed. If another thread has just taken this one, what is read is discarded,
            // because the head has changed.
            top => Some(Self::with_top(head, unsafe { Self::link(top) }.load(Ordering::Relaxed))),
        });
        popped.ok().map(|head| Self::top(head) as *mut u8)
    }

    /// Cuts a new slab into pieces and returns the first.
    fn refill(&self, piece_bytes: usize) -> *mut u8 {
        let slab = map(SLAB_BYTES);
        if !slab.is_null() {
            // SAFETY: the slab is new, and its pieces do not overlap.
            (piece_bytes..SLAB_BYTES).step_by(piece_bytes).for_each(|offset| unsafe { self.push(slab.add(offset)) });
        }
        slab
    }
}

impl Heap {
    fn class(&self, layout: Layout) -> Option<(&FreeList, usize)> {
        let piece_bytes = layout.size().max(layout.align()).max(SMALLEST_PIECE).next_power_of_two();
        Some((self.0.get(piece_bytes.ilog2() as usize)?, piece_bytes))
    }
}

fn map(bytes: usize) -> *mut u8 {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping disturbs nothing.
    let address = unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0) };
    if address == libc::MAP_FAILED { ptr::null_mut() } else { address.cast() }
}

// SAFETY: a piece is as large as its layout, is aligned to its own size or to a page, and is on a free list only
// while nobody owns it.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match self.class(layout) {
            _ if layout.align() > PAGE_ALIGNMENT => ptr::null_mut(),
            Some((list, piece_bytes)) => list.pop().unwrap_or_else(|| list.refill(piece_bytes)),
            None => map(layout.size()),
        }
    }

    unsafe fn dealloc(&self, piece: *mut u8, layout: Layout) {
        match self.class(layout) {
            // SAFETY: `alloc` took it from this list, and the caller is done with it.
            Some((list, _)) => unsafe { list.push(piece) },
            // SAFETY: `alloc` mapped exactly this range for this layout.
            None => drop(unsafe { libc::munmap(piece.cast(), layout.size()) }),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn threads_never_share_a_piece() {
        std::thread::scope(|scope| {
            for mark in 0..8u8 {
                scope.spawn(move || {
                    for round in 0..300 {
                        let pieces: Vec<_> = (0..18).map(|power| vec![mark; (1 << power) + round % 3]).collect();
                        assert!(pieces.iter().all(|piece| piece[0] == mark && piece[piece.len() - 1] == mark));
                    }
                });
            }
        });
    }
}
