//! The loaded `libcuda.so.1`: which address is which hook, and the calls that the recorder makes for itself.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::abi::{CuResult, NOT_FOUND, Out, SUCCESS};
use super::{hooks, unmodelled};
use crate::interpose;
use crate::sys::loaded;

const SONAME: &CStr = c"libcuda.so.1";

/// The address of `cuInit` in the driver that is bound.
static BOUND_INIT: AtomicUsize = AtomicUsize::new(0);

/// One of the driver's own functions, with no hook or other preload in between.
pub struct DriverFunction {
    pub name: &'static CStr,
    address: AtomicUsize,
}

impl DriverFunction {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    /// `None` until [`bind`], and when this driver lacks the function.
    #[inline]
    pub fn address(&self) -> Option<usize> {
        Some(self.address.load(Ordering::Acquire)).filter(|&address| address != 0)
    }
}

/// Finds all the functions that we use, unless that has been done for the driver that is loaded now. A program may try
/// one driver and unload it in favour of another.
pub fn bind() {
    interpose::with_library(SONAME, |driver| {
        let init = interpose::lookup(driver, c"cuInit").unwrap_or(0);
        if init != BOUND_INIT.load(Ordering::Acquire) {
            for function in hooks::all().map(|hook| &hook.driver).chain(PROBES.iter().copied()).chain([&GRAPH_NODES]) {
                function.address.store(interpose::lookup(driver, function.name).unwrap_or(0), Ordering::Release);
            }
            BOUND_INIT.store(init, Ordering::Release);
        }
    });
}

/// `cuGraphAddNode_v9` is a version of `cuGraphAddNode`.
pub fn is_version_of_hooked(name: &CStr) -> bool {
    fn call_of(symbol: &CStr) -> Option<&[u8]> {
        symbol.to_bytes().split(|&byte| byte == b'_').next()
    }
    name.to_bytes().starts_with(b"cu") && hooks::all().any(|hook| call_of(hook.driver.name) == call_of(name))
}

/// What to hand out in place of `real`. The address decides, since one requested name stands for several signatures.
pub fn stand_in_for(name: &CStr, real: usize) -> usize {
    if BOUND_INIT.load(Ordering::Acquire) == 0 {
        bind();
    }
    let driver = || loaded::containing(BOUND_INIT.load(Ordering::Acquire), |driver| driver.extent());
    match hooks::all().find(|hook| hook.driver.address() == Some(real)) {
        Some(hook) => (hook.stand_in)(),
        None if is_version_of_hooked(name) && driver().is_some_and(|driver| driver.contains(&real)) => {
            unmodelled::stub_for(name, real)
        }
        None => real,
    }
}

macro_rules! probes {
    ($($function:ident = $symbol:literal ($($argument:ident: $type:ty),*);)*) => {
        static PROBES: &[&DriverFunction] = &[$(&functions::$function),*];

        #[allow(non_upper_case_globals)]
        mod functions {
            $(pub static $function: super::DriverFunction = super::DriverFunction::new($symbol);)*
        }

        $(
            #[inline]
            #[allow(clippy::too_many_arguments)]
            pub fn $function($($argument: $type),*) -> Result<(), CuResult> {
                type Function = extern "C" fn($($type),*) -> CuResult;
                let address = functions::$function.address().ok_or(NOT_FOUND)?;
                // SAFETY: that is the symbol's signature. The driver checks the handles that it is given.
                match unsafe { std::mem::transmute::<usize, Function>(address)($($argument),*) } {
                    SUCCESS => Ok(()),
                    error => Err(error),
                }
            }
        )*
    };
}

pub type LogCallback = extern "C" fn(data: usize, level: u32, message: *const u8, length: usize);

