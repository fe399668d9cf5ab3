//! `crash`: a process died of a fault signal.

mod cause;
mod context;
mod deaths;
mod history;
mod reproduce;

use graphwatch_protos::trace::{Crash, NativeFrame, PythonFrame};

use super::{Deferred, Findings, Rule, RuleInfo, deferred_findings};
use crate::ended_process::{EndedProcess, site_of};
use crate::finding::{Finding, Severity, Site};
use crate::knowledge::frames::is_plumbing;
use crate::model::{Frame, NativeAddress, Step, Topics};
use crate::process::Process;
use crate::symbols::{demangle, hex};
use crate::words::signal_name;
use cause::Cause;
use context::Context;
use deaths::Death;
use history::History;

pub const INFO: RuleInfo = RuleInfo {
    name: "crash",
    summary: "a process dies of a fault signal, a child compiler included",
    page: PAGE,
    thresholds: &[],
    topics: Topics::DRIVER_MEMORY.and(Topics::FAILURES).and(Topics::RARE),
    start: |_| Box::<Crashes>::default(),
};

const PAGE: &str = r#"A segfault leaves only "Segmentation fault". One in a child compiler leaves "return code -11", and deletes the input
that caused it.

## Bad

```python
address = torch.ones(4, device="cuda").data_ptr()
first = ctypes.c_float.from_address(address).value  # the CPU reads GPU memory
```

## Good

```python
first = torch.ones(4, device="cuda")[0].item()
```

## When it fires

It fires for SIGSEGV, SIGBUS, SIGILL, SIGFPE and SIGABRT in any process of the job, whether or not it used CUDA.

The finding leads with the faulting library, offset and build id, and with what the address was: null, a stack guard,
GPU memory, or a range that was freed, unmapped or unloaded, with the line that did so. Then come the native and
Python stacks, the line that started a child, the driver calls in flight, open captures, versions, and each thread's
last calls. Recent compiles and allocator churn are shown as context, since the trace cannot prove that they caused
the crash. After a sticky GPU error they are left out, and an abort points to the call that first returned the error.

For a compiler, the input is copied to a folder beside the trace, and the finding has a command that runs it again.

## Limits

- A fault that the program handles is no crash, even when its handler then calls `exit`. Nor is SIGTERM or SIGKILL.
- There is no stack for a static or setuid program, one that lost `LD_PRELOAD`, a fault while its signal is blocked or
  ignored, or a handler that gives up on a very small alternate stack, as Rust's does after a stack overflow. The
  parent still reports the death if it has the library.
- Only files that the command names are kept, not what they include. The environment is not recorded, so the reproduce
  command runs in yours.
- A pointer that strays into other mapped memory does not fault, and the crash may come much later.
"#;

/// Where `memcpy` and `abort` run, and an uncaught exception ends up.
const RUNTIMES: [&str; 5] = ["libc.so", "libc-", "libpthread", "libstdc++", "libgcc_s"];

#[derive(Default)]
struct Crashes {
    history: History,
    surveyed: Vec<Finding>,
}

impl Rule for Crashes {
    fn observe(&mut self, process: &Process, step: &Step) {
        self.history.observe(process, step);
    }

    fn defer(&self, process: &Process) -> Option<Deferred> {
        let crash = process.endings.crash.as_ref();
        let cause = crash.map(|(_, crash)| cause::of(crash, process, &self.history));
        let call = cause.as_ref().and_then(|cause| cause.call);
        let cause_site = call.map(|(call, label)| site_of(process, &call, label));
        let evidence = Evidence { cause, cause_site, context: Context::of(process, &self.history) };
        Some(Box::new(move |process, all| report_deaths(process, all, &evidence)))
    }

    fn survey(&mut self, process: &Process, all: &[Process]) {
        self.surveyed = deferred_findings(self, process, all);
    }

    fn finish(self: Box<Self>, _: &Process) -> Vec<Finding> {
        self.surveyed
    }
}

/// What the model says of a process's own death, if it died.
struct Evidence {
    cause: Option<Cause>,
    cause_site: Option<Site>,
    context: Context,
}

fn report_deaths(process: &EndedProcess, all: &[EndedProcess], evidence: &Evidence) -> Vec<Finding> {
    let deaths = deaths::reported_by(process, all);
    let mut findings = Findings::default();
    for death in &deaths {
        let start = death.start.as_ref().map(|start| python_frames(&start.python_stack));
        let cause = (death.own, death.signal, death.invocation.command.first(), start);
        findings.report(cause, || describe(death, process, evidence));
    }
    findings.into_vec()
}

