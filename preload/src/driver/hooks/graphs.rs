//! Captures, and the lives of graphs.

use std::cell::Cell;

use graphwatch_protos::trace::{
    CaptureBegin, CaptureDependencies, CaptureEnd, CaptureMode, CaptureModeExchange, GraphClone, GraphCreate,
    GraphDestroy, GraphExecDestroy, GraphExecUpdate, GraphInstantiate, GraphLaunch,
};

use super::*;
use crate::adapters::{self, Moment};
use crate::cupti;
use crate::driver::host_memory::{self, Owner};
use crate::driver::{captures, pinpoint, replay_timer};
use crate::record::{self, Stacks};

hooks! {
    cuStreamBeginCapture | cuStreamBeginCapture_ptsz (stream: u64)
        => |call| begin_capture(call.on(stream), CaptureMode::Global.into(), false);
    cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz (stream: u64, mode: i32)
        => |call| begin_capture(call.on(stream), mode, false);
    cuStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph_ptsz
        (stream: u64, graph: u64, after: Opaque, edges: Opaque, count: usize, mode: i32)
        => |call| begin_capture(call.on(stream), mode, true);
    // The capture replaces the graph's nodes, so it is written like one that fills a new graph.
    cuStreamBeginRecaptureToGraph | cuStreamBeginRecaptureToGraph_ptsz
        (stream: u64, mode: i32, graph: u64, callback: Opaque, data: Opaque)
        => |call| begin_capture(call.on(stream), mode, false);
    cuStreamEndCapture | cuStreamEndCapture_ptsz (stream: u64, graph: Out) => |call| end_capture(call.on(stream), graph);
    cuThreadExchangeStreamCaptureMode (mode: Out<i32>) => |call| {
        // The driver overwrites it with the previous mode.
        let mode = mode.map_or(0, |mode| mode.get());
        call.record(|_| Kind::CaptureModeExchange(CaptureModeExchange { mode }))
    };
    cuStreamUpdateCaptureDependencies | cuStreamUpdateCaptureDependencies_ptsz
        (stream: u64, nodes: Array<u64>, count: usize, flags: u32)
        => |call| update_dependencies(call.on(stream), nodes, count, flags);
    cuStreamUpdateCaptureDependencies_v2 | cuStreamUpdateCaptureDependencies_v2_ptsz
        (stream: u64, nodes: Array<u64>, edges: Opaque, count: usize, flags: u32)
        => |call| update_dependencies(call.on(stream), nodes, count, flags);

    cuGraphCreate (graph: Out, flags: u32)
        => |call| call.rare().record(|done| Kind::GraphCreate(GraphCreate { graph: done.out(graph) }));
    cuGraphClone (graph: Out, original: u64)
        => |call| call.rare().record(|done| {
            let graph = done.out(graph);
            host_memory::copy_graph(original, Owner::Graph(graph));
            Kind::GraphClone(GraphClone { graph, original })
        });
    cuGraphDestroy (graph: u64) => |call| {
        record::with_recorder(|_| host_memory::forget(Owner::Graph(graph)));
        call.rare().release(Kind::GraphDestroy(GraphDestroy { graph }))
    };

    cuGraphInstantiate | cuGraphInstantiate_v2 (exec: Out, graph: u64, bad_node: Opaque, log: Opaque, log_bytes: usize)
        => |call| instantiate(call, exec, graph, 0);
    cuGraphInstantiateWithFlags (exec: Out, graph: u64, flags: u64) => |call| instantiate(call, exec, graph, flags);
    cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz
        (exec: Out, graph: u64, params: Option<&InstantiateParams>)
        => |call| instantiate(call, exec, graph, params.map_or(0, |params| params.flags));
    cuGraphExecUpdate (exec: u64, graph: u64, bad_node: Opaque, outcome: Opaque) => |call| update(call, exec, graph);
    cuGraphExecUpdate_v2 (exec: u64, graph: u64, outcome: Opaque) => |call| update(call, exec, graph);
    cuGraphExecDestroy (exec: u64) => |call| {
        notify(Moment::GraphExecDestroying { exec });
        record::with_recorder(|_| {
            host_memory::forget(Owner::Exec(exec));
            replay_timer::graph_destroying(exec);
        });
        call.rare().release(Kind::GraphExecDestroy(GraphExecDestroy { exec }))
    };

    cuGraphUpload | cuGraphUpload_ptsz (exec: u64, stream: u64) => |call| call.on(stream).if_it_fails();
    cuGraphLaunch | cuGraphLaunch_ptsz (exec: u64, stream: u64) => |call| launch(call.work_on(stream), exec);
}

