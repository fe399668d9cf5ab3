//! What `gpu-fault` and `gpu-hang` share: finding the launch that a GPU core dump is about, and telling of it.

pub mod address;
mod grid_ids;
pub mod inputs;
mod launches;

use graphwatch_protos::trace::{DumpedLaunch, GpuDump, ProcessInfo};

use launches::Clue;
pub use launches::{Identified, Launches, Suspect};

use crate::escape::shell_command;
use crate::finding::{Finding, Site};
use crate::knowledge::frames::is_plumbing;
use crate::knowledge::kernels::short_name;
use crate::model::{Call, Frame};
use crate::process::Process;
use crate::symbols::demangle;

const MOST_NAMED: usize = 6;

/// How to record this program again, with `options` for `run`.
pub fn command_with(info: &ProcessInfo, options: &[&str]) -> String {
    let command = &info.command;
    let is_worker = info.rank.is_some() || command.iter().any(|word| word == "--multiprocessing-fork");
    let run = shell_command(["graphwatch", "run"].iter().chain(options).chain(&["--"]));
    match is_worker || command.is_empty() {
        true => format!("run the job again with `{run}` before its command"),
        false => format!("run `{run} {}`", shell_command(command)),
    }
}

/// "at serve.py:12", or for native code, which is symbolized later, "by cuMemcpyHtoDAsync".
pub fn place_of(process: &Process, call: &Call) -> String {
    user_place(&process.definitions.frames(call))
        .map_or_else(|| format!("by {}", process.definitions.api(call)), |place| format!("at {place}"))
}

/// "serve.py:12", for the innermost Python line that is the user's.
pub fn user_place(stack: &[Frame]) -> Option<String> {
    stack.iter().find(|frame| frame.native.is_none() && !is_plumbing(&frame.file)).map(short_place)
}

pub fn short_place(frame: &Frame) -> String {
    format!("{}:{}", frame.file.rsplit('/').next().unwrap_or_default(), frame.line)
}

/// "node 100 of graph 1 (add_rows)", or "add_rows" outside a graph.
pub fn name(launch: &DumpedLaunch, found: Option<&Identified>) -> String {
    let kernel = if launch.kernel.is_empty() { "a kernel" } else { short_name(&launch.kernel) };
    match found.and_then(|found| Some((found.likeliest.node.as_ref()?, found.is_certain()))) {
        Some((node, true)) => format!("node {} of {} ({kernel})", node.position + 1, node.graph),
        Some((node, false)) if found.is_some_and(|found| found.clue == Clue::None) => {
            format!("a node of {} ({kernel})", node.graph)
        }
        Some((node, false)) => format!("probably node {} of {} ({kernel})", node.position + 1, node.graph),
        None => kernel.into(),
    }
}

/// Adds the line that made the launch, and the kernel's own line, labelled with what it `did` there.
pub fn locate(
    mut finding: Finding,
    process: &Process,
    (launch, found): (&DumpedLaunch, Option<&Identified>),
    dumped: &Call,
    did: &str,
) -> Finding {
    if let Some(found) = found {
        let Suspect { work, node, .. } = &found.likeliest;
        let label = match node {
            Some(node) => format!("node {} of {} was made here", node.position + 1, node.nodes.len()),
            None => "it was launched here".into(),
        };
        let doubt = if found.is_certain() { "" } else { "the likeliest: " };
        finding = note_doubts(finding.at(process, &work.call, format!("{doubt}{label}")), process, found);
    } else {
        finding = finding.note("no recorded launch is of this kernel: the GPU may have launched it, or the driver");
    }
    let who = match (&launch.block_index[..], &launch.thread_index[..]) {
        ([], _) | (_, []) => "it".into(),
        (block, thread) => format!("block {block:?}, thread {thread:?}"),
    };
    if launch.source.is_empty() {
        let offset = launch.code_offset.map_or_else(String::new, |offset| format!(" at offset {offset:#x}"));
        return finding.note(format!("{who} {did}{offset}; for a source line, compile the kernel with -lineinfo"));
    }
    let stack = launch.source.iter().map(Frame::of_python).map(|it| Frame { function: demangle(&it.function), ..it });
    let label = format!("in the kernel, {who} {did} here");
    finding.sites.push(Site { label, stack: stack.collect(), thread: dumped.thread, time: dumped.time });
    finding
}

fn note_doubts(mut finding: Finding, process: &Process, found: &Identified) -> Finding {
    if !found.others.is_empty() {
        let describe = |other: &Suspect| {
            let place = user_place(&process.definitions.frames(&other.work.call));
            let place = place.map_or_else(String::new, |place| format!(" at {place}"));
            match &other.node {
                Some(node) => format!("node {} of {}{place}", node.position + 1, node.graph),
                None => format!("another launch{place}"),
            }
        };
        let mut others: Vec<_> = found.others.iter().map(describe).collect();
        others.dedup();
        finding = finding.note(format!("it could also be {}", first_few(others)));
    }
    match found.clue {
        Clue::Arguments if found.others.is_empty() => finding,
        Clue::Arguments => finding.note("those all have the same arguments, and the first to run is taken"),
        Clue::Estimate => {
            finding.note("the driver's number for the grid points to this one, by a count that can be off")
        }
        Clue::Order => {
            finding.note("the warp had exited, so the kernel's last launch before what was running is taken")
        }
        Clue::None => finding.note("the dump gives only the kernel, and not which of its launches this was"),
    }
}

/// "a, b, c, and 4 more".
pub fn first_few(mut names: Vec<String>) -> String {
    if names.len() > MOST_NAMED {
        let more = names.split_off(MOST_NAMED).len();
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}

/// Adds the replay that a node ran in.
pub fn at_replay(finding: Finding, process: &Process, found: Option<&Identified>) -> Finding {
    let Some(node) = found.and_then(|found| found.likeliest.node.as_ref()) else { return finding };
    let label = match (node.replays.start(), node.replays.end()) {
        (first, last) if first == last => format!("in replay {last}, launched here"),
        (first, last) => format!("in one of replays {first} to {last}; the last was launched here"),
    };
    finding.at(process, &node.replay, label)
}

/// What there is to say of the dump's file.
pub fn note_file(finding: Finding, dump: &GpuDump) -> Finding {
    match (dump.problem.as_str(), dump.path.as_str()) {
        ("", "") => finding,
        ("", path) => finding.note(format!("the GPU core dump is {path}")),
        (problem, "") => finding.note(format!("the GPU core dump {problem}, so it names no kernel")),
        (problem, path) => finding.note(format!("the GPU core dump {path} {problem}, so it names no kernel")),
    }
}
