//! Describes loaded code, and keeps what is said about each module within bounds.

use std::sync::{Mutex, MutexGuard};

use graphwatch_protos::trace::event::Kind;
use graphwatch_protos::trace::module_load::Image;
use graphwatch_protos::trace::{FunctionLookup, MemoryKind, ModuleLoad};
use rustc_hash::{FxHashMap, FxHashSet};

use super::abi::{CuResult, Out};
use super::call::Done;
use super::work;
use crate::record::intern;
use crate::sys::PerProcess;
use crate::sys::loaded;

/// Lookups serve to name fresh code. A library that loads eagerly looks up tens of thousands of kernels.
const LOOKUPS_PER_MODULE: u32 = 8;
/// No code for this GPU, invalid PTX, and PTX of too new a version.
const BAD_CODE: [CuResult; 3] = [209, 218, 222];
const FATBIN: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
/// The runtime's descriptor of a fat binary, whose second word points to it.
const FATBIN_WRAPPER: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();

static MODULES: PerProcess<Mutex<FxHashMap<u64, Module>>> = PerProcess::new();

#[derive(Default)]
struct Module {
    lookups: u32,
    globals: FxHashSet<u64>,
}

fn modules() -> MutexGuard<'static, FxHashMap<u64, Module>> {
    MODULES.get_or_init(Mutex::default).lock().expect("recording stops at the first panic")
}

/// A module's image in memory, or the C string that it starts with.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bytes(*const u8);

impl Bytes {
    /// Up to the first NUL, since PTX is only a C string.
    ///
    /// # Safety
    /// The driver has read it, and the program is still inside that call.
    unsafe fn leading(self) -> impl Iterator<Item = u8> {
        let limit = if self.0.is_null() { 0 } else { usize::MAX };
        // SAFETY: the caller's promise.
        (0..limit).map(move |index| unsafe { *self.0.add(index) }).take_while(|&byte| byte != 0)
    }

    /// The image's kind, and where its code lies.
    ///
    /// # Safety
    /// As for [`Self::leading`].
    unsafe fn identify(self) -> (Image, usize) {
        // SAFETY: the caller's promise.
        let magic: Vec<u8> = unsafe { self.leading() }.take(4).collect();
        let image = match magic.first_chunk() {
            // SAFETY: the descriptor has three words.
            Some(&FATBIN_WRAPPER) => return (Image::Fatbin, unsafe { self.0.cast::<usize>().add(1).read_unaligned() }),
            Some(&FATBIN) => Image::Fatbin,
            Some(b"\x7fELF") => Image::Cubin,
            Some(text) if text.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) => Image::Ptx,
            _ => Image::Other,
        };
        (image, self.0 as usize)
    }
}

impl Done<'_> {
    /// `image` is `None` for a module that was loaded from a file.
    pub fn module_load(&self, handle: Out, image: Option<Bytes>) -> Kind {
        let handle = self.out(handle);
        // A context takes its modules with it unannounced.
        forget(handle);
        let (image, address) = match image {
            // SAFETY: these results show that the driver has read the image.
            Some(image) if self.succeeded() || BAD_CODE.contains(&self.event.result) => unsafe { image.identify() },
            Some(_) => (Image::Other, 0),
            None => (Image::File, 0),
        };
        let caller = intern::frames_of(self.event.native_stack).next();
        let caller = caller.and_then(|frame| intern::LIBRARIES.get(frame.library));
        Kind::ModuleLoad(ModuleLoad {
            handle,
            image: image.into(),
            embedded: loaded::containing(address, |_| ()).is_some(),
            caller: caller.map(|library| library.path.clone()).unwrap_or_default(),
        })
    }

    /// Programs try names that may not exist, so a failure is not recorded.
    pub fn function_lookup(&mut self, module: u64, name: Bytes) -> Option<Kind> {
        let within_bounds = |module: &mut Module| {
            module.lookups = module.lookups.saturating_add(1);
            module.lookups <= LOOKUPS_PER_MODULE
        };
        if !self.succeeded() || !within_bounds(modules().entry(module).or_default()) {
            return self.skip();
        }
        // SAFETY: the call has succeeded, so the driver has read the name.
        let name = intern::text(&String::from_utf8_lossy(&unsafe { name.leading() }.collect::<Vec<_>>()));
        Some(Kind::FunctionLookup(FunctionLookup { module, name }))
    }

    /// Only the first lookup is recorded: a second would read as a new allocation at the same address.
    pub fn global(&mut self, module: u64, address: Out, bytes: Out) -> Option<Kind> {
        let address = self.out(address);
        if address == 0 || !modules().entry(module).or_default().globals.insert(address) {
            return self.skip();
        }
        Some(work::alloc(MemoryKind::Imported, address, self.out(bytes)))
    }
}

pub fn forget(module: u64) {
    modules().remove(&module);
}

pub fn forget_parent() {
    MODULES.forget();
}
