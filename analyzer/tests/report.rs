//! The text and JSON reports, on findings made by hand.

use graphwatch_analyzer::finding::{Finding, Severity, Site};
use graphwatch_analyzer::model::{Frame, Process};
use graphwatch_analyzer::replay::{Outcome, Replay};
use graphwatch_analyzer::report::{Filter, Ignore, Input, Report};
use graphwatch_analyzer::summary::Summary;
use graphwatch_protos::frame::Origin;
use graphwatch_protos::trace::{self, Chunk, Event, ProcessInfo, event::Kind};
use serde_json::{Value, json};

const EXIT: Kind = Kind::ProcessEnd(trace::ProcessEnd { cause: 0 });
const REPLAY: Kind = Kind::GraphLaunch(trace::GraphLaunch { exec: 1 });

/// One rank for each list of events.
fn processes(events: &[&[Kind]]) -> Vec<Process> {
    let mut replay = Replay::new(&[], Default::default());
    for (rank, kinds) in (0..).zip(events) {
        let info = ProcessInfo { rank: Some(rank), working_directory: "/job".into(), ..ProcessInfo::default() };
        let events = kinds.iter().map(|kind| Event { kind: Some(kind.clone()), ..Event::default() }).collect();
        let chunk = Chunk { process: Some(info), events, ..Chunk::default() };
        replay.feed(Origin { run: 1, process: rank.into() }, chunk, &mut ());
    }
    replay.finish().processes
}

fn frame(file: &str, line: u32, function: &str) -> Frame {
    Frame { file: file.into(), line, function: function.into(), ..Frame::default() }
}

fn finding(process: usize, line: u32) -> Finding {
    let site = |label: &str, line| Site {
        label: label.into(),
        stack: vec![
            frame("/venv/lib/python3.12/site-packages/torch/cuda/graphs.py", 9, "replay"),
            frame("/venv/lib/python3.12/site-packages/serving/runner.py", line, "step"),
            frame("/job/app/serve.py", 70, "<module>"),
        ],
        thread: 7,
        time: 0,
    };
    Finding {
        rule: "some-rule",
        count: 6,
        sites: vec![site("replayed here", line), site("freed here", 51)],
        processes: vec![process],
        ..Finding::new(Severity::Error, format!("graph {process} reads freed memory"), "capture again").note("a note")
    }
    .address(0x7f00)
}

fn report(findings: Vec<Finding>, processes: Vec<Process>, filter: &Filter) -> Report {
    let input = Input { paths: vec!["my trace.pb".into()], damage: Vec::new() };
    Report::new(&Outcome { findings, processes }, &Summary::default(), &input, filter, &[])
}

fn plain(report: &Report) -> String {
    anstream::adapter::strip_str(&report.to_string()).to_string()
}

fn parsed(report: &Report) -> Value {
    serde_json::from_str(&report.to_json()).unwrap()
}

#[test]
fn ranks_fold_and_plumbing_is_skipped_in_text_only() {
    let findings = vec![finding(0, 58), finding(1, 58), finding(1, 60)];
    let report = report(findings, processes(&[&[EXIT], &[EXIT]]), &Filter::default());
    let expected = "\
error[some-rule]: graph 0 reads freed memory
  --> /venv/lib/python3.12/site-packages/serving/runner.py:58 in step: replayed here
      from app/serve.py:70
  --> /venv/lib/python3.12/site-packages/serving/runner.py:51 in step: freed here
  note: a note
  note: seen 12 times in ranks 0-1
  help: capture again
  more: graphwatch why 'my trace.pb' 0x7f00
";
    assert!(plain(&report).contains(expected), "{}", plain(&report));
    let findings = &parsed(&report)["findings"];
    assert_eq!([&findings[0]["ranks"], &findings[1]["ranks"]], [&json!([0, 1]), &json!([1])]);
    assert_eq!(findings[0]["sites"][0]["stack"][0]["function"], "replay");
    assert_eq!(findings[0]["sites"][0]["location"]["line"], 58);
}

#[test]
fn ignoring_goes_by_rule_whole_path_components_and_line() {
    let is_ignored = |rule, path: Option<&str>, line| {
        let filter = Filter { ignore: vec![Ignore { rule, path: path.map(Into::into), line }], ..Filter::default() };
        report(vec![finding(0, 58)], processes(&[&[EXIT]]), &filter).worst_severity().is_none()
    };
    assert!(is_ignored("some-rule", None, None));
    assert!(is_ignored("some-rule", Some("serving"), None));
    assert!(is_ignored("some-rule", Some("./app/serve.py"), Some(70)));
    assert!(is_ignored("some-rule", Some("runner.py"), Some(51)));
    assert!(!is_ignored("other-rule", None, None));
    assert!(!is_ignored("some-rule", Some("erve.py"), None));
    assert!(!is_ignored("some-rule", Some("serve.py"), Some(58)));
}

#[test]
fn only_keeps_the_named_rules_and_counts_the_rest() {
    let findings = vec![finding(0, 58), Finding { rule: "other-rule", severity: Severity::Note, ..finding(0, 58) }];
    let report = report(findings, processes(&[&[EXIT]]), &Filter { only: vec!["other-rule"], ..Filter::default() });
    assert_eq!(report.worst_severity(), Some(Severity::Note));
    assert!(plain(&report).contains("1 note (1 ignored)"));
}

#[test]
fn text_from_a_trace_cannot_drive_the_terminal() {
    let hostile = "\x1b]0;x\x07\u{9b}2J\u{202e}\nerror[forged]: \r";
    let site = Site { label: hostile.into(), stack: vec![frame(hostile, 1, hostile); 2], thread: 0, time: 0 };
    let finding = Finding { sites: vec![site], ..Finding::new(Severity::Error, hostile, hostile).note(hostile) };
    let capability =
        Kind::Capability(trace::Capability { name: hostile.into(), active: false, detail: hostile.into() });
    let mut processes = processes(&[&[capability]]);
    processes[0].tally.unwatched.insert(vec![hostile.into()]);
    let report = report(vec![finding], processes, &Filter::default());
    for output in [report.to_string(), report.to_json()] {
        for danger in ["\x1b]", "\x07", "\u{9b}", "\u{202e}", "\nerror[forged]", "\r"] {
            assert!(!output.contains(danger), "{danger:?} in {output:?}");
        }
    }
    assert_eq!(parsed(&report)["findings"][0]["message"], hostile);
}

#[test]
fn a_trace_is_complete_only_if_nothing_of_substance_is_missing() {
    let complete = |events: &[&[Kind]]| {
        parsed(&report(vec![], processes(events), &Filter::default()))["coverage"]["complete"] == true
    };
    let idle = Kind::StreamCreate(Default::default());
    assert!(complete(&[&[REPLAY, EXIT]]));
    assert!(complete(&[&[REPLAY, EXIT], std::slice::from_ref(&idle)]));
    assert!(!complete(&[&[idle]]));
    assert!(!complete(&[&[REPLAY, EXIT], &[REPLAY]]));
    assert!(!complete(&[&[Kind::Lost(trace::Lost { events: 3 }), EXIT]]));
}
