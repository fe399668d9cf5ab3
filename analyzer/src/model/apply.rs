//! How each event changes the model.

use std::rc::Rc;

use graphwatch_protos::trace::{self, Allocator, Event, MemoryKind, event::Kind, host_sync::Scope, node::Placement};

use super::graphs::{Content, Launched};
use super::{Action, Buffer, Call, Effect, Process, Source, Step, StreamId, Touch, Work};

impl Process {
    /// Takes in what a successful call creates.
    #[inline(always)]
    pub(super) fn apply(&mut self, event: &Event, kind: &Kind, call: Call, stream: StreamId) -> Effect {
        match kind {
            Kind::BlockAlloc(block) => {
                let (source, capture) = (Source::Block(block.allocator()), self.capture_of_caller(&call));
                let make = || Buffer::new(source, block.address, block.bytes, event.context, call, capture);
                let buffer = self.spares.buffer(make);
                Effect::Allocated(self.allocate(buffer))
            }
            Kind::BlockFree(block) => {
                let block = self.memory.free_block(block.address, &call);
                self.after_free(block)
            }
            _ => self.apply_call(event, kind, &call, stream),
        }
    }

    fn apply_call(&mut self, event: &Event, kind: &Kind, call: &Call, stream: StreamId) -> Effect {
        let capture = self.captures.of_stream(stream);
        let placed = event.node.as_deref().filter(|node| node.placement() != Placement::Captured);
        let mut accesses = self.spares.accesses();
        if let Some(action) = self.resolve_work(kind, call, &mut accesses) {
            if placed.is_none() && capture.is_none() {
                let moment = self.streams.advance(stream);
                return Effect::Ran(Work { call: *call, action, accesses }, moment);
            }
            // A graph keeps its work, which should not hold on to a spare list's room.
            let work = Rc::new(Work { call: *call, action, accesses: accesses.to_vec() });
            self.place_node(event, capture, Content::Work(work.clone()));
            return capture.map_or(Effect::None, |capture| Effect::Captured(work, capture));
        }
        let in_graph = placed.is_some() || capture.is_some();
        if in_graph && let Some(content) = self.node_content(kind, placed.is_some(), call) {
            self.place_node(event, capture, content);
        }
        match kind {
            Kind::Alloc(alloc) if alloc.bytes > 0 => {
                let source = Source::Driver(alloc.kind());
                let buffer = Rc::new(Buffer::new(source, alloc.address, alloc.bytes, event.context, *call, capture));
                if placed.is_some() {
                    return Effect::Allocated(self.memory.allocate(buffer, true));
                }
                return Effect::Allocated(self.allocate(buffer));
            }
            Kind::Free(free) => return self.free(free.address, call, in_graph),
            Kind::GraphLaunch(launch) if !in_graph => return self.replay(launch.exec, call, stream),
            Kind::GraphInstantiate(new) => return self.instantiate(new, call),
            Kind::GraphExecDestroy(old) => {
                return self.graphs.find(old.exec).map_or(Effect::None, Effect::GraphDestroyed);
            }
            _ if in_graph => {}
            Kind::EventRecord(record) => self.streams.record_event(stream, record.event),
            Kind::EventWait(wait) => self.streams.wait_event(stream, wait.event),
            Kind::StreamValue(value) if value.waits => self.streams.wait_for_all(stream),
            _ => {}
        }
        self.apply_quietly(event, kind, call, stream);
        Effect::None
    }

    fn apply_quietly(&mut self, event: &Event, kind: &Kind, call: &Call, stream: StreamId) {
        let templates = &mut self.graphs.templates;
        match kind {
            Kind::HostSync(sync) => match sync.scope() {
                Scope::Stream => self.streams.sync_stream(stream),
                Scope::Event => self.streams.sync_event(sync.event),
                Scope::Context => self.streams.sync_context(event.context),
            },
            Kind::EventDestroy(old) => self.streams.forget_event(old.event),
            Kind::ContextDestroy(old) => self.destroy_context(old.context, call),
            Kind::BackingCreate(new) => self.memory.mappings.create_backing(new.handle, new.imported, call),
            Kind::BackingRelease(old) => self.memory.mappings.release_backing(old.handle),
            Kind::Map(map) => self.memory.mappings.map(map.address, map.bytes, map.handle, call),
            Kind::Unmap(unmap) => self.unmap(unmap, call),
            Kind::CaptureBegin(begin) => self.begin_capture(begin, call, stream),
            Kind::GraphCreate(new) => drop(templates.create(new.graph, call)),
            Kind::GraphClone(new) => {
                if let Some(original) = templates.find(new.original) {
                    let clone = templates.copy(original, call);
                    templates.name(clone, new.graph);
                }
            }
            Kind::GraphDestroy(old) => templates.find(old.graph).into_iter().for_each(|id| templates.destroy(id)),
            Kind::GraphEdges(edges) => {
                for (&from, &to) in edges.from.iter().zip(&edges.to) {
                    templates.set_edge(edges.graph, from, to, !edges.removed);
                }
            }
            Kind::NodeDestroy(old) => templates.replace(old.node, Content::Other),
            Kind::NodeInClone(found) => templates.name_node_in_clone(found.clone, found.original, found.node),
            Kind::ChildGraphHandle(found) => templates.name_child(found.node, found.graph),
            Kind::GraphExecUpdate(update) => self.graphs.update(update.exec, update.graph),
            Kind::NodeEnable(enable) => self.graphs.enable_node(enable.exec, enable.node, enable.enabled),
            Kind::BackwardCall(_) if !self.definitions.is_autograd_thread(call.thread) => self.backward = Some(*call),
            _ => {}
        }
    }

