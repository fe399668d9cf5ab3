//! `graphwatch why`: every life of one address.

use std::collections::BTreeMap;
use std::rc::Rc;

use graphwatch_protos::trace::event::Kind;
use rustc_hash::FxHashMap;

use super::{Lines, push_line};
use crate::model::{Buffer, Call, Effect, Graph, GraphId, Mode, Step, Topics, Work};
use crate::process::Process;
use crate::replay::Observer;
use crate::stacks::StackReader;
use crate::words;

/// An allocator hands one address out again and again. The latest lives are kept, and those that a graph used.
const MOST_LIVES: usize = 5;
const MOST_DEEDS: usize = 64;

/// Everything of one kind that one call site did to the buffer.
struct Deed {
    what: String,
    first: Call,
    count: u64,
}

struct Life {
    buffer: Rc<Buffer>,
    deeds: Vec<Deed>,
    unlisted: u64,
    in_a_graph: bool,
}

impl Life {
    fn note(&mut self, what: String, call: &Call) {
        let listed = self.deeds.len();
        match self.deeds.iter_mut().find(|deed| deed.first.stack == call.stack && deed.what == what) {
            Some(deed) => deed.count += 1,
            None if listed < MOST_DEEDS || what == "freed" => self.deeds.push(Deed { what, first: *call, count: 1 }),
            None => self.unlisted += 1,
        }
    }
}

#[derive(Default)]
struct Lives {
    lives: Vec<Life>,
    forgotten: u64,
    /// What each graph, as of a revision, does to which of the buffers.
    graph_uses: FxHashMap<GraphId, (u32, Vec<(u64, Mode)>)>,
}

pub struct BufferHistory {
    address: u64,
    processes: BTreeMap<usize, Lives>,
}

impl BufferHistory {
    pub fn new(address: u64) -> Self {
        Self { address, processes: BTreeMap::new() }
    }

    /// `None` if nothing was ever allocated at the address.
    pub fn describe(&self, processes: &[Process], reader: &mut StackReader) -> Option<String> {
        let mut output = String::new();
        for (&index, Lives { lives, forgotten, .. }) in &self.processes {
            let process = &processes[index];
            let mut lines = Lines::new(process, reader);
            for life in lives {
                let Buffer { address, .. } = *life.buffer;
                let pool = if life.buffer.is_pooled() { ", in a graph's private pool" } else { "" };
                push_line(
                    &mut output,
                    format!("{} at {address:#x}{pool}, pid {}", life.buffer.describe(), process.info.pid),
                );
                for Deed { what, first, count } in &life.deeds {
                    let when = words::duration(first.time.saturating_sub(process.tally.first_time));
                    let what = if *count > 1 { format!("{what} ({count} times)") } else { what.clone() };
                    let (place, source) = lines.of(first);
                    push_line(&mut output, format!("  {when:>9}  {what:<48} {place}  {source}"));
                }
                if life.unlisted > 0 {
                    push_line(
                        &mut output,
                        format!("  and {} from other lines", words::counted(life.unlisted, "more use")),
                    );
                }
                output.push('\n');
            }
            if *forgotten > 0 {
                push_line(
                    &mut output,
                    format!("not shown: {} of this address", words::counted(*forgotten, "earlier owner")),
                );
            }
        }
        (!output.is_empty()).then_some(output)
    }
}

impl Observer for BufferHistory {
    fn observe(&mut self, index: usize, process: &Process, step: &Step, _: Topics) {
        if let Effect::Allocated(buffer) = &step.effect
            && buffer.contains(self.address)
        {
            return self.processes.entry(index).or_default().begin(buffer);
        }
        let Some(lives) = self.processes.get_mut(&index) else { return };
        let covers = |address: u64, bytes: u64| (address..address.saturating_add(bytes)).contains(&self.address);
        match (&step.effect, &step.event.kind) {
            (Effect::Freed(buffer), _) => lives.note(buffer.id(), "freed".into(), &step.call),
            (Effect::Ran(work, _), _) => lives.note_work(process, work, ""),
            (Effect::Captured(work, _), _) => lives.note_work(process, work, "captured: "),
            (Effect::Replayed(id, _), _) => {
                process.graphs.get(*id).into_iter().for_each(|graph| lives.note_replay(graph, &step.call))
            }
            (Effect::GraphDestroyed(id), _) => drop(lives.graph_uses.remove(id)),
            (_, Some(Kind::Map(map))) if covers(map.address, map.bytes) => lives.note_all("mapped", &step.call),
            (_, Some(Kind::Unmap(unmap))) if covers(unmap.address, unmap.bytes) => {
                lives.note_all("unmapped", &step.call)
            }
            _ => {}
        }
    }
}

impl Lives {
    fn begin(&mut self, buffer: &Rc<Buffer>) {
        let is_dull = |life: &Life| !life.in_a_graph && life.buffer.freed().is_some();
        let dull = self.lives.iter().position(is_dull).filter(|_| self.lives.len() >= MOST_LIVES);
        if let Some(oldest) = dull.or((self.lives.len() >= 8 * MOST_LIVES).then_some(0)) {
            self.lives.remove(oldest);
            self.forgotten += 1;
        }
        let allocated = Deed { what: "allocated".into(), first: buffer.allocated, count: 1 };
        self.lives.push(Life { buffer: buffer.clone(), deeds: vec![allocated], unlisted: 0, in_a_graph: false });
    }

    fn life(&mut self, buffer: u64) -> Option<&mut Life> {
        self.lives.iter_mut().find(|life| life.buffer.id() == buffer)
    }

    fn note(&mut self, buffer: u64, what: String, call: &Call) {
        if let Some(life) = self.life(buffer) {
            life.note(what, call);
        }
    }

    fn note_all(&mut self, what: &str, call: &Call) {
        self.lives
            .iter_mut()
            .filter(|life| life.buffer.freed().is_none())
            .for_each(|life| life.note(what.into(), call));
    }

    fn note_work(&mut self, process: &Process, work: &Work, prefix: &str) {
        for access in &work.accesses {
            if let Some(life) = self.life(access.buffer.id()) {
                let doubt = if access.operand.trusted { "" } else { " (doubtful)" };
                let name = work.action.name(&process.definitions);
                life.in_a_graph |= !prefix.is_empty();
                life.note(format!("{prefix}{name} {} it{doubt}", access.operand.mode.verb()), &work.call);
            }
        }
    }

    fn note_replay(&mut self, graph: &Graph, call: &Call) {
        if self.graph_uses.get(&graph.id).is_none_or(|(revision, _)| *revision != graph.revision) {
            let accesses = graph.nodes.iter().filter_map(|node| node.work()).flat_map(|work| work.trusted());
            let mut uses = Vec::new();
            for each in accesses.map(|access| (access.buffer.id(), access.operand.mode)) {
                if self.life(each.0).is_some() && !uses.contains(&each) {
                    uses.push(each);
                }
            }
            self.graph_uses.insert(graph.id, (graph.revision, uses));
        }
        for (buffer, mode) in self.graph_uses[&graph.id].1.clone() {
            if let Some(life) = self.life(buffer) {
                let after = if life.buffer.freed().is_some() { ", after its free" } else { "" };
                life.in_a_graph = true;
                life.note(format!("a replay of {} {} it{after}", graph.id, mode.verb()), call);
            }
        }
    }
}
