//! The CUPTI functions that we call, from a library loaded at run time.

use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::ops::RangeInclusive;
use std::ptr;

use libloading::os::unix::Library;

use super::records;
use crate::interpose::lookup;
use crate::sys::loaded;

/// A `CUptiResult`; 0 is success.
type Status = u32;
pub type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub type Complete = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

/// 12.8 to 12.9 in CUPTI's old numbering, and 13. Before 12.6 it crashes programs that use graphs, and 12.6 can crash
/// those with conditional nodes, which we would learn of too late. A later major version may move record fields.
const SAFE_VERSIONS: [RangeInclusive<u32>; 2] = [26..=99, 130_000..=139_999];
const FLUSH_UNFINISHED_TOO: u32 = 1;
const DRIVER_CALLS: u32 = 1;
/// Above every callback id of the driver.
const CALL_ID_LIMIT: u32 = 2048;

macro_rules! functions {
    ($($field:ident = $name:literal ($($argument:ty),*);)*) => {
        pub struct Cupti {
            handle: usize,
            version: u32,
            $($field: unsafe extern "C" fn($($argument),*) -> Status,)*
        }

        impl Cupti {
            fn resolve(handle: *mut c_void, version: u32) -> Result<Self, String> {
                // SAFETY: the handle comes from `open`.
                let library = ManuallyDrop::new(unsafe { Library::from_raw(handle) });
                Ok(Self {
                    handle: handle as usize,
                    version,
                    // SAFETY: the types follow CUPTI's headers, and the library is never unloaded.
                    $($field: *unsafe { library.get($name) }.map_err(|_| format!("it has no {}", $name))?,)*
                })
            }
        }
    };
}

functions! {
    register = "cuptiActivityRegisterCallbacks"(Request, Complete);
    enable = "cuptiActivityEnable"(u32);
    disable = "cuptiActivityDisable"(u32);
    enable_driver_call = "cuptiActivityEnableDriverApi"(u32, u8);
    flush = "cuptiActivityFlushAll"(u32);
    next_record = "cuptiActivityGetNextRecord"(*const u8, usize, *mut *const u8);
    dropped = "cuptiActivityGetNumDroppedRecords"(*mut c_void, u32, *mut usize);
    call_name = "cuptiGetCallbackName"(u32, u32, *mut *const c_char);
    status_name = "cuptiGetResultString"(Status, *mut *const c_char);
    timestamp = "cuptiGetTimestamp"(*mut u64);
    exec_id = "cuptiGetGraphExecId"(u64, *mut u32);
    node_id = "cuptiGetGraphNodeId"(u64, *mut u64);
}

impl Cupti {
    /// Loads the library for good. Also gives its version, as people know it.
    pub fn load(path: &str) -> Result<(Self, String), String> {
        let (handle, version) = open(path)?;
        if !SAFE_VERSIONS.iter().any(|safe| safe.contains(&version)) {
            return Err(format!("its API version is {version}, and only CUPTI 12.8 to 13 is known to be safe"));
        }
        let release = match version {
            26 => "12.8".into(),
            27..=99 => "12.9".into(),
            _ => format!("{}.{}", version / 10_000, version / 100 % 100),
        };
        Ok((Self::resolve(handle, version)?, release))
    }

    /// From 13.5 on, CUPTI cannot go back from timing whole graphs to timing their nodes.
    pub fn graph_tracing_is_final(&self) -> bool {
        self.version >= 130_500
    }

    pub fn register(&self, request: Request, complete: Complete) -> Result<(), String> {
        // SAFETY: both functions live as long as the process.
        self.check(unsafe { (self.register)(request, complete) })
    }

    /// Turns a kind of record on or off.
    pub fn set_kind(&self, kind: u32, on: bool) -> Result<(), String> {
        // SAFETY: no pointers.
        self.check(unsafe { if on { (self.enable)(kind) } else { (self.disable)(kind) } })
    }

