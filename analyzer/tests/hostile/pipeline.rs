//! Everything that the analyzer does with chunks, without files. The fuzzer uses this too.

use graphwatch_analyzer::replay::Replay;
use graphwatch_analyzer::report::{Filter, Input, Report, StackReader};
use graphwatch_analyzer::rules::{RULES, Thresholds};
use graphwatch_analyzer::summary::Summary;
use graphwatch_analyzer::timeline::{Limits, Survey, Timeline};
use graphwatch_protos::frame::Origin;
use graphwatch_protos::trace::Chunk;

const ORIGIN: Origin = Origin { run: 1, process: 1 };

/// Panics if the analyzer does, or if its JSON does not parse.
pub fn analyze(chunks: Vec<Chunk>) {
    let mut replay = Replay::new(RULES, Thresholds::default());
    let mut observers = (Summary::default(), Survey::default());
    chunks.iter().for_each(|chunk| replay.feed(ORIGIN, chunk.clone(), &mut observers));
    let (outcome, (mut summary, survey)) = (replay.finish(), observers);
    summary.finish(&outcome.processes);

    let input = Input { paths: Vec::new(), damage: Vec::new() };
    let report = Report::new(&outcome, &summary, &input, &Filter::default(), &[]);
    assert!(report.to_string().contains("1 process"));
    serde_json::from_str::<serde_json::Value>(&report.to_json()).unwrap();

    let (mut file, limits) = (Vec::new(), Limits { from: 0, to: None, most_bytes: 8 << 10 });
    let stacks = StackReader::new(&[]);
    let mut timeline = Timeline::new(&mut file, &survey, &outcome.processes, report.findings(), limits, stacks);
    let mut replay = Replay::new(&[], Thresholds::default());
    chunks.into_iter().for_each(|chunk| replay.feed(ORIGIN, chunk, &mut timeline));
    timeline.finish(&outcome.processes).unwrap();
}