// None of these may synchronize or break a capture: see tests/sim/capture-matrix.tsv before adding one.
probes! {
    driver_version = c"cuDriverGetVersion" (version: &mut u32);
    device_count = c"cuDeviceGetCount" (count: &mut i32);
    device_name = c"cuDeviceGetName" (name: &mut [u8; 256], length: i32, device: i32);
    device_attribute = c"cuDeviceGetAttribute" (value: &mut u32, attribute: u32, device: i32);
    current_context = c"cuCtxGetCurrent" (context: &mut u64);
    current_device = c"cuCtxGetDevice" (device: &mut i32);
    device_of_context = c"cuCtxGetDevice_v2" (device: &mut i32, context: u64);
    context_of_green = c"cuCtxFromGreenCtx" (context: &mut u64, green: u64);
    pointer_attribute = c"cuPointerGetAttribute" (value: &mut u32, attribute: u32, address: u64);
    primary_context_state = c"cuDevicePrimaryCtxGetState" (device: i32, flags: &mut u32, active: &mut i32);
    address_range = c"cuMemGetAddressRange_v2" (base: &mut u64, bytes: &mut u64, address: u64);
    module_of = c"cuFuncGetModule" (module: &mut u64, function: u64);
    library_of = c"cuKernelGetLibrary" (library: &mut u64, kernel: u64);
    function_name = c"cuFuncGetName" (name: &mut *const c_char, function: u64);
    kernel_name = c"cuKernelGetName" (name: &mut *const c_char, kernel: u64);
    function_parameter = c"cuFuncGetParamInfo" (function: u64, index: usize, offset: &mut usize, size: &mut usize);
    kernel_parameter = c"cuKernelGetParamInfo" (kernel: u64, index: usize, offset: &mut usize, size: &mut usize);
    capture_info_v2 = c"cuStreamGetCaptureInfo_v2"
        (stream: u64, status: &mut u32, id: &mut u64, graph: &mut u64, tips: &mut *const u64, count: &mut usize);
    capture_info_v3 = c"cuStreamGetCaptureInfo_v3" (
        stream: u64, status: &mut u32, id: &mut u64, graph: &mut u64, tips: &mut *const u64,
        edges: &mut *const c_void, count: &mut usize
    );
    exchange_capture_mode = c"cuThreadExchangeStreamCaptureMode" (mode: &mut i32);
    create_event = c"cuEventCreate" (event: &mut u64, flags: u32);
    record_event = c"cuEventRecord" (event: u64, stream: u64);
    elapsed_time = c"cuEventElapsedTime" (milliseconds: &mut f32, start: u64, end: u64);
    node_type = c"cuGraphNodeGetType" (node: u64, node_type: &mut u32);
    child_graph = c"cuGraphChildGraphNodeGetGraph" (node: u64, graph: &mut u64);
    function_parameter_count = c"cuFuncGetParamCount" (function: u64, count: &mut usize);
    kernel_parameter_count = c"cuKernelGetParamCount" (kernel: u64, count: &mut usize);
    dump_attribute = c"cuCoredumpGetAttributeGlobal" (attribute: u32, value: *mut u8, size: &mut usize);
    set_dump_attribute = c"cuCoredumpSetAttributeGlobal" (attribute: u32, value: *const u8, size: *mut usize);
    // Only after a core dump, which has ended every capture anyway.
    stream_query = c"cuStreamQuery" (stream: u64);
    // Only in the relaxed capture mode.
    register_host_memory = c"cuMemHostRegister_v2" (address: usize, bytes: usize, flags: u32);
    device_pointer = c"cuMemHostGetDevicePointer_v2" (address: &mut u64, host: usize, flags: u32);
    write_value = c"cuStreamWriteValue32_v2" (stream: u64, address: u64, value: u32, flags: u32);
    load_module = c"cuModuleLoadData" (module: &mut u64, image: *const c_char);
    module_function = c"cuModuleGetFunction" (function: &mut u64, module: u64, name: *const c_char);
    create_stream = c"cuStreamCreate" (stream: &mut u64, flags: u32);
    // Only on a stream of our own.
    launch = c"cuLaunchKernel" (
        function: u64, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32, stream: u64,
        arguments: &[&u64; 1], extra: usize
    );
    register_log = c"cuLogsRegisterCallback" (callback: LogCallback, data: usize, handle: Out);
}

static GRAPH_NODES: DriverFunction = DriverFunction::new(c"cuGraphGetNodes");

pub fn nodes_of(graph: u64) -> Result<Vec<u64>, CuResult> {
    type Function = unsafe extern "C" fn(u64, *mut u64, &mut usize) -> CuResult;
    let address = GRAPH_NODES.address().ok_or(NOT_FOUND)?;
    let (mut nodes, mut count) = (Vec::new(), 0);
    // SAFETY: that is the symbol's signature. It first gives the count, and then writes at most that many handles.
    let result = unsafe {
        let get = std::mem::transmute::<usize, Function>(address);
        match get(graph, std::ptr::null_mut(), &mut count) {
            SUCCESS if count != 0 => {
                nodes.resize(count, 0);
                get(graph, nodes.as_mut_ptr(), &mut count)
            }
            result => result,
        }
    };
    if result == SUCCESS { Ok(nodes) } else { Err(result) }
}
