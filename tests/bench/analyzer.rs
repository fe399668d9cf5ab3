//! The analyzer's speed and memory with all rules on: `cargo bench -p graphwatch-tests --bench analyzer [-- TRACE...]`.
//!
//! With no traces given it makes its own, which take about 1 GB of temporary space. Times are CPU times: the median
//! of several runs, and in brackets the fastest.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use graphwatch_protos::frame::{Origin, Packer};
use graphwatch_protos::trace::{self, Chunk, Definitions, Event, event::Kind};
use graphwatch_tests::{build, read_chunks};
use prost::Message;
use serde_json::Value;

const CHUNK_EVENTS: usize = 4000;
/// A shared host can run at half its speed for seconds on end.
const LEAST_TIME: Duration = Duration::from_secs(20);
const LEAST_RUNS: usize = 3;

struct TraceFile {
    file: BufWriter<File>,
    packer: Packer,
    chunks: u64,
    time: u64,
}

impl TraceFile {
    fn create(path: &Path) -> Self {
        Self { file: BufWriter::new(File::create(path).unwrap()), packer: Packer::default(), chunks: 0, time: 1 << 40 }
    }

    /// Writes the same chunk `times` times, each later than the last.
    fn write(&mut self, definitions: Definitions, events: &[Event], times: usize) {
        let span = events.iter().map(|event| event.start_delta).sum::<i64>();
        let body =
            Chunk { definitions: Some(definitions), events: events.to_vec(), ..Chunk::default() }.encode_to_vec();
        for _ in 0..times {
            // Two encodings, one after the other, decode as one message.
            let head = Chunk { index: self.chunks, base_time: self.time, ..Chunk::default() }.encode_to_vec();
            self.file
                .write_all(self.packer.pack(Origin { run: 1, process: 1 }, &[head, body.clone()].concat()))
                .unwrap();
            (self.chunks, self.time) = (self.chunks + 1, self.time.saturating_add_signed(span));
        }
    }
}

/// A real training run, with its last whole step repeated. The arguments that were new in that step are new each time.
fn training(path: &Path, length: usize) {
    let (mut definitions, mut events) = (Definitions::default(), Vec::new());
    for (_, chunk) in read_chunks(&build::source("../examples/traces/train_transformer.pb")) {
        definitions.merge(chunk.definitions.unwrap_or_default().encode_to_vec().as_slice()).unwrap();
        events.extend(chunk.events);
    }
    let backwards: Vec<_> =
        (0..events.len()).filter(|&at| matches!(events[at].kind, Some(Kind::BackwardCall(_)))).collect();
    let &[.., start, end] = backwards.as_slice() else { panic!("the trace has fewer than two steps") };
    let launched = |events: &[Event]| -> HashSet<u32> {
        events
            .iter()
            .filter_map(|event| if let Some(Kind::Launch(launch)) = event.kind { Some(launch.arguments) } else { None })
            .collect()
    };
    let new = &launched(&events[start..end]) - &launched(&events[..start]);
    let arguments = definitions.arguments.iter().filter(|arguments| new.contains(&arguments.id)).cloned().collect();
    let mut file = TraceFile::create(path);
    file.write(definitions, &events[..start], 1);
    file.write(Definitions { arguments, ..Definitions::default() }, &events[start..end], length / (end - start));
}

