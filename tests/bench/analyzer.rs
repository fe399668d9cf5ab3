//! The analyzer's speed and memory with all rules on:
//! `cargo bench -p graphwatch-tests --bench analyzer [-- DIMENSION|TRACE...]`.
//!
//! Each dimension is measured at a size and at ten times that, where the whole trace is ten times as long. So time or
//! memory that grows by much more than ten grows faster than the trace.

mod dimensions;

use std::path::Path;
use std::time::{Duration, Instant};

use dimensions::{DIMENSIONS, Dimension};
use graphwatch_tests::Usage;

/// A shared host can run at half its speed for seconds on end, so the fastest of several runs counts.
const LEAST_TIME: Duration = Duration::from_secs(3);
const LEAST_RUNS: usize = 3;
/// A run that takes longer than this is not repeated.
const LONG_TIME: Duration = Duration::from_secs(20);

fn fastest(trace: &Path, options: &[&str]) -> Usage {
    let (start, mut runs) = (Instant::now(), Vec::new());
    while start.elapsed() < LEAST_TIME || (runs.len() < LEAST_RUNS && start.elapsed() < LONG_TIME) {
        runs.push(Usage::of_analyzing(trace, options));
    }
    runs.into_iter().min_by(|one, other| one.cpu_seconds.total_cmp(&other.cpu_seconds)).unwrap()
}

fn millions_of_events(usage: &Usage) -> f64 {
    usage.report["summary"]["events"].as_f64().unwrap() / 1e6
}

fn measure_growth(dimension: &Dimension, trace: &Path) {
    let [small, large] = [1, 10].map(|factor| {
        (dimension.write)(trace, factor * dimension.size);
        fastest(trace, if dimension.with_timeline { &[] } else { &["--no-perfetto"] })
    });
    let both = |figure: fn(&Usage) -> f64, digits| format!("{:.digits$}, {:.digits$}", figure(&small), figure(&large));
    println!(
        "| {} | {} {} | {} | {} | {:.1} | {} |",
        dimension.name,
        dimension.size,
        dimension.unit,
        both(millions_of_events, 2),
        both(|usage| usage.cpu_seconds, 2),
        large.cpu_seconds / small.cpu_seconds,
        both(|usage| usage.peak_mebibytes, 0),
    );
}

fn measure_trace(trace: &str, timeline: &Path) {
    let with_timeline = format!("--perfetto={}", timeline.display());
    for (label, option) in [("no", "--no-perfetto"), ("yes", &with_timeline)] {
        let usage = fastest(Path::new(trace), &[option]);
        let Usage { cpu_seconds, wall_seconds, peak_mebibytes, .. } = usage;
        let events = millions_of_events(&usage);
        println!("| {trace} | {label} | {events:.2} | {cpu_seconds:.2} | {wall_seconds:.2} | {peak_mebibytes:.0} |");
    }
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let given: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let (names, traces): (Vec<_>, Vec<_>) = given.iter().partition(|name| DIMENSIONS.iter().any(|it| it.name == *name));
    if !traces.is_empty() {
        println!("| Trace | Timeline | Million events | CPU seconds | Wall seconds | Peak MiB |");
        println!("|---|---|---|---|---|---|");
        traces.iter().for_each(|trace| measure_trace(trace, &folder.path().join("trace.pftrace")));
    }
    if given.is_empty() || !names.is_empty() {
        println!("| Dimension | 1x | Million events | CPU seconds | Time grows by | Peak MiB |");
        println!("|---|---|---|---|---|---|");
        for dimension in DIMENSIONS.iter().filter(|it| given.is_empty() || given.iter().any(|name| name == it.name)) {
            measure_growth(dimension, &folder.path().join("trace.pb"));
        }
    }
}
