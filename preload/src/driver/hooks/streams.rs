//! Streams, events, and the host's waits for them.

use graphwatch_protos::trace::host_sync::Scope;
use graphwatch_protos::trace::{ContextEvent, EventDestroy, EventShared, HostSync, StreamCreate, StreamDestroy};

use super::*;
use crate::driver::contexts;

/// For a stream, non-blocking. For an event's record or wait, external.
const FIRST_FLAG: u32 = 1;

hooks! {
    cuStreamCreate (stream: Out, flags: u32) => |call| call.record(|done| created(done, stream, flags));
    cuStreamCreateWithPriority (stream: Out, flags: u32, priority: i32) => |call| call.record(|done| created(done, stream, flags));
    cuGreenCtxStreamCreate (stream: Out, context: u64, flags: u32, priority: i32) => |call| call.record(|done| {
        done.event.context = contexts::id_of(context).unwrap_or(done.event.context);
        created(done, stream, flags)
    });
    cuStreamDestroy | cuStreamDestroy_v2 (stream: u64)
        => |call| call.on(stream).rare().release(Kind::StreamDestroy(StreamDestroy {}));

    cuEventRecord | cuEventRecord_ptsz (event: u64, stream: u64)
        => |call| call.work_on(stream).record(|_| event_record(event, false));
    cuEventRecordWithFlags | cuEventRecordWithFlags_ptsz (event: u64, stream: u64, flags: u32)
        => |call| call.work_on(stream).record(|_| event_record(event, flags & FIRST_FLAG != 0));
    cuStreamWaitEvent | cuStreamWaitEvent_ptsz (stream: u64, event: u64, flags: u32)
        => |call| call.work_on(stream).record(|_| event_wait(event, flags & FIRST_FLAG != 0));
    cuEventDestroy | cuEventDestroy_v2 (event: u64) => |call| call.release(Kind::EventDestroy(EventDestroy { event }));
    cuCtxRecordEvent | cuGreenCtxRecordEvent (context: u64, event: u64) => |call| context_event(call, context, event, false);
    cuCtxWaitEvent | cuGreenCtxWaitEvent (context: u64, event: u64) => |call| context_event(call, context, event, true);
    cuIpcGetEventHandle (handle: Opaque, event: u64) => |call| call.record(|_| Kind::EventShared(EventShared { event }));
    cuIpcOpenEventHandle (event: Out, handle: IpcHandle)
        => |call| call.record(|done| Kind::EventShared(EventShared { event: done.out(event) }));

    cuStreamSynchronize | cuStreamSynchronize_ptsz (stream: u64)
        => |call| call.on(stream).record(|_| sync(Scope::Stream, 0, false));
    cuStreamQuery | cuStreamQuery_ptsz (stream: u64) => |call| call.on(stream).record(|_| sync(Scope::Stream, 0, true));
    cuEventSynchronize (event: u64) => |call| call.record(|_| sync(Scope::Event, event, false));
    cuEventQuery (event: u64) => |call| call.record(|_| sync(Scope::Event, event, true));
    // It answers only once the events have happened.
    cuEventElapsedTime | cuEventElapsedTime_v2 (milliseconds: Opaque, start: u64, end: u64)
        => |call| call.record(|_| sync(Scope::Event, end, true));
    cuCtxSynchronize () => |call| call.record(|_| sync(Scope::Context, 0, false));
    cuCtxSynchronize_v2 (context: u64) => |call| call.record(|done| {
        if context != 0 {
            done.event.context = contexts::id_of(context).unwrap_or(done.event.context);
        }
        sync(Scope::Context, 0, false)
    });

    cuStreamWaitValue32 | cuStreamWaitValue32_ptsz | cuStreamWaitValue32_v2 | cuStreamWaitValue32_v2_ptsz
        (stream: u64, address: u64, value: u32, flags: u32)
        => |call| call.work_on(stream).record(|_| stream_value(address, true));
    cuStreamWaitValue64 | cuStreamWaitValue64_ptsz | cuStreamWaitValue64_v2 | cuStreamWaitValue64_v2_ptsz
        (stream: u64, address: u64, value: u64, flags: u32)
        => |call| call.work_on(stream).record(|_| stream_value(address, true));
    cuStreamWriteValue32 | cuStreamWriteValue32_ptsz | cuStreamWriteValue32_v2 | cuStreamWriteValue32_v2_ptsz
        (stream: u64, address: u64, value: u32, flags: u32)
        => |call| call.work_on(stream).record(|_| stream_value(address, false));
    cuStreamWriteValue64 | cuStreamWriteValue64_ptsz | cuStreamWriteValue64_v2 | cuStreamWriteValue64_v2_ptsz
        (stream: u64, address: u64, value: u64, flags: u32)
        => |call| call.work_on(stream).record(|_| stream_value(address, false));
    cuStreamBatchMemOp | cuStreamBatchMemOp_ptsz | cuStreamBatchMemOp_v2 | cuStreamBatchMemOp_v2_ptsz
        (stream: u64, count: u32, operations: Array<MemoryOperation>, flags: u32)
        => |call| call.work_on(stream).record(|done| done.memory_operations(operations, count));
    cuSignalExternalSemaphoresAsync | cuSignalExternalSemaphoresAsync_ptsz
        (semaphores: Opaque, params: Opaque, count: u32, stream: u64)
        => |call| call.work_on(stream).record(|_| stream_value(0, false));
    cuWaitExternalSemaphoresAsync | cuWaitExternalSemaphoresAsync_ptsz
        (semaphores: Opaque, params: Opaque, count: u32, stream: u64)
        => |call| call.work_on(stream).record(|_| stream_value(0, true));

    // Even a question about a capturing stream can break its capture.
    cuStreamGetId | cuStreamGetId_ptsz | cuStreamGetFlags | cuStreamGetFlags_ptsz
        | cuStreamGetPriority | cuStreamGetPriority_ptsz | cuStreamGetDevice | cuStreamGetDevice_ptsz
        (stream: u64, answer: Opaque) => |call| call.on(stream).if_it_fails();
    cuStreamGetAttribute | cuStreamGetAttribute_ptsz | cuStreamSetAttribute | cuStreamSetAttribute_ptsz
        (stream: u64, attribute: u32, value: Opaque) => |call| call.on(stream).if_it_fails();
}

fn created(done: &mut Done, stream: Out, flags: u32) -> Kind {
    done.event.stream = done.out(stream);
    Kind::StreamCreate(StreamCreate { non_blocking: flags & FIRST_FLAG != 0 })
}

fn context_event(call: Call, handle: u64, event: u64, waits: bool) -> CuResult {
    call.record(|done| {
        let context = if handle != 0 && done.succeeded() { contexts::learn(handle)? } else { done.event.context };
        Some(Kind::ContextEvent(ContextEvent { context, event, waits }))
    })
}

fn sync(scope: Scope, event: u64, query: bool) -> Kind {
    Kind::HostSync(HostSync { scope: scope.into(), event, query })
}
