//! What a refused call was doing, in the user's terms, and what to write instead.

use graphwatch_protos::trace::copy::Space;

use super::{WARMED_UP_DIFFERENTLY, was_warmed_up};
use crate::model::Call;
use crate::model::captures::{Refusal, Target, codes};
use crate::process::Process;

pub struct Advice {
    /// Completes "the capture was broken by ...".
    pub deed: String,
    pub help: String,
}

fn say(deed: impl Into<String>, help: impl Into<String>) -> Advice {
    Advice { deed: deed.into(), help: help.into() }
}

/// `began` is the start of the capture.
pub fn advice(process: &Process, cause: &Refusal, began: &Call) -> Advice {
    let api = process.definitions.api(&cause.call);
    about_streams(cause).unwrap_or_else(|| match api {
        "cuStreamSynchronize" if cause.target == Target::CapturingStream => about_a_sync(process, cause),
        "cuCtxSynchronize" => say(
            "a wait for the whole device",
            "move torch.cuda.synchronize() or cudaDeviceSynchronize() out of the captured code, with any timing or \
             debugging that calls it; no capture mode allows it",
        ),
        "cuStreamSynchronize" | "cuStreamQuery" | "cuEventSynchronize" | "cuEventQuery" => about_a_wait(api, cause),
        "cuGraphExecDestroy" => say(
            "the destruction of an older graph",
            "the older graph lost its last reference during the capture, or the garbage collector found it in a \
             reference cycle: drop it and call gc.collect() before capturing, or keep it alive until afterwards",
        ),
        "cuGraphLaunch" => say(
            "the replay of another graph",
            "call the code that the inner graph was made from, so that it is captured too; under an outer graph, \
             compile without mode=\"reduce-overhead\"",
        ),
        "cuStreamAddCallback" => say("a stream callback", "use cudaLaunchHostFunc, which a graph can hold"),
        _ => about_a_resource(process, api, cause, began),
    })
}

fn about_streams(cause: &Refusal) -> Option<Advice> {
    Some(match cause.result {
        codes::IMPLICIT if cause.target == Target::CapturedEvent => say(
            "making the default stream wait for captured work",
            "the default stream cannot join a capture: run this work on the capturing stream or one forked from it. \
             A backward pass runs on the streams of its forward pass, so warm up and run that on a side stream too",
        ),
        codes::IMPLICIT => say(
            "a use of the default stream, which waits for the capturing one",
            "pass the capturing stream to this call, in its Async form; if the work is unrelated, give it a stream \
             of its own or capture on a non-blocking stream",
        ),
        codes::ISOLATION if cause.call.stack.is_native() => say(
            "a wait for an event from outside the capture",
            "wait for that work before the capture begins, or pass cudaEventWaitExternal to wait at each launch. If it \
             belongs in the graph, fork its stream first, with cudaEventRecord and cudaStreamWaitEvent",
        ),
        codes::ISOLATION => say(
            "a wait for an event from outside the capture",
            "wait for that work before the capture begins. If it belongs in the graph, fork its stream first, with \
             side.wait_stream(torch.cuda.current_stream()) inside the capture",
        ),
        codes::MERGE => say(
            "a wait for an event of another capture",
            "give each capture its own streams and events, or capture both parts in one",
        ),
        codes::UNMATCHED => say(
            "an attempt to end it on a forked stream",
            "join the fork, and end the capture on the stream that began it",
        ),
        codes::WRONG_THREAD => {
            say("an attempt to end it", "end the capture on the thread that began it, or begin it in relaxed mode")
        }
        _ => return None,
    })
}

