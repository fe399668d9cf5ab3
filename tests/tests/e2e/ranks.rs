//! Jobs of many processes, which the command analyzes in parallel and one model at a time.

use graphwatch_analyzer::input::Traces;
use graphwatch_analyzer::replay::Replay;
use graphwatch_analyzer::report::{Filter, Input, Report};
use graphwatch_analyzer::rules::{RULES, Thresholds};
use graphwatch_analyzer::summary::Summary;
use graphwatch_protos::trace::{self, Definitions, Event, event::Kind};
use graphwatch_tests::{TraceFile, Usage, build, graphwatch};
use serde_json::{Value, json};

/// A model holds every text, so one long text makes it large at little cost in time.
const MODEL_BYTES: usize = 1 << 20;

/// Every rank starts before any ends. Each replays a graph over freed memory, and is then killed.
fn analyze_job(ranks: usize) -> Usage {
    let (address, bytes) = (0x7f00_0000_0000, 512);
    let events = [
        Kind::Alloc(trace::Alloc { address, bytes, ..Default::default() }),
        Kind::CaptureBegin(trace::CaptureBegin { graph: 1, ..Default::default() }),
        Kind::Fill(trace::Fill { destination: address, bytes, value: 1, ..Default::default() }),
        Kind::CaptureEnd(trace::CaptureEnd { graph: 1 }),
        Kind::GraphInstantiate(trace::GraphInstantiate { exec: 1, graph: 1, ..Default::default() }),
        Kind::Free(trace::Free { address, ..Default::default() }),
        Kind::GraphLaunch(trace::GraphLaunch { exec: 1 }),
    ]
    .map(|kind| Event {
        start_delta: 1000,
        thread: 1,
        api: 1,
        stream: 0x100,
        kind: Some(kind),
        ..Event::default()
    });
    let texts = [(1, "cuCall".to_owned()), (2, "x".repeat(MODEL_BYTES))].map(|(id, text)| trace::Text { id, text });

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.pb");
    let mut file = TraceFile::create(&path, ranks);
    file.write(Definitions { texts: texts.into(), ..Definitions::default() }, &events[..5], 1);
    file.write(Definitions::default(), &events[5..], 1);
    drop(file);
    Usage::of_analyzing(&path, &[])
}

#[test]
fn memory_does_not_grow_with_the_models_of_more_ranks() {
    let [few, many] = [40, 200].map(analyze_job);
    let findings = many.report["findings"].as_array().unwrap();
    let found: Vec<_> = findings.iter().map(|finding| [&finding["rule"], &finding["count"]]).collect();
    assert_eq!(json!(found), json!([["graph-use-after-free", 200], ["unfinished-trace", 1]]));
    assert_eq!(findings[0]["ranks"], json!(Vec::from_iter(0..200)));
    assert_eq!(findings[0]["id"], few.report["findings"][0]["id"]);
    assert!(many.report["timeline"].as_str().unwrap().ends_with("opens in the Perfetto UI"));

    let further_models = (160 * MODEL_BYTES) as f64 / f64::from(1 << 20);
    let growth = many.peak_mebibytes - few.peak_mebibytes;
    assert!(growth < further_models / 3.0, "from {} MiB to {} MiB", few.peak_mebibytes, many.peak_mebibytes);
}

#[test]
fn the_report_is_that_of_one_thread_which_keeps_every_model() {
    let names = ["torchrun_two_ranks", "crash_in_capture", "moe_boolean_mask.bug", "offload_prefetch_unjoined.bug"];
    let paths = names.map(|name| build::source(&format!("../examples/traces/{name}.pb")));
    let traces = Traces::open(&paths).unwrap();
    let (mut replay, mut summary) = (Replay::new(RULES, Thresholds::default()), Summary::default());
    let damage = traces.scan(|origin, chunk| replay.feed(origin, chunk, &mut summary)).unwrap();
    let outcome = replay.finish();
    summary.finish(&outcome.processes);
    let input = Input { paths: traces.paths().cloned().collect(), damage };
    let expected = Report::new(&outcome, &summary, &input, &Filter::default(), &[]);
    assert!(outcome.processes.len() > names.len() && expected.findings().iter().any(|it| it.rule == "crash"));

    let analyze =
        || graphwatch().arg("analyze").args(&paths).args(["--format=json", "--perfetto=out.pftrace"]).finish();
    let runs = [analyze(), analyze()];
    let [report, expected] = [&runs[0].stdout, &expected.to_json()].map(|json| {
        let mut report: Value = serde_json::from_str(json).unwrap();
        report["timeline"].take();
        without_source_text(&mut report);
        report
    });
    assert_eq!(report, expected);
    let [first, second] = runs.map(|run| std::fs::read(run.folder().join("out.pftrace")).unwrap());
    assert!(!first.is_empty() && first == second, "the timeline differs from run to run");
}

/// Which source files are found depends on the working directory.
fn without_source_text(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.remove("source");
            fields.values_mut().for_each(without_source_text);
        }
        Value::Array(items) => items.iter_mut().for_each(without_source_text),
        _ => {}
    }
}