fn describe(death: &Death, process: &EndedProcess, evidence: &Evidence) -> Finding {
    let program = death.invocation.command.first().map_or("a child process", |program| file_name(program));
    let pid = if death.pid == 0 { String::new() } else { format!(" (pid {})", death.pid) };
    let died = format!("{program}{pid} died of {}", signal_name(death.signal));
    let mut finding = match death.crash.as_ref().zip(evidence.cause.as_ref()) {
        Some((crash, cause)) => from_own_account(died, crash, death.time, process, cause, &evidence.cause_site),
        None => Finding::new(Severity::Error, died, "run it under a debugger, or look at its core dump").note(
            "only its parent saw this, so there is no stack: it ran without the library, or left our handler no way to run",
        ),
    };
    if let Some(start) = &death.start {
        let knows_its_own_line = death.crash.as_ref().is_some_and(|crash| !crash.python_stack.is_empty());
        if !knows_its_own_line || start.python_stack.iter().any(|frame| !is_plumbing(&frame.file)) {
            let launcher =
                start.invocation.as_ref().and_then(|it| it.command.first()).map(|program| file_name(program));
            let through =
                launcher.filter(|&launcher| launcher != program).map(|launcher| format!(", through {launcher}"));
            let label = format!("started here{}", through.unwrap_or_default());
            finding.sites.push(site(label, python_frames(&start.python_stack), 0, start.start_time));
        }
    }
    finding.notes.extend(reproduce::notes(&death.invocation));
    if reproduce::is_possible(&death.invocation) {
        finding.help = format!(
            "{program} should not crash on any input: send its makers the files of the reproduce command; \
             until it is fixed, try another version, or change the code or options that it is given"
        );
    }
    let thread = death.crash.as_ref().map_or(0, |crash| crash.thread);
    if death.own { evidence.context.add_to(finding, process, death.time, thread) } else { finding }
}

fn from_own_account(
    died: String,
    crash: &Crash,
    time: u64,
    process: &EndedProcess,
    cause: &Cause,
    cause_site: &Option<Site>,
) -> Finding {
    let place = faulting_place(crash).unwrap_or_default();
    let mut finding = Finding::new(Severity::Error, format!("{died}{place}: {}", cause.what), cause.help);
    let native = site("crashed here".to_owned(), native_frames(crash), crash.thread, time);
    let python = site("Python was here".to_owned(), python_frames(&crash.python_stack), crash.thread, time);
    let unloaded = crash
        .unloaded
        .iter()
        .map(|library| site("unloaded here".to_owned(), python_frames(&library.python_stack), 0, time));
    finding.sites.extend([native, python].into_iter().chain(unloaded).filter(|site| !site.stack.is_empty()));
    if let Some(site) = cause_site {
        finding.sites.push(site.clone());
        finding.addresses.extend(crash.address);
    }
    if crash.thread != process.info.pid {
        finding = finding.note(format!("on thread {} ({})", crash.thread, crash.thread_name));
    }
    if ![0, crash.signal].contains(&crash.handled_signal) {
        let (first, last) = (signal_name(crash.handled_signal), signal_name(crash.signal));
        finding = finding.note(format!("the fault was a {first}; the program's handler for it raised {last}"));
    }
    finding
}

/// The C library is seldom at fault, so its caller is named too; or alone, when the library only sent the signal.
fn faulting_place(crash: &Crash) -> Option<String> {
    let in_runtime = |frame: &&NativeFrame| RUNTIMES.iter().any(|name| file_name(&frame.library).starts_with(name));
    let mut frames = crash.native_stack.iter().filter(|frame| !frame.library.is_empty()).peekable();
    let runtime = frames.next_if(in_runtime).filter(|_| crash.code > 0);
    match (runtime, frames.find(|frame| !in_runtime(frame))) {
        (Some(runtime), Some(caller)) => Some(format!(
            "{}, called from {}+{:#x}",
            describe_frame(runtime),
            file_name(&caller.library),
            caller.offset
        )),
        (runtime, caller) => runtime.or(caller).map(describe_frame),
    }
}

/// " in libfoo.so+0x1a2b (bar, build id 12ab)".
fn describe_frame(frame: &NativeFrame) -> String {
    let function = demangle(&frame.function);
    let function = function.split('(').next().filter(|name| !name.is_empty()).map(|name| format!("{name}, "));
    let build =
        if frame.build_id.is_empty() { "no build id".to_owned() } else { format!("build id {}", hex(&frame.build_id)) };
    format!(" in {}+{:#x} ({}{build})", file_name(&frame.library), frame.offset, function.unwrap_or_default())
}

fn site(label: String, stack: Vec<Frame>, thread: u32, time: u64) -> Site {
    Site { label, stack, thread, time }
}

/// From where the interpreter runs Python code outwards, the Python stack says it better.
fn native_frames(crash: &Crash) -> Vec<Frame> {
    let runs_python =
        |frame: &NativeFrame| !crash.python_stack.is_empty() && frame.function.starts_with("_PyEval_Eval");
    let frames = crash.native_stack.split_inclusive(runs_python).next().unwrap_or_default();
    let convert = |NativeFrame { library, build_id, offset, function }| Frame {
        function,
        native: Some(NativeAddress { library, build_id, offset }),
        ..Frame::default()
    };
    frames.iter().cloned().map(convert).collect()
}

fn python_frames(stack: &[PythonFrame]) -> Vec<Frame> {
    stack.iter().map(Frame::of_python).collect()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
