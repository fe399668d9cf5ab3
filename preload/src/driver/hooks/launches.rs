//! Kernels and host functions.

use super::*;

hooks! {
    cuLaunchKernel | cuLaunchKernel_ptsz (
        function: u64, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32, stream: u64,
        separate: *const *const u8, extra: *const usize
    ) => |call| call.work_on(stream).record(|done| {
        let arguments = KernelArguments { separate, extra };
        done.launch(&KernelParams { function, grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, arguments })
    });
    cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz (
        function: u64, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32, stream: u64,
        separate: *const *const u8
    ) => |call| call.work_on(stream).record(|done| {
        let arguments = KernelArguments { separate, extra: std::ptr::null() };
        done.launch(&KernelParams { function, grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, arguments })
    });
    cuLaunchKernelEx | cuLaunchKernelEx_ptsz
        (config: Option<&LaunchConfig>, function: u64, separate: *const *const u8, extra: *const usize)
        => |call| match config {
            Some(config) => call.work_on(config.stream).record(|done| {
                let LaunchConfig { grid, block, shared_bytes, .. } = *config;
                done.launch_attributes(config);
                let arguments = KernelArguments { separate, extra };
                done.launch(&KernelParams { function, grid, block, shared_bytes, arguments })
            }),
            None => call.plain(),
        };

    cuLaunchHostFunc | cuLaunchHostFunc_ptsz (stream: u64, function: Opaque, data: Opaque)
        => |call| call.work_on(stream).record(|_| HOST_FUNCTION);
    cuLaunchHostFunc_v2 | cuLaunchHostFunc_v2_ptsz (stream: u64, function: Opaque, data: Opaque, sync_mode: u32)
        => |call| call.work_on(stream).record(|_| HOST_FUNCTION);
    cuStreamAddCallback | cuStreamAddCallback_ptsz (stream: u64, function: Opaque, data: Opaque, flags: u32)
        => |call| call.work_on(stream).record(|_| HOST_FUNCTION);
}
