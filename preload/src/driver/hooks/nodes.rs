//! The explicit node API. Each kind of node can be added, changed, and changed in an executable graph.

use graphwatch_protos::trace::node::Placement;
use graphwatch_protos::trace::{ChildGraphHandle, GraphEdges, MemoryKind, Node, NodeDestroy, NodeEnable, NodeInClone};

use super::*;

hooks! {
    cuGraphAddNode (node: Out, graph: u64, after: Array<u64>, count: usize, params: Option<&NodeParams>)
        => |call| add(call, node, graph, (after, count), |done| done.any_node(params));
    cuGraphAddNode_v2 | cuGraphAddNode_v3
        (node: Out, graph: u64, after: Array<u64>, edges: Opaque, count: usize, params: Option<&NodeParams>)
        => |call| add(call, node, graph, (after, count), |done| done.any_node(params));
    cuGraphNodeSetParams | cuGraphNodeSetParams_v2 (node: u64, params: Option<&NodeParams>)
        => |call| change(call, None, node, |done| done.any_node(params));
    cuGraphExecNodeSetParams (exec: u64, node: u64, params: Option<&NodeParams>)
        => |call| change(call, Some(exec), node, |done| done.any_node(params));

    cuGraphAddKernelNode (node: Out, graph: u64, after: Array<u64>, count: usize, params: Option<&KernelParams>)
        => |call| add(call, node, graph, (after, count), |done| Some(done.launch(params?)));
    cuGraphKernelNodeSetParams (node: u64, params: Option<&KernelParams>)
        => |call| change(call, None, node, |done| Some(done.launch(params?)));
    cuGraphExecKernelNodeSetParams (exec: u64, node: u64, params: Option<&KernelParams>)
        => |call| change(call, Some(exec), node, |done| Some(done.launch(params?)));
    cuGraphAddKernelNode_v2 (node: Out, graph: u64, after: Array<u64>, count: usize, params: Option<&KernelParamsV2>)
        => |call| add(call, node, graph, (after, count), |done| Some(done.kernel_node(params?)));
    cuGraphKernelNodeSetParams_v2 (node: u64, params: Option<&KernelParamsV2>)
        => |call| change(call, None, node, |done| Some(done.kernel_node(params?)));
    cuGraphExecKernelNodeSetParams_v2 (exec: u64, node: u64, params: Option<&KernelParamsV2>)
        => |call| change(call, Some(exec), node, |done| Some(done.kernel_node(params?)));
    cuGraphKernelNodeSetAttribute (node: u64, attribute: u32, value: Array<u32>) => |call| match attribute {
        LaunchAttribute::DEVICE_UPDATABLE => call.record(|done| match done.element(value, 0) {
            None | Some(0) => None,
            Some(_) => Some(updatable_on_device(node)),
        }),
        _ => call.if_it_fails(),
    };

    cuGraphAddMemcpyNode (node: Out, graph: u64, after: Array<u64>, count: usize, params: Option<&Copy3d>, context: u64)
        => |call| add(call, node, graph, (after, count), |done| done.copies(copy_3d(params)));
    cuGraphMemcpyNodeSetParams (node: u64, params: Option<&Copy3d>)
        => |call| change(call, None, node, |done| done.copies(copy_3d(params)));
    cuGraphExecMemcpyNodeSetParams (exec: u64, node: u64, params: Option<&Copy3d>, context: u64)
        => |call| change(call, Some(exec), node, |done| done.copies(copy_3d(params)));

    cuGraphAddMemsetNode
        (node: Out, graph: u64, after: Array<u64>, count: usize, params: Option<&MemsetParams>, context: u64)
        => |call| add(call, node, graph, (after, count), |_| params.map(memset));
    cuGraphMemsetNodeSetParams (node: u64, params: Option<&MemsetParams>)
        => |call| change(call, None, node, |_| params.map(memset));
    cuGraphExecMemsetNodeSetParams (exec: u64, node: u64, params: Option<&MemsetParams>, context: u64)
        => |call| change(call, Some(exec), node, |_| params.map(memset));

    cuGraphAddHostNode (node: Out, graph: u64, after: Array<u64>, count: usize, params: Opaque)
        => |call| add(call, node, graph, (after, count), |_| HOST_FUNCTION);
    cuGraphHostNodeSetParams (node: u64, params: Opaque) => |call| change(call, None, node, |_| HOST_FUNCTION);
    cuGraphExecHostNodeSetParams (exec: u64, node: u64, params: Opaque)
        => |call| change(call, Some(exec), node, |_| HOST_FUNCTION);

    cuGraphAddChildGraphNode (node: Out, graph: u64, after: Array<u64>, count: usize, child: u64)
        => |call| add(call, node, graph, (after, count), |_| child_graph(child));
    cuGraphExecChildGraphNodeSetParams (exec: u64, node: u64, child: u64)
        => |call| change(call, Some(exec), node, |_| child_graph(child));

    cuGraphAddEventRecordNode (node: Out, graph: u64, after: Array<u64>, count: usize, event: u64)
        => |call| add(call, node, graph, (after, count), |_| event_record(event, true));
    cuGraphEventRecordNodeSetEvent (node: u64, event: u64)
        => |call| change(call, None, node, |_| event_record(event, true));
    cuGraphExecEventRecordNodeSetEvent (exec: u64, node: u64, event: u64)
        => |call| change(call, Some(exec), node, |_| event_record(event, true));
    cuGraphAddEventWaitNode (node: Out, graph: u64, after: Array<u64>, count: usize, event: u64)
        => |call| add(call, node, graph, (after, count), |_| event_wait(event, true));
    cuGraphEventWaitNodeSetEvent (node: u64, event: u64) => |call| change(call, None, node, |_| event_wait(event, true));
    cuGraphExecEventWaitNodeSetEvent (exec: u64, node: u64, event: u64)
        => |call| change(call, Some(exec), node, |_| event_wait(event, true));

    cuGraphAddBatchMemOpNode
        (node: Out, graph: u64, after: Array<u64>, count: usize, params: Option<&MemoryOperationParams>)
        => |call| add(call, node, graph, (after, count), |done| done.memory_operations(params?.operations, params?.count));
    cuGraphBatchMemOpNodeSetParams (node: u64, params: Option<&MemoryOperationParams>)
        => |call| change(call, None, node, |done| done.memory_operations(params?.operations, params?.count));
    cuGraphExecBatchMemOpNodeSetParams (exec: u64, node: u64, params: Option<&MemoryOperationParams>)
        => |call| change(call, Some(exec), node, |done| done.memory_operations(params?.operations, params?.count));

    cuGraphAddExternalSemaphoresSignalNode (node: Out, graph: u64, after: Array<u64>, count: usize, params: Opaque)
        => |call| add(call, node, graph, (after, count), |_| stream_value(0, false));
    cuGraphAddExternalSemaphoresWaitNode (node: Out, graph: u64, after: Array<u64>, count: usize, params: Opaque)
        => |call| add(call, node, graph, (after, count), |_| stream_value(0, true));
    cuGraphExternalSemaphoresSignalNodeSetParams | cuGraphExternalSemaphoresWaitNodeSetParams (node: u64, params: Opaque)
        => |call| call.if_it_fails();
    cuGraphExecExternalSemaphoresSignalNodeSetParams | cuGraphExecExternalSemaphoresWaitNodeSetParams
        (exec: u64, node: u64, params: Opaque) => |call| call.if_it_fails();
    cuGraphAddMemAllocNode (node: Out, graph: u64, after: Array<u64>, count: usize, params: Option<&AllocParams>)
        => |call| add(call, node, graph, (after, count), |done| Some(done.alloc_node(params?)));
    cuGraphAddMemFreeNode (node: Out, graph: u64, after: Array<u64>, count: usize, address: u64)
        => |call| add(call, node, graph, (after, count), |_| free(MemoryKind::StreamOrdered, address));
    cuGraphAddEmptyNode (node: Out, graph: u64, after: Array<u64>, count: usize)
        => |call| add(call, node, graph, (after, count), |_| None);

    cuGraphAddDependencies (graph: u64, from: Array<u64>, to: Array<u64>, count: usize)
        => |call| edges(call, graph, [from, to], count, false);
    cuGraphAddDependencies_v2 (graph: u64, from: Array<u64>, to: Array<u64>, data: Opaque, count: usize)
        => |call| edges(call, graph, [from, to], count, false);
    cuGraphRemoveDependencies (graph: u64, from: Array<u64>, to: Array<u64>, count: usize)
        => |call| edges(call, graph, [from, to], count, true);
    cuGraphRemoveDependencies_v2 (graph: u64, from: Array<u64>, to: Array<u64>, data: Opaque, count: usize)
        => |call| edges(call, graph, [from, to], count, true);

    cuGraphDestroyNode (node: u64) => |call| call.release(Kind::NodeDestroy(NodeDestroy { node }));
    cuGraphNodeSetEnabled (exec: u64, node: u64, enabled: u32)
        => |call| call.record(|_| Kind::NodeEnable(NodeEnable { exec, node, enabled: enabled != 0 }));
    cuGraphNodeFindInClone (node: Out, original: u64, clone: u64)
        => |call| call.record(|done| Kind::NodeInClone(NodeInClone { clone, original, node: done.out(node) }));
    cuGraphChildGraphNodeGetGraph (node: u64, graph: Out)
        => |call| call.record(|done| Kind::ChildGraphHandle(ChildGraphHandle { node, graph: done.out(graph) }));
}