fn about_a_sync(process: &Process, cause: &Refusal) -> Advice {
    const UPLOAD: &str = "a blocking copy to the GPU";
    const READ_BACK: &str = "reading a GPU value on the host";

    let origins = process.definitions.origins(&cause.call);
    let counts_elements = origins.counts_elements(process.definitions.text(cause.recent.kernel));
    match cause.recent.copy {
        Some(_) if counts_elements => say(
            "an operation whose result's shape depends on GPU data",
            "boolean-mask indexing, nonzero(), masked_select() and unique() wait for the GPU to learn their size: \
             keep shapes fixed with torch.where(mask, a, b), masked_fill() or nonzero_static()",
        ),
        Some(_) if origins.checks_a_solver_status() => say(
            "a torch.linalg function's check for errors",
            "use its _ex variant, such as inv_ex() or solve_ex(), which leaves the status on the GPU",
        ),
        Some(ends) if cause.call.stack.is_native() => say(
            if ends == (Space::Device, Space::Host) { UPLOAD } else { READ_BACK },
            "the copy does not run until the graph is launched: keep it in the graph, with a pinned buffer that lives \
             as long, and move the wait and any use of its result after the launch",
        ),
        Some((Space::Device, Space::Host)) => say(
            UPLOAD,
            "make this tensor before the capture; to change it between replays, copy_() into it outside the graph",
        ),
        Some(_) => say(
            READ_BACK,
            ".item(), .cpu(), .tolist(), print() and `if tensor:` wait for a value that does not exist until a \
             replay: keep it on the GPU (torch.where for a branch), and read it after graph.replay()",
        ),
        None => say(
            "a wait for the capturing stream",
            "captured work does not run, so there is nothing to wait for: remove the wait, or move it after the replay",
        ),
    }
}

fn about_a_wait(api: &str, cause: &Refusal) -> Advice {
    let verb = if api.ends_with("Query") { "a query of" } else { "a wait for" };
    let object = if api.starts_with("cuEvent") { "event" } else { "stream" };
    match cause.target {
        Target::Elsewhere => say(
            format!("{verb} an unrelated {object}"),
            "do this before or after the capture; if it must happen here, capture in relaxed mode \
             (capture_error_mode=\"relaxed\", cudaStreamCaptureModeRelaxed)",
        ),
        _ => say(
            format!("{verb} a captured {object}"),
            "captured work does not run until a replay: order streams with wait_event() or cudaStreamWaitEvent instead \
             of waiting on the host, and time or poll the replay from outside",
        ),
    }
}

fn about_a_resource(process: &Process, api: &str, cause: &Refusal, began: &Call) -> Advice {
    let origins = process.definitions.origins(&cause.call);
    let releases = ["Free", "Unload", "Unregister", "Destroy", "Trim"].iter().any(|word| api.contains(word));
    let warm_up = "run the same code once before the capture, with the same shapes and on the same stream and thread";
    let is_warm = was_warmed_up(process, &cause.call, began);
    match origins.vendor() {
        _ if origins.empties_a_cache() => say("emptying the memory cache", "empty the cache before the capture begins"),
        // A library starts the runtime with cudaFree(0), so a release can be set-up too.
        Some(library) if !origins.destroys_a_library_handle() => {
            say(format!("{library}'s first-use set-up"), if is_warm { WARMED_UP_DIFFERENTLY } else { warm_up })
        }
        _ if releases => say(
            "the release of memory or code",
            "something was freed or garbage-collected during the capture: release it before, with gc.collect(), or \
             keep it alive until the capture has ended",
        ),
        _ if api.contains("Host") => say(
            "pinning host memory",
            "pin the buffer before the capture and keep it for as long as the graph, which reads it at every replay",
        ),
        _ if api.starts_with("cuMemAlloc") && origins.is_capture_aware_allocator() => say(
            "allocating a tensor on a stream that is not part of it",
            "work on the capturing stream, or fork the other one inside the capture, with \
                 side.wait_stream(torch.cuda.current_stream()), and join it afterwards",
        ),
        _ if api.starts_with("cuMemAlloc") && is_warm => say(
            "an allocation from the driver",
            "this line allocates even when it is warm: allocate beforehand, from a pool that already holds the memory, \
             or with cudaMallocAsync on the capturing stream",
        ),
        _ if api.starts_with("cuMemAlloc") => say(
            "an allocation from the driver",
            format!(
                "if this is first-use set-up, {warm_up}; otherwise allocate beforehand, or with cudaMallocAsync on \
                 the capturing stream"
            ),
        ),
        _ => say("a call that a graph cannot hold", "make this call before the capture begins, or after it has ended"),
    }
}
