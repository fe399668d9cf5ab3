mod evidence;

use graphwatch_protos::trace::{CaptureMode, event::Kind};
use rustc_hash::{FxHashMap, FxHashSet};

use self::evidence::{Evidence, Open, Stray, Tie, Use};
use super::origins::Origins;
use super::{Findings, Rule, RuleInfo};
use crate::finding::{Finding, Severity};
use crate::model::{
    Action, Call, CaptureId, Effect, Graph, Line, Process, StackId, Step, StreamId, StreamKind, Topics, Work,
};
use crate::words;

pub const INFO: RuleInfo = RuleInfo {
    name: "capture-missed-work",
    summary: "work meant for a graph ran once, eagerly, and is not in it",
    page: r#"A capture records only its own stream and those forked from it. A kernel, copy or memset that goes to any other
stream runs at once, with no error, and no replay repeats it. The usual cause is an extension or a second library that
launches on the default stream. This rule reports such work when it reads what the captured work writes, or writes what
the captured work uses; and it reports the launch of a graph that captured nothing.

## Bad

```cpp
my_kernel<<<grid, block>>>(x.data_ptr<float>(), y.data_ptr<float>());
```

## Good

```cpp
my_kernel<<<grid, block, 0, at::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>(), y.data_ptr<float>());
```

## Limits

- Filling a constant during the capture can be right. It is excused when the memory came from the driver during that
  capture, or when the thread has switched to relaxed mode, as libraries do for their set-up. A constant that is filled on a
  side stream, and that the graph only reads, gives a note; so does a kernel there that may only be reading.
- Another thread's work counts only when it touches a tensor that was allocated for the capture.
- Doubtful pointers inside a kernel's structs are not evidence.
- In a run that replays no graph, the finding is a note.
"#,
    thresholds: &[],
    topics: Topics::DURING_CAPTURE.and(Topics::REPLAYS),
    start: |_| Box::<MissedWork>::default(),
};

const MOST_STRAYS: usize = 256;
const MOST_EMPTY_CAPTURES: usize = 1000;

#[derive(Default)]
struct MissedWork {
    open: FxHashMap<CaptureId, Open>,
    /// Captures that ended with no node and no finding, each with the first work that ran instead.
    empty: FxHashMap<CaptureId, Option<Stray>>,
    /// Where graphs with nodes were captured. Code that cuts a model into pieces makes some empty ones too.
    productive_sites: FxHashSet<StackId>,
    findings: Findings<Option<Line>>,
    empty_launches: Vec<(StackId, Finding)>,
}

impl Rule for MissedWork {
    fn observe(&mut self, process: &Process, step: &Step) {
        match (&step.effect, &step.event.kind) {
            (Effect::Captured(work, capture), _) => self.open.entry(*capture).or_default().add_node(work),
            (Effect::Ran(work, _), _) => self.follow_stray(process, work, step.stream),
            (Effect::Replayed(id, _), _) if !self.empty.is_empty() => {
                process.graphs.get(*id).into_iter().for_each(|graph| self.follow_replay(process, graph, &step.call));
            }
            (_, Some(Kind::CaptureEnd(_))) => self.judge(process, step),
            _ => {}
        }
    }

    fn finish(self: Box<Self>, process: &Process) -> Vec<Finding> {
        let mut findings = self.findings.into_vec();
        if process.tally.replays == 0 {
            // Nothing has been computed wrongly yet.
            findings.iter_mut().for_each(|finding| finding.severity = Severity::Note);
        }
        let unexcused = self.empty_launches.into_iter().filter(|(site, _)| !self.productive_sites.contains(site));
        findings.into_iter().chain(unexcused.map(|(_, finding)| finding)).collect()
    }
}

impl MissedWork {
    fn follow_stray(&mut self, process: &Process, work: &Work, stream: StreamId) {
        if process.captures.thread_mode(work.call.thread) == CaptureMode::Relaxed {
            return;
        }
        let own = process.capture_of_caller(&work.call);
        for capture in process.captures.open() {
            let is_own = own == Some(capture.id);
            let strays = &mut self.open.entry(capture.id).or_default().strays;
            let is_related = is_own || work.trusted().any(|access| access.buffer.capture == Some(capture.id));
            if is_related && strays.len() < MOST_STRAYS {
                strays.push(Stray { work: work.clone(), stream, is_own });
            }
        }
    }

    fn judge(&mut self, process: &Process, end: &Step) {
        let Some(capture) = process.captures.ended_by(end.stream) else { return };
        let open = self.open.remove(&capture.id).unwrap_or_default();
        self.open.retain(|&id, _| process.captures.get(id).is_some());
        if end.event.result != 0 || !process.tally.intact_since(&capture.began) {
            return;
        }
        let evidence: Vec<_> = open.strays.iter().filter_map(|stray| open.evidence(stray, &capture.began)).collect();
        let is_strong = |evidence: &&Evidence| evidence.tie > Tie::MayBeDeliberate;
        if let Some(first) = evidence.iter().find(is_strong).or(evidence.first()) {
            let line = process.definitions.user_line(first.stray.work.call.stack);
            self.findings.report(line, || describe(process, first, &evidence, &capture.began));
        } else if !open.has_nodes && self.empty.len() < MOST_EMPTY_CAPTURES {
            self.empty.insert(capture.id, open.strays.first().cloned());
        }
        if open.has_nodes {
            self.productive_sites.insert(capture.began.stack.site());
        }
    }