/// # Safety
/// The arguments are the call's own, and each array has the length that is given with it.
unsafe fn add<K: Into<Option<Kind>>>(
    call: Call,
    node: Out,
    graph: u64,
    (after, count): (Array<u64>, usize),
    describe: impl Fn(&mut Done) -> K,
) -> CuResult {
    call.record(|done| {
        // SAFETY: the caller's promise.
        let (handle, dependencies) = (done.out(node), unsafe { done.array(after, count) });
        let placement = Placement::Added.into();
        // SAFETY: the driver has just made it, unless it is null.
        let gpu_index = unsafe { crate::cupti::node_index(handle) };
        done.event.node = Some(Box::new(Node { placement, handle, graph, dependencies, gpu_index, ..Node::default() }));
        describe(done)
    })
}

fn change<K: Into<Option<Kind>>>(
    call: Call,
    exec: Option<u64>,
    handle: u64,
    describe: impl Fn(&mut Done) -> K,
) -> CuResult {
    let placement = exec.map_or(Placement::Changed, |_| Placement::ChangedInExec).into();
    call.record(|done| {
        done.event.node = Some(Box::new(Node { placement, handle, exec: exec.unwrap_or(0), ..Node::default() }));
        describe(done)
    })
}

/// # Safety
/// The arguments are the call's own, and each array has the length that is given with it.
unsafe fn edges(call: Call, graph: u64, ends: [Array<u64>; 2], count: usize, removed: bool) -> CuResult {
    call.record(|done| {
        // SAFETY: the caller's promise.
        let [from, to] = ends.map(|nodes| unsafe { done.array(nodes, count) });
        Kind::GraphEdges(GraphEdges { graph, from, to, removed })
    })
}