fn notify(moment: Moment) {
    call_out(|| adapters::notify(moment));
}

fn begin_capture(call: Call, mode: i32, into_existing: bool) -> CuResult {
    let stream = call.stream();
    let result = call.rare().record(|done| {
        let capture = done.succeeded().then(|| {
            captures::began();
            captures::active_on(stream)
        });
        let (capture_id, graph) = capture.flatten().map_or((0, 0), |capture| (capture.id, capture.graph));
        if !into_existing {
            host_memory::forget(Owner::Graph(graph));
        }
        Kind::CaptureBegin(CaptureBegin { mode, capture_id, graph, into_existing })
    });
    if result == SUCCESS {
        notify(Moment::CaptureBegan { stream });
    }
    result
}

fn end_capture(call: Call, graph: Out) -> CuResult {
    let stream = call.stream();
    let result = call.rare().record(|done| {
        captures::end_returned(done.event.result);
        let graph = done.out(graph);
        host_memory::check(done.thread, Owner::Graph(graph));
        Kind::CaptureEnd(CaptureEnd { graph })
    });
    notify(Moment::CaptureEnded { stream, graph: graph.filter(|_| result == SUCCESS).map_or(0, |graph| graph.get()) });
    result
}

/// # Safety
/// The arguments are the call's own, and each array has the length that is given with it.
unsafe fn update_dependencies(call: Call, nodes: Array<u64>, count: usize, flags: u32) -> CuResult {
    const SET_DEPENDENCIES: u32 = 1;
    let replace = flags == SET_DEPENDENCIES;
    call.record(|done| {
        // SAFETY: the caller's promise.
        let nodes = unsafe { done.array(nodes, count) };
        Kind::CaptureDependencies(CaptureDependencies { nodes, replace })
    })
}

fn instantiate(call: Call, exec: Out, graph: u64, flags: u64) -> CuResult {
    call_out(cupti::before_instantiate);
    let grid_ids = crate::record::with_recorder(pinpoint::before_instantiate).flatten();
    let result = call.rare().record(|done| {
        let exec = done.out(exec);
        if done.succeeded() {
            grid_ids.inspect(|begun| begun.end(exec));
            host_memory::copy_graph(graph, Owner::Exec(exec));
            replay_timer::graph_instantiated(exec, graph);
        }
        // SAFETY: the driver has just made it.
        let gpu_graph = if done.succeeded() { unsafe { cupti::graph_number(exec) } } else { 0 };
        Kind::GraphInstantiate(GraphInstantiate { exec, graph, flags, gpu_graph })
    });
    if let (SUCCESS, Some(exec)) = (result, exec) {
        notify(Moment::GraphInstantiated { exec: exec.get(), graph });
    }
    result
}

fn update(call: Call, exec: u64, graph: u64) -> CuResult {
    call.record(|done| {
        if done.succeeded() {
            host_memory::copy_graph(graph, Owner::Exec(exec));
        }
        Kind::GraphExecUpdate(GraphExecUpdate { exec, graph })
    })
}

fn launch(call: Call, exec: u64) -> CuResult {
    notify(Moment::BeforeGraphLaunch { exec });
    let started = record::with_recorder(|thread| {
        host_memory::check(thread, Owner::Exec(exec));
        replay_timer::before_launch(thread, exec, call.stream())
    });
    let timed = Cell::new(None);
    let result = call.record(|done| {
        timed.set(started.flatten().and_then(|started| replay_timer::after_launch(started, done.event)));
        Kind::GraphLaunch(GraphLaunch { exec })
    });
    if let Some(timed) = timed.get() {
        record::with_recorder(|thread| {
            thread.record(Kind::GpuCall(timed), Stacks::None);
            replay_timer::record_finished(thread, Some(timed.correlation));
        });
    }
    result
}
