//! What the recorder adds to a launch on the simulated driver: `cargo bench -p graphwatch-tests --bench cpu`.
//!
//! Times are CPU times, so a busy machine disturbs them less. Bare and watched runs alternate, and medians are shown.

use graphwatch_tests::{Finished, Run, build};
use serde_json::Value;

const ROUNDS: usize = 5;
const LAUNCHES: usize = 400_000;

struct Case {
    threads: usize,
    large_parameters: bool,
}

impl Case {
    fn run(&self, python: Run) -> (Finished, Value) {
        let library = build::program_with("launch_loop", &["-shared", "-fPIC", "-O2"]);
        let numbers = [self.threads, LAUNCHES, self.large_parameters.into()].map(|number| number.to_string());
        let finished = python.arg(build::source("bench/cpu_worker.py")).arg(library).args(numbers).succeed();
        let measured = serde_json::from_str(&finished.stdout).unwrap();
        (finished, measured)
    }

    /// Bare time, added time, the writer's time, added memory, bytes an event.
    fn round(&self) -> [f64; 5] {
        let (_, bare) = self.run(Run::bare("python3"));
        let (finished, watched) = self.run(Run::new("python3"));
        let process = finished.trace().only_process();
        let launches = process.calls("cuLaunchKernel");
        assert_eq!(launches.len(), LAUNCHES, "launches in the trace");
        assert_eq!(process.python_stack(launches[0]).len(), 30, "frames in a stack");

        let added = |name| watched[name].as_f64().unwrap() - bare[name].as_f64().unwrap();
        let bytes = finished.trace_path().metadata().unwrap().len() as f64 / process.events.len() as f64;
        let bare_time = bare["launch_ns"].as_f64().unwrap();
        [bare_time, added("launch_ns"), added("process_ns") - added("launch_ns"), added("peak_mib"), bytes]
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    println!(
        "| Threads | Parameters | Bare (ns) | Added (ns) | Writer thread (ns) | Added memory (MiB) | Bytes an event |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (threads, large_parameters) in [(1, false), (8, false), (1, true)] {
        let rounds: Vec<_> = (0..ROUNDS).map(|_| Case { threads, large_parameters }.round()).collect();
        let [bare, added, writer, memory, bytes] =
            std::array::from_fn(|column| median(rounds.iter().map(|round| round[column]).collect()));
        let parameters = if large_parameters { "1 KiB" } else { "40 bytes" };
        println!("| {threads} | {parameters} | {bare:.0} | {added:.0} | {writer:.0} | {memory:.0} | {bytes:.1} |");
    }
}
