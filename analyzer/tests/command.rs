//! The command's handling of bad input, wrong usage and awkward output.

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use graphwatch_analyzer::rules::RULES;
use graphwatch_protos::frame::{Origin, Packer};
use graphwatch_protos::trace::{Chunk, Event, ProcessEnd, event::Kind};
use prost::Message;

fn graphwatch(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_graphwatch"));
    command.current_dir(folder).args(arguments).env("NO_COLOR", "1");
    command
}

/// In a folder that holds `files`.
fn run(files: &[(&str, &[u8])], arguments: &[&str]) -> (Option<i32>, String, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let Output { status, stdout, stderr } = graphwatch(folder.path(), arguments).output().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// A process that did nothing but exit.
fn trace(run: u64) -> Vec<u8> {
    let end = Event { kind: Some(Kind::ProcessEnd(ProcessEnd::default())), ..Event::default() };
    let chunk = Chunk { events: vec![end], ..Chunk::default() };
    Packer::default().pack(Origin { run, process: 1 }, &chunk.encode_to_vec()).to_vec()
}

#[test]
fn unusable_input_gets_one_line_that_names_the_cause() {
    let cut = &trace(1)[..20];
    let files: [(&str, &[u8]); 4] =
        [("empty", b""), ("notes", b"hello"), ("timeline", &[0x0a, 2, 0x40, 1]), ("cut", cut)];
    for (name, cause) in [
        ("absent", "absent: no such file"),
        ("empty", "empty: the file is empty"),
        ("notes", "notes: not a graphwatch trace"),
        ("timeline", "timeline: this is a Perfetto timeline"),
        ("cut", "cut: the trace is cut off"),
        ("/dev/zero", "/dev/zero: not a graphwatch trace"),
        ("a\nb\x1b[2J", r"a\nb\u{1b}[2J: no such file"),
    ] {
        let (code, stdout, stderr) = run(&files, &["analyze", name]);
        assert_eq!((code, stdout.as_str(), stderr.lines().count()), (Some(2), "", 1), "{stderr}");
        assert!(stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn a_cut_off_trace_is_reported_with_a_warning() {
    let file = [&trace(1)[..], &trace(2)[..30]].concat();
    let (code, text, _) = run(&[("trace.pb", &file)], &["analyze"]);
    assert_eq!(code, Some(0));
    assert!(text.starts_with("graphwatch: 1 process, 0 captures, 0 replays"), "{text}");
    assert!(text.contains("warning: the trace is incomplete: trace.pb is cut off"), "{text}");
    let (_, json, _) = run(&[("trace.pb", &file)], &["analyze", "--format", "JSON"]);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["coverage"]["complete"], false);
}

#[test]
fn a_folders_earlier_runs_are_left_out_and_mentioned() {
    let (_, text, warnings) = run(&[("trace.pb", &trace(1)), ("trace.old-00000002.pb", &trace(2))], &["analyze", "."]);
    assert!(text.starts_with("graphwatch: 1 process,"), "{text}");
    assert!(warnings.contains("trace.old-00000002.pb"), "{warnings}");
}

#[test]
fn a_trace_can_come_through_a_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut writer, &trace(1)).unwrap();
    drop(writer);
    let output = graphwatch(folder.path(), &["analyze", "/dev/stdin", "--no-perfetto"]).stdin(reader).output().unwrap();
    assert!(output.stdout.starts_with(b"graphwatch: 1 process,"), "{output:?}");
}

#[test]
fn a_mistyped_option_is_named_with_what_was_meant() {
    for (option, value, advice) in [
        ("--only", "use-after-reply", "the nearest is `use-after-replay`"),
        ("--ignore", "Capture_Unsafe:train.py:3", "the nearest is `capture-unsafe-call`"),
        ("--ignore", "use-after-replay:train.py:x", "`x` is not a line number"),
        ("--set", "nonsense=1", "there is no threshold `nonsense`"),
        ("--fail-on", "warn", "'warning'"),
        ("--path-map", "/cluster", "RECORDED=LOCAL"),
    ] {
        let (code, _, stderr) = run(&[("trace.pb", &trace(1))], &["analyze", option, value]);
        assert_eq!(code, Some(2), "{option} {value}");
        assert!(stderr.contains(advice), "{stderr}");
    }
}

#[test]
fn a_path_that_has_no_effect_is_pointed_out() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
    let trace = fs::read(examples.join("traces/anneal.bug.pb")).unwrap();
    let said = |option, value| run(&[("trace.pb", &trace)], &["analyze", "--no-perfetto", option, value]).2;
    assert!(said("--ignore", "graph-use-after-free:anneal.pi").contains("has a frame at anneal.pi"));
    assert!(said("--path-map", "/cluster=.").contains("--path-map led to no file"));
    assert_eq!(said("--ignore", "graph-use-after-free:anneal.py"), "");
    assert_eq!(said("--ignore", "crash:other.py"), "");
    let mapping = format!("/opt/walkthrough={}", examples.join("walkthrough").display());
    assert_eq!(said("--path-map", &mapping), "");
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let explain = |stdout: Stdio| graphwatch(Path::new("."), &["explain", "--all"]).stdout(stdout).output().unwrap();
    let closed = explain(writer.into());
    assert_eq!((closed.status.code(), closed.stderr), (Some(0), vec![]));
    assert_eq!(explain(fs::File::create("/dev/full").unwrap().into()).status.code(), Some(2));
}

#[test]
fn every_command_has_examples() {
    let (_, overview, _) = run(&[], &["--help"]);
    let listed = overview
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|name| *name != "help").collect();
    assert!(commands.contains(&"analyze"), "{overview}");
    for command in commands {
        assert!(run(&[], &[command, "--help"]).1.contains("Example"), "{command}");
    }
}

#[test]
fn every_rule_has_a_page_in_any_letter_case() {
    for rule in RULES {
        let (_, page, _) = run(&[], &["explain", &rule.name.to_uppercase()]);
        assert!(page.contains(rule.page.trim()), "{page}");
    }
}

#[test]
fn the_manual_has_the_current_rule_pages() {
    let current = run(&[], &["explain", "--all"]).1 == include_str!("../../docs/rules.md");
    assert!(current, "run: cargo run -q -p graphwatch -- explain --all > docs/rules.md");
}
