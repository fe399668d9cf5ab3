//! Modules, libraries and the driver's linker.

use graphwatch_protos::trace::{Compile, ModuleUnload};

use super::*;
use crate::driver::kernels;
use crate::driver::modules::{self, Bytes};

hooks! {
    cuModuleLoad (module: Out, path: Opaque) => |call| load(call, module, None);
    cuModuleLoadData | cuModuleLoadFatBinary (module: Out, image: Bytes) => |call| load(call, module, Some(image));
    cuModuleLoadDataEx (module: Out, image: Bytes, count: u32, options: Opaque, values: Opaque)
        => |call| load(call, module, Some(image));
    cuLibraryLoadData (
        library: Out, image: Bytes, jit_options: Opaque, jit_values: Opaque, jit_count: u32,
        options: Opaque, values: Opaque, count: u32
    ) => |call| load(call, library, Some(image));
    cuLibraryLoadFromFile (
        library: Out, path: Opaque, jit_options: Opaque, jit_values: Opaque, jit_count: u32,
        options: Opaque, values: Opaque, count: u32
    ) => |call| load(call, library, None);
    cuModuleUnload | cuLibraryUnload (handle: u64) => |call| unload(call, handle);

    cuModuleGetFunction | cuLibraryGetKernel (function: Opaque, module: u64, name: Bytes)
        => |call| call.record(|done| done.function_lookup(module, name));
    cuModuleGetGlobal_v2 | cuLibraryGetGlobal | cuLibraryGetManaged (address: Out, bytes: Out, module: u64, name: Opaque)
        => |call| call.record(|done| done.global(module, address, bytes));

    cuLinkAddData | cuLinkAddData_v2 (
        state: u64, input_type: u32, data: Opaque, bytes: usize, name: Opaque, count: u32, options: Opaque, values: Opaque
    ) => |call| link(call, "cuLinkAddData");
    cuLinkAddFile | cuLinkAddFile_v2
        (state: u64, input_type: u32, path: Opaque, count: u32, options: Opaque, values: Opaque)
        => |call| link(call, "cuLinkAddFile");
    cuLinkComplete (state: u64, cubin: Opaque, bytes: Opaque) => |call| link(call, "cuLinkComplete");
}

fn load(call: Call, handle: Out, image: Option<Bytes>) -> CuResult {
    call.rare().record(|done| done.module_load(handle, image))
}

fn unload(call: Call, handle: u64) -> CuResult {
    crate::record::with_recorder(|_| modules::forget(handle));
    kernels::unloading(|| call.rare().release(Kind::ModuleUnload(ModuleUnload { handle })))
}

fn link(call: Call, compiler: &str) -> CuResult {
    call.rare().record(|done| Kind::Compile(Compile { compiler: compiler.into(), failed: !done.succeeded() }))
}
