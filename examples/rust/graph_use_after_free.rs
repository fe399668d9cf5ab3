//! A graph holds addresses and borrows nothing, so the borrow checker lets its buffers be dropped.
//! Pass `--fixed` for the fix.

use std::error::Error;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

fn main() -> Result<(), Box<dyn Error>> {
    let context = CudaContext::new(0)?;
    // SAFETY: all work is on one stream, so no event is needed to order it.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;
    let module = context.load_module(Ptx::from_src(include_str!("square.ptx")))?;
    let square = module.load_function("square")?;
    let mut input = stream.clone_htod(&[2.0f32])?;
    let mut output = stream.alloc_zeros::<f32>(1)?;

    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    let one_thread = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the kernel takes two pointers to one `f32` each. They must also outlive the graph: see below.
    unsafe { stream.launch_builder(&square).arg(&input).arg(&mut output).launch(one_thread) }?;
    let graph = stream.end_capture(CUgraphInstantiate_flags(0))?.ok_or("nothing was captured")?;

    if std::env::args().any(|argument| argument == "--fixed") {
        stream.memcpy_htod(&[3.0f32], &mut input)?; // fix: write into the buffer that the graph knows
    } else {
        input = stream.clone_htod(&[3.0f32])?; // bug: drops the buffer that the graph reads
    }

    graph.launch()?;
    let (input, output) = (stream.clone_dtoh(&input)?[0], stream.clone_dtoh(&output)?[0]);
    println!("expected {}, got {output}", input * input);
    Ok(())
}