    fn follow_replay(&mut self, process: &Process, graph: &Graph, replay: &Call) {
        let Some(stray) = graph.capture.and_then(|capture| self.empty.remove(&capture)) else { return };
        let by_a_framework = process.definitions.in_graph_trees(&graph.created)
            || Origins::of(process, &graph.created).has_function("make_graphed_callables");
        if !graph.nodes.is_empty() || (by_a_framework && stray.is_none()) {
            return;
        }
        let site = graph.created.stack.site();
        let finding = || describe_empty(process, graph, stray.as_ref(), replay);
        match (&stray, self.empty_launches.iter_mut().find(|(known, _)| *known == site)) {
            (Some(stray), _) => self.findings.report(process.definitions.user_line(stray.work.call.stack), finding),
            (None, Some((_, known))) => known.count += 1,
            (None, None) => self.empty_launches.push((site, finding())),
        }
    }
}

fn describe(process: &Process, first: &Evidence, all: &[Evidence], began: &Call) -> Finding {
    let Evidence { tie, stray, access, partner } = *first;
    let (name, buffer) = (stray.work.action.name(&process.definitions), access.buffer.describe());
    let (severity, relation) = match tie {
        Tie::ReadsTheGraph => (Severity::Error, format!("it reads a {buffer} that only a replay will fill")),
        Tie::FeedsTheGraph => (Severity::Warning, format!("the graph uses the same {buffer}")),
        Tie::WritesAnOutput => (Severity::Warning, format!("it writes a {buffer} that was allocated for the graph")),
        Tie::MayBeDeliberate => (Severity::Note, format!("the graph uses the same {buffer}")),
    };
    let message = format!("{name} ran once during a capture and is not in the graph: {relation}");
    let mut finding = Finding::new(severity, message, help(stray)).address(access.operand.address);
    finding = finding.at(process, &stray.work.call, label(stray));
    if let Some(Use { operand, call, action }) = partner {
        let label = format!("captured: {} {} that memory", action.name(&process.definitions), operand.mode.verb());
        finding = finding.at(process, call, label);
    }
    let mut lines = vec![process.definitions.user_line(stray.work.call.stack)];
    for other in all.iter().map(|evidence| &evidence.stray.work) {
        let line = process.definitions.user_line(other.call.stack);
        if !lines.contains(&line) && lines.len() < 3 {
            lines.push(line);
            finding =
                finding.at(process, &other.call, format!("also left out: {}", other.action.name(&process.definitions)));
        }
    }
    if all.len() > 1 {
        finding = finding.note(format!("{} in all were left out", words::counted(all.len() as u64, "operation")));
    }
    finding.at(process, began, "the capture began here")
}

fn describe_empty(process: &Process, graph: &Graph, stray: Option<&Stray>, replay: &Call) -> Finding {
    let message = format!("{} is empty, so replaying it does nothing", graph.id);
    let finding = match stray {
        Some(stray) => {
            let message =
                format!("{message}: {} ran outside the capture", stray.work.action.name(&process.definitions));
            Finding::new(Severity::Warning, message, help(stray)).at(process, &stray.work.call, label(stray))
        }
        None => Finding::new(
            Severity::Warning,
            message,
            "check that the captured code does GPU work, on this thread and device: its tensors may be on the CPU, or \
             its result may come from a cache",
        ),
    };
    finding.at(process, &graph.created, "this capture recorded nothing").at(process, replay, "replayed here")
}

fn label(stray: &Stray) -> String {
    match stray.stream.kind {
        StreamKind::Legacy | StreamKind::PerThread => "runs on the default stream, which is not being captured".into(),
        _ => format!("runs on stream {}, which is not being captured", stray.stream.number),
    }
}

fn help(stray: &Stray) -> &'static str {
    match (stray.stream.kind, &stray.work.action) {
        _ if !stray.is_own => {
            "each thread has its own current stream: do this work on the capturing thread, or make the capturing \
             stream current in this one"
        }
        (StreamKind::Legacy | StreamKind::PerThread, Action::Copy { .. } | Action::Fill { .. }) => {
            "use the Async form of the call on the capturing stream; if it is meant to happen once, move it before \
             the capture"
        }
        _ if stray.work.call.stack.is_native() => {
            "give it the capturing stream, as in kernel<<<grid, block, 0, stream>>> or cublasSetStream, or fork its \
             stream inside the capture with cudaEventRecord and cudaStreamWaitEvent, and join it afterwards"
        }
        (StreamKind::Legacy | StreamKind::PerThread, _) => {
            "launch it on the stream that is current at the time of the call: torch.cuda.current_stream(), or \
             at::cuda::getCurrentCUDAStream() in an extension. CuPy and others keep a current stream of their own, \
             which must be set to the capturing one"
        }
        _ => {
            "run it on the capturing stream, or fork its stream inside the capture with \
             side.wait_stream(torch.cuda.current_stream()) and join it afterwards"
        }
    }
}
