//! How the events that build and launch graphs change the model.

use graphwatch_protos::trace::{self, Event, event::Kind, node::Placement};

use super::Content;
use crate::model::{Call, CaptureId, Effect, Process, Step, StreamId};

impl Process {
    /// What a call that is not work puts into a graph. An ordinary event in a capture only joins streams.
    pub(in crate::model) fn node_content(&mut self, kind: &Kind, explicit: bool, call: &Call) -> Option<Content> {
        let templates = &mut self.graphs.templates;
        Some(match kind {
            Kind::EventRecord(record) if explicit || record.external => Content::EventRecord(record.event),
            Kind::EventWait(wait) if explicit || wait.external => Content::EventWait(wait.event),
            Kind::StreamValue(value) if value.waits => Content::OpaqueWait,
            Kind::ChildGraph(child) => {
                let body = templates.find(child.graph).map(|original| templates.copy(original, call));
                Content::Nested { bodies: body.into_iter().collect(), conditional: false }
            }
            Kind::Conditional(node) => Content::Nested {
                bodies: node.bodies.iter().map(|&body| templates.create(body, call)).collect(),
                conditional: true,
            },
            Kind::Alloc(_) | Kind::Free(_) | Kind::StreamValue(_) => Content::Other,
            _ => return explicit.then_some(Content::Other),
        })
    }

    pub(in crate::model) fn place_node(&mut self, event: &Event, capture: Option<CaptureId>, content: Content) {
        let captured = trace::Node::default();
        let node = event.node.as_deref().unwrap_or(&captured);
        let graphs = &mut self.graphs;
        let template = match node.placement() {
            Placement::Captured => capture.and_then(|capture| graphs.capturing.get(&capture).copied()),
            Placement::Added => graphs.templates.find(node.graph),
            Placement::Changed => return graphs.templates.replace(node.handle, content),
            Placement::ChangedInExec => return graphs.set_node(node.exec, node.handle, content),
        };
        if let Some(template) = template {
            graphs.templates.add(template, node.handle, content, &node.dependencies);
        }
    }

    pub(in crate::model) fn begin_capture(&mut self, begin: &trace::CaptureBegin, call: &Call, stream: StreamId) {
        let Some(capture) = self.captures.of_stream(stream) else { return };
        let templates = &mut self.graphs.templates;
        let existing = templates.find(begin.graph).filter(|_| begin.into_existing);
        let id = existing.unwrap_or_else(|| templates.create(begin.graph, call));
        if let Some(template) = templates.get_mut(id) {
            (template.created, template.capture) = (*call, Some(capture));
        }
        self.graphs.capturing.insert(capture, id);
        self.rng_state.claim(call);
    }

    pub(in crate::model) fn end_capture(&mut self, end: &trace::CaptureEnd, step: &Step) {
        let open = self.captures.open();
        let ended = self.graphs.capturing.extract_if(|id, _| open.iter().all(|capture| capture.id != *id));
        for (_, id) in ended {
            let templates = &mut self.graphs.templates;
            if step.event.result != 0 {
                templates.destroy(id);
            } else if let Some(template) = templates.get_mut(id) {
                template.capture_ended = Some(step.call);
                templates.name(id, end.graph);
            }
        }
    }

    pub(in crate::model) fn instantiate(&mut self, new: &trace::GraphInstantiate, call: &Call) -> Effect {
        let id = self.graphs.instantiate(new.exec, new.graph, call, &mut self.places);
        for work in self.graphs.get(id).iter().flat_map(|graph| &graph.nodes).filter_map(|node| node.work()) {
            self.tally.nodes += 1;
            self.tally.trusted_nodes += u64::from(work.is_understood());
        }
        Effect::Instantiated(id)
    }

    pub(in crate::model) fn replay(&mut self, exec: u64, call: &Call, stream: StreamId) -> Effect {
        let Some(id) = self.graphs.find(exec) else { return Effect::None };
        self.rng_state.claim(call);
        self.graphs.refresh(id, &mut self.places);
        let Some(graph) = self.graphs.get_mut(id) else { return Effect::None };
        // Where its event nodes stand is not followed: the whole graph counts as after every wait and before every record.
        self.streams.wait_for(stream, &graph.clock);
        for node in &graph.footprint.ordering {
            match node {
                Content::EventWait(event) => self.streams.wait_event(stream, *event),
                Content::OpaqueWait => self.streams.wait_for_all(stream),
                _ => {}
            }
        }
        let moment = self.streams.advance(stream);
        for node in &graph.footprint.ordering {
            if let Content::EventRecord(event) = node {
                self.streams.record_event(stream, *event);
            }
        }
        graph.clock = self.streams.clock(stream);
        Effect::Replayed(id, moment)
    }
}