    /// Turns on or off the records of the driver calls whose names start with one of `prefixes`.
    pub fn set_calls(&self, prefixes: &[&str], on: bool) {
        for id in 1..CALL_ID_LIMIT {
            // SAFETY: it writes the address of a static string.
            let name = static_text(|name| unsafe { (self.call_name)(DRIVER_CALLS, id, name) });
            if name.is_some_and(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))) {
                // SAFETY: no pointers.
                unsafe { (self.enable_driver_call)(id, on.into()) };
            }
        }
    }

    /// Has every buffer handed back. It does not wait for the GPU.
    pub fn flush(&self) {
        // SAFETY: no pointers.
        unsafe { (self.flush)(FLUSH_UNFINISHED_TOO) };
    }

    /// This copy's function `name`, if `theirs` is that of another copy which is no newer.
    pub fn in_place_of(&self, name: &CStr, theirs: usize) -> Option<usize> {
        let ours = lookup(self.handle as *mut c_void, name).filter(|&ours| ours != theirs)?;
        let (_, version) = open(&loaded::containing(theirs, |library| library.path())?).ok()?;
        (version <= self.version).then_some(ours)
    }

    /// Each record of a buffer that CUPTI filled, with the bytes that follow it.
    pub fn records<'a>(&'a self, buffer: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut record = ptr::null();
        std::iter::from_fn(move || {
            // SAFETY: `record` is null, or what the previous call gave.
            let status = unsafe { (self.next_record)(buffer.as_ptr(), buffer.len(), &mut record) };
            buffer.get(record.addr().checked_sub(buffer.as_ptr().addr())?..).filter(|_| status == 0)
        })
    }

    /// How many records CUPTI has dropped since it was last asked.
    pub fn take_dropped(&self) -> usize {
        // SAFETY: it writes one integer.
        output(|count| unsafe { (self.dropped)(ptr::null_mut(), 0, count) }).unwrap_or(0)
    }

    pub fn now(&self) -> Option<u64> {
        // SAFETY: it writes one integer.
        output(|time| unsafe { (self.timestamp)(time) })
    }

    /// # Safety
    /// `exec` is a live `CUgraphExec`.
    pub unsafe fn graph_number(&self, exec: u64) -> u32 {
        // SAFETY: the caller's promise.
        output(|id| unsafe { (self.exec_id)(exec, id) }).unwrap_or(0)
    }

    /// # Safety
    /// `node` is a live `CUgraphNode`.
    pub unsafe fn node_index(&self, node: u64) -> u32 {
        // SAFETY: the caller's promise.
        output(|id| unsafe { (self.node_id)(node, id) }).map_or(0, records::node_index)
    }

    fn check(&self, status: Status) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it writes the address of a static string.
        let name = static_text(|name| unsafe { (self.status_name)(status, name) });
        Err(name.map_or_else(|| format!("error {status}"), str::to_owned))
    }
}

/// A handle that is never closed, and the library's API version.
fn open(path: &str) -> Result<(*mut c_void, u32), &'static str> {
    // SAFETY: CUPTI's initializers do not touch the driver.
    let handle = unsafe { Library::new(path) }.map_err(|_| "it does not load")?.into_raw();
    let get_version = lookup(handle, c"cuptiGetVersion").ok_or("it is not CUPTI")?;
    // SAFETY: the function has this type in every version, and writes one integer.
    let version = output(|version| unsafe {
        std::mem::transmute::<usize, unsafe extern "C" fn(*mut u32) -> Status>(get_version)(version)
    });
    Ok((handle, version.unwrap_or(0)))
}

fn output<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Option<T> {
    let mut value = T::default();
    (call(&mut value) == 0).then_some(value)
}

fn static_text(call: impl FnOnce(*mut *const c_char) -> Status) -> Option<&'static str> {
    let text = output(call).filter(|text| !text.is_null())?;
    // SAFETY: CUPTI's names are C strings that live as long as the library.
    unsafe { CStr::from_ptr(text) }.to_str().ok()
}