/// 500 graphs in one pool, each a chain through temporaries from a shared input to an output of its own. Each replay is of
/// a graph chosen at random, after a write to the input and before a read of its output.
fn serving(path: &Path, nodes: u64, replays: usize) {
    const GRAPHS: u64 = 500;
    const INPUT: u64 = 0x7f00_0000_0000;
    const POOL: u64 = INPUT + (1 << 30);
    let block = |index: u64| POOL + index * 512;
    let copy = |source, destination| Kind::Copy(trace::Copy { source, destination, bytes: 512, ..Default::default() });
    let allocate = |address| Kind::BlockAlloc(trace::BlockAlloc { address, bytes: 512, ..Default::default() });
    let mut kinds = Vec::from(
        [INPUT, POOL].map(|address| Kind::Alloc(trace::Alloc { address, bytes: 1 << 20, ..Default::default() })),
    );
    kinds.extend([allocate(INPUT), allocate(INPUT + 512)]);
    for graph in 1..=GRAPHS {
        kinds.push(Kind::CaptureBegin(trace::CaptureBegin { graph, ..Default::default() }));
        let mut source = INPUT;
        for node in (0..nodes).rev() {
            let destination = if node == 0 { block(graph) } else { block(graph + 1 + node % 64) };
            kinds.extend([allocate(destination), copy(source, destination)]);
            kinds.extend(
                (source != INPUT).then(|| Kind::BlockFree(trace::BlockFree { address: source, ..Default::default() })),
            );
            source = destination;
        }
        kinds.push(Kind::CaptureEnd(trace::CaptureEnd { graph }));
        kinds.push(Kind::GraphInstantiate(trace::GraphInstantiate { exec: graph, graph, ..Default::default() }));
    }
    let mut state = 1u64;
    let mut random = move |below: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % below
    };
    for _ in 0..replays {
        let exec = 1 + random(GRAPHS);
        kinds.extend([
            copy(INPUT + 512, INPUT),
            Kind::GraphLaunch(trace::GraphLaunch { exec }),
            copy(block(exec), INPUT + 512),
        ]);
    }
    let mut file = TraceFile::create(path);
    for chunk in kinds.chunks(CHUNK_EVENTS) {
        let event = |kind: &Kind| Event {
            start_delta: random(9000) as i64,
            thread: 1,
            stream: 0x100,
            kind: Some(kind.clone()),
            ..Event::default()
        };
        file.write(Definitions::default(), &chunk.iter().map(event).collect::<Vec<_>>(), 1);
    }
}

/// Runs the command from a small process of its own, since a child's peak memory starts at its parent's. It asks
/// about that child alone: the total for all children includes those of a wrapper script that started Python.
const METER: &str = "import os, sys
_, _, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print([used.ru_utime + used.ru_stime, used.ru_maxrss / 1024])";

/// Events, seconds and MiB.
fn analyze_once(trace: &Path) -> [f64; 3] {
    let mut command = Command::new("python3");
    command
        .args(["-c", METER])
        .arg(build::command())
        .arg("analyze")
        .arg(trace)
        .args(["--format=json", "--no-perfetto"]);
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    let values: Vec<Value> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect();
    let [report, used] = values.as_slice() else { panic!("no report for {}", trace.display()) };
    [&report["summary"]["events"], &used[0], &used[1]].map(|value| value.as_f64().unwrap())
}

fn measure(label: &str, trace: &Path) {
    let (start, mut runs) = (Instant::now(), Vec::new());
    while runs.len() < LEAST_RUNS || start.elapsed() < LEAST_TIME {
        runs.push(analyze_once(trace));
    }
    runs.sort_by(|one, other| one[1].total_cmp(&other[1]));
    let ([events, seconds, memory], [_, fastest, _]) = (runs[runs.len() / 2], runs[0]);
    let (millions, bytes) = (events / 1e6, trace.metadata().unwrap().len() as f64 / events);
    let rates = format!("{:.1} ({:.1})", millions / seconds, millions / fastest);
    println!("| {label} | {millions:.1} | {seconds:.2} ({fastest:.2}) | {rates} | {memory:.0} | {bytes:.1} |");
}

fn main() {
    println!("| Trace | Events (millions) | Seconds | Millions a second | Peak memory (MiB) | Bytes an event |");
    println!("|---|---|---|---|---|---|");
    let given: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if !given.is_empty() {
        return given.iter().for_each(|trace| measure(trace, Path::new(trace)));
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.pb");
    for length in [10_000_000, 100_000_000] {
        training(&path, length);
        measure("training", &path);
    }
    for (nodes, replays) in [(20, 0), (20, 1_000_000), (2000, 0), (2000, 1_000_000)] {
        serving(&path, nodes, replays);
        measure(&format!("500 graphs of {nodes} nodes, {replays} replays"), &path);
    }
}
