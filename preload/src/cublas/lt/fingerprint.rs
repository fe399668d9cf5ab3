//! Tells equal descriptors by their bytes, without knowing what any of them means.
//!
//! A descriptor may be set up in the caller's own memory and never destroyed, so those bytes are all of its state. Every
//! attribute has a default, so its bytes are among those that setting up writes. The others hold leftovers, or lie past
//! the allocation. Their places differ between versions of the library.
//!
//! A program that was built with an older header has shorter descriptors, which lack the newer attributes at the end.
//! Its fingerprints then cover bytes behind them too, which can only make equal descriptors look different.

use std::hash::Hasher;

use rustc_hash::FxHasher;

use crate::cublas::matrix::DataType;
use crate::cublas::wrap::Status;

/// Twice the size of the largest descriptor in CUDA 13.
const WORDS: usize = 64;
const SMALLEST_PAGE_BYTES: usize = 4096;
const COMPUTE_32F: u32 = 68;

/// The bytes that are in use in one kind of descriptor.
struct Mask {
    length: usize,
    words: [u64; WORDS],
}

impl Mask {
    /// Sets up a descriptor over zeros and another over ones. What is equal afterwards has been written.
    fn learn(init: impl Fn(&mut [u64; WORDS]) -> Status) -> Option<Self> {
        let (mut zeros, mut ones) = ([0; WORDS], [u64::MAX; WORDS]);
        if init(&mut zeros) != 0 || init(&mut ones) != 0 {
            return None;
        }
        let words: [u64; WORDS] = std::array::from_fn(|index| !(zeros[index] ^ ones[index]));
        let length = words.iter().rposition(|&word| word != 0)? + 1;
        // A library that clears all the room it is given does not show where a descriptor ends.
        (length < WORDS).then_some(Self { length, words })
    }

    /// `None` near the end of a page, since a descriptor may be short and the next page unmapped.
    ///
    /// # Safety
    /// `descriptor` is null, or one of this kind.
    #[inline]
    unsafe fn hash(&self, descriptor: u64, hasher: &mut FxHasher) -> Option<()> {
        let length = if descriptor == 0 { 0 } else { self.length };
        if descriptor as usize % SMALLEST_PAGE_BYTES + 8 * length > SMALLEST_PAGE_BYTES {
            return None;
        }
        hasher.write_usize(length);
        for (index, mask) in self.words[..length].iter().enumerate() {
            // SAFETY: the header declares a descriptor as an array of words, and this one is on the page of the first.
            // The read is volatile because the word may be uninitialized, or belong to something else.
            hasher.write_u64(unsafe { (descriptor as *const u64).add(index).read_volatile() } & mask);
        }
        Some(())
    }
}

/// Of one version of the library.
pub struct Masks {
    product: Mask,
    layout: Mask,
}

impl Masks {
    /// # Safety
    /// The arguments are the functions behind `cublasLtMatmulDescInit` and `cublasLtMatrixLayoutInit`.
    #[cold]
    pub unsafe fn learn(product_init: usize, layout_init: usize) -> Option<Self> {
        type ProductInit = unsafe extern "C" fn(&mut [u64; WORDS], usize, u32, DataType) -> Status;
        type LayoutInit = unsafe extern "C" fn(&mut [u64; WORDS], usize, DataType, u64, u64, i64) -> Status;
        // SAFETY: the caller's promise. Each writes no more than the size that it is given.
        unsafe {
            let product_init = std::mem::transmute::<usize, ProductInit>(product_init);
            let layout_init = std::mem::transmute::<usize, LayoutInit>(layout_init);
            Some(Self {
                product: Mask::learn(|room| product_init(room, WORDS * 8, COMPUTE_32F, DataType::FLOAT))?,
                layout: Mask::learn(|room| layout_init(room, WORDS * 8, DataType::FLOAT, 1, 1, 1))?,
            })
        }
    }

    /// # Safety
    /// Each descriptor is null, or one that this library has set up.
    #[inline]
    pub unsafe fn fingerprint(&self, product: u64, layouts: [u64; 4]) -> Option<u64> {
        let mut hasher = FxHasher::default();
        // SAFETY: the caller's promise.
        unsafe {
            self.product.hash(product, &mut hasher)?;
            layouts.into_iter().try_for_each(|layout| self.layout.hash(layout, &mut hasher))?;
        }
        Some(hasher.finish())
    }
}