    /// Takes in what the call ends or overwrites, once the observers have seen it.
    #[inline(always)]
    pub(super) fn settle(&mut self, step: &Step) {
        if !matches!(step.effect, Effect::Allocated(_) | Effect::Freed(_)) {
            self.settle_call(step);
        }
    }

    fn settle_call(&mut self, step: &Step) {
        match (&step.effect, &step.event.kind) {
            (Effect::Ran(work, moment), kind) => {
                self.commit(work, moment);
                // A host function can tell the program how far its stream has come, which is how XLA waits.
                if blocks_the_host(work, kind) || matches!(work.action, Action::HostFunction) {
                    self.streams.sync_stream(step.stream);
                }
            }
            (&Effect::Replayed(id, moment), _) => {
                self.graphs.count_replay(id, Launched { call: step.call, moment }, &mut self.places);
            }
            (Effect::GraphDestroyed(_), Some(Kind::GraphExecDestroy(old))) => {
                self.graphs.destroy(old.exec, &mut self.places)
            }
            (_, Some(Kind::CaptureEnd(end))) => {
                self.captures.close(step.event, &step.call, step.stream);
                self.end_capture(end, step);
            }
            (_, Some(Kind::StreamDestroy(_))) if step.event.result == 0 => self.streams.destroy(step.event.stream),
            _ => {}
        }
    }

    fn commit(&mut self, work: &Work, moment: &super::Moment) {
        let (kernel, writes_zeros) = (work.action.kernel_name(), work.action.writes_zeros());
        for access in &work.accesses {
            if access.operand.mode.may_write() {
                access.buffer.note_write(&access.operand, &work.call, moment);
            }
            if access.operand.trusted && access.operand.mode.writes() {
                access.buffer.filled_by.set(Some(kernel));
                access.buffer.zeroed.set(writes_zeros);
            }
            access.buffer.read.update(|read| read | access.operand.mode.may_read());
            if let Some(place) = access.buffer.place.get() {
                self.places.touch(
                    place,
                    Touch { operand: access.operand, call: work.call, moment: *moment },
                    &mut self.graphs,
                );
            }
        }
        self.rng_state.follow(work);
    }

    fn allocate(&mut self, buffer: Rc<Buffer>) -> Rc<Buffer> {
        let capture = buffer.capture;
        let for_graphs = match buffer.source {
            Source::Block(Allocator::Torch) => capture.is_some() || self.definitions.in_graph_trees(&buffer.allocated),
            Source::Driver(MemoryKind::StreamOrdered) => capture.is_some(),
            _ => false,
        };
        let buffer = self.memory.allocate(buffer, for_graphs);
        if buffer.is_pooled() {
            self.places.adopt(&buffer);
        }
        buffer
    }

    fn free(&mut self, address: u64, call: &Call, in_graph: bool) -> Effect {
        let buffer = self.memory.free(address, call);
        if let Some(buffer) = buffer.as_ref().filter(|buffer| !buffer.is_pooled() && !in_graph) {
            self.places.withdraw(buffer.address, buffer.address, buffer.end(), Some(*call), &mut self.graphs);
            if buffer.source != Source::Driver(MemoryKind::StreamOrdered) {
                self.streams.sync_context(buffer.context);
            }
        }
        self.after_free(buffer)
    }

    #[inline]
    fn after_free(&mut self, buffer: Option<Rc<Buffer>>) -> Effect {
        let Some(buffer) = buffer else { return Effect::None };
        buffer.temporary.set(buffer.capture.is_some_and(|capture| self.graphs.capturing.contains_key(&capture)));
        if let Some(place) = buffer.place.get().filter(|_| !buffer.is_pooled()) {
            self.places.disturb(place, &mut self.graphs);
        }
        Effect::Freed(buffer)
    }

    fn unmap(&mut self, unmap: &trace::Unmap, call: &Call) {
        self.memory.mappings.unmap(unmap.address, unmap.bytes, call);
        let base = self.memory.driver_allocation(unmap.address).map_or(unmap.address, |reserved| reserved.address);
        self.places.withdraw(base, unmap.address, unmap.address.saturating_add(unmap.bytes), None, &mut self.graphs);
    }

    fn destroy_context(&mut self, context: u32, call: &Call) {
        let survives = |buffer: &Buffer| {
            matches!(buffer.source, Source::Driver(MemoryKind::Reservation | MemoryKind::StreamOrdered))
        };
        let owned = self.memory.driver_allocations().filter(|buffer| buffer.context == context && !survives(buffer));
        for address in owned.map(|buffer| buffer.address).collect::<Vec<_>>() {
            self.free(address, call, false);
        }
    }
}

/// A copy to pageable memory returns only when it is done, and so does a synchronous one with a host side.
fn blocks_the_host(work: &Work, kind: &Option<Kind>) -> bool {
    let (Action::Copy { pageable, to_host }, Some(Kind::Copy(copy))) = (&work.action, kind) else { return false };
    let has_host_side = pageable.is_some() || work.accesses.iter().any(|access| access.buffer.is_host());
    (copy.blocking && has_host_side) || (*to_host && pageable.is_some())
}
