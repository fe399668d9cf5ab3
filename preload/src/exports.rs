//! Finds what the loaded objects export, by reading their symbol tables.
//!
//! Unlike `dlsym`, this sees objects loaded with `RTLD_LOCAL`, leaves `dlerror` alone, allocates nothing, and does
//! not wait for a `dlopen` that is running constructors on another thread.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::slice;

use libc::{Elf64_Sym, PT_DYNAMIC, PT_LOAD, dl_phdr_info};

const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;

/// A symbol's definition.
#[derive(Clone, Copy)]
pub struct Export {
    pub address: NonNull<c_void>,
    /// The loader's name for the defining object: empty for the executable, and valid while the object stays loaded.
    pub object: *const c_char,
}

/// The first definition of `name` in load order, other than this library's own.
pub fn find(name: &CStr) -> Option<Export> {
    let mut found = None;
    for_each_object(|object| {
        if !contains(object, find as *const () as usize) {
            found = SymbolTable::of(object).and_then(|table| table.find(name)).and_then(|symbol| {
                let address = NonNull::new(object.dlpi_addr.wrapping_add(symbol.st_value) as *mut c_void)?;
                Some(Export { address, object: object.dlpi_name })
            });
        }
        found.is_none()
    });
    found
}

/// The function that `name` defines.
///
/// # Safety
/// `F` must be a function pointer type that matches the definition.
pub unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<NonNull<c_void>>()) };
    // SAFETY: the sizes are equal, and the caller vouches for the type.
    find(name).map(|export| unsafe { std::mem::transmute_copy(&export.address) })
}

/// How many objects the process has ever loaded. While it stands still, a failed search would fail again.
pub fn load_count() -> u64 {
    let mut count = 0;
    for_each_object(|object| {
        count = object.dlpi_adds;
        false
    });
    count
}

/// Visits the loaded objects for as long as `visit` returns true. None can be unloaded meanwhile.
fn for_each_object<F: FnMut(&dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn step<F: FnMut(&dl_phdr_info) -> bool>(
        object: *mut dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and the closure given below.
        c_int::from(!unsafe { (*visit.cast::<F>())(&*object) })
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step::<F>), (&raw mut visit).cast()) };
}

fn segments(object: &dl_phdr_info) -> &[libc::Elf64_Phdr] {
    if object.dlpi_phdr.is_null() {
        return &[];
    }
    // SAFETY: the loader keeps an object's program headers mapped.
    unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) }
}

fn contains(object: &dl_phdr_info, address: usize) -> bool {
    let offset = (address as u64).wrapping_sub(object.dlpi_addr);
    segments(object).iter().any(|it| it.p_type == PT_LOAD && offset.wrapping_sub(it.p_vaddr) < it.p_memsz)
}

/// An object's dynamic symbols. One without a GNU hash table, which every current linker writes, counts as having none.
struct SymbolTable {
    hashes: *const u32,
    symbols: *const Elf64_Sym,
    names: *const c_char,
}

impl SymbolTable {
    fn of(object: &dl_phdr_info) -> Option<Self> {
        let dynamic = segments(object).iter().find(|it| it.p_type == PT_DYNAMIC)?;
        let start = object.dlpi_addr.wrapping_add(dynamic.p_vaddr) as *const [u64; 2];
        // SAFETY: the segment is mapped, and is an array of tags and values.
        let entries = unsafe { slice::from_raw_parts(start, dynamic.p_memsz as usize / 16) };
        let table = |tag: u64| {
            let [_, value] = *entries.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag)?;
            // The loader relocates these entries only where the segment is writable.
            [value, value.wrapping_add(object.dlpi_addr)]
                .map(|it| it as usize)
                .into_iter()
                .find(|&it| contains(object, it))
        };
        Some(Self { hashes: table(DT_GNU_HASH)? as _, symbols: table(DT_SYMTAB)? as _, names: table(DT_STRTAB)? as _ })
    }

    fn find(&self, name: &CStr) -> Option<Elf64_Sym> {
        let hash = name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        // SAFETY: the loader walks the same tables in the same way to link the object.
        unsafe {
            let [bucket_count, first_symbol, filter_words, _] = *self.hashes.cast::<[u32; 4]>();
            let buckets = self.hashes.add(4 + 2 * filter_words as usize);
            let chains = buckets.add(bucket_count as usize);
            let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
            if index == 0 {
                return None;
            }
            loop {
                let link = *chains.add(index.checked_sub(first_symbol)? as usize);
                if link | 1 == hash | 1 {
                    let symbol = *self.symbols.add(index as usize);
                    if symbol.st_shndx != 0 && CStr::from_ptr(self.names.add(symbol.st_name as usize)) == name {
                        return Some(symbol);
                    }
                }
                if link & 1 == 1 {
                    return None;
                }
                index += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_function_of_libc() {
        // SAFETY: that is getppid's signature.
        let getppid = unsafe { function::<extern "C" fn() -> u32>(c"getppid") }.unwrap();
        assert_eq!(getppid(), std::os::unix::process::parent_id());
    }

    #[test]
    fn does_not_find_what_nothing_defines() {
        assert!(find(c"nothing_defines_this").is_none());
    }
}
