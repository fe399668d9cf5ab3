//! What changes a finding's id, and what does not.

use graphwatch_analyzer::finding::{Finding, Severity, Site};
use graphwatch_analyzer::model::{Frame, NativeAddress};
use graphwatch_analyzer::replay::Outcome;
use graphwatch_analyzer::report::{Filter, Ignore, Input, Report};
use graphwatch_analyzer::summary::Summary;
use serde_json::Value;

fn python(file: &str, function: &str, line: u32) -> Frame {
    Frame { file: file.into(), function: function.into(), line, ..Frame::default() }
}

fn finding(message: &str, stacks: &[&[Frame]]) -> Finding {
    let site = |stack: &&[Frame]| Site { label: message.into(), stack: stack.to_vec(), thread: 1, time: 1 };
    let sites = stacks.iter().map(site).collect();
    Finding { rule: "some-rule", sites, processes: vec![0], ..Finding::new(Severity::Error, message, "") }
}

fn at(frame: Frame) -> Finding {
    finding("a bug", &[&[frame]])
}

fn filtered_ids(findings: Vec<Finding>, filter: &Filter) -> Vec<String> {
    let (outcome, input) = (Outcome { findings, processes: Vec::new() }, Input { paths: vec![], damage: vec![] });
    let report = Report::new(&outcome, &Summary::default(), &input, filter, &[]);
    let json: Value = serde_json::from_str(&report.to_json()).unwrap();
    json["findings"].as_array().unwrap().iter().map(|finding| finding["id"].as_str().unwrap().to_owned()).collect()
}

fn id(finding: Finding) -> String {
    filtered_ids(vec![finding], &Filter::default()).remove(0)
}

#[test]
fn it_is_the_fnv_1a_hash_of_the_rule_the_file_name_and_the_function() {
    let hash = b"some-rule\0train.py\0step"
        .iter()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    assert_eq!(id(at(python("/job/train.py", "step", 7))), format!("{hash:016x}"));
}

#[test]
fn folders_lines_callers_wording_severity_and_later_sites_do_not_count() {
    let here = [python("/job/train.py", "step", 7), python("/job/train.py", "main", 30)];
    let framework = python("/venv/site-packages/torch/cuda/graphs.py", "replay", 9);
    let there = [framework, python("/ci/41/train.py", "step", 70), python("/ci/41/test.py", "test", 3)];
    let elsewhere = finding("graph 9 reads 2 MiB", &[&there, &there[1..], &there[2..]]);
    let elsewhere = Finding { severity: Severity::Note, count: 5, processes: vec![3], ..elsewhere }.address(0x7f00);
    assert_eq!(id(finding("graph 1 reads 4 bytes", &[&here, &here])), id(elsewhere));
}

#[test]
fn the_rule_and_each_leading_sites_file_and_function_count() {
    let step = [python("a.py", "step", 1)];
    let mut ids = vec![
        id(finding("a bug", &[&step, &step])),
        id(Finding { rule: "other-rule", ..finding("a bug", &[&step, &step]) }),
        id(finding("a bug", &[&[python("b.py", "step", 1)], &step])),
        id(finding("a bug", &[&step, &[python("a.py", "load", 1)]])),
    ];
    ids.sort();
    ids.dedup();
    assert_eq!(ids.len(), 4);
}

#[test]
fn generated_names_do_not_count() {
    let compiled = |letter: &str| python(&format!("/cache/ab/cab{}.py", letter.repeat(49)), "call", 1);
    let resumed = "torch_dynamo_resume_in_torch_dynamo_resume_in_forward_at_12_at_14";
    for (one, other) in [
        (compiled("x"), compiled("y")),
        (python("model.py", resumed, 14), python("model.py", "forward", 20)),
        (python("/tmp/ipykernel_41/281.py", "step", 1), python("/tmp/ipykernel_77/903.py", "step", 1)),
        (python("<ipython-input-3-ab>", "step", 1), python("<ipython-input-9-cd>", "step", 1)),
        (python("/tmp/tmpa1b2c3d4.py", "step", 1), python("/tmp/tmp_z9y8x7w.py", "step", 1)),
    ] {
        assert_eq!(id(at(one)), id(at(other)));
    }
}

#[test]
fn a_native_site_goes_by_its_library_and_function_and_survives_a_rebuild() {
    let native = |library: &str, function: &str, offset: u64| {
        let address = NativeAddress { library: library.into(), build_id: offset.to_le_bytes().into(), offset };
        id(at(Frame { function: function.into(), native: Some(address), ..Frame::default() }))
    };
    assert_eq!(native("/a/libsolver.so.1", "step", 0x10), native("/b/libsolver.so.2", "step", 0x90));
    assert_ne!(native("/a/libsolver.so.1", "step", 0x10), native("/a/libsolver.so.1", "load", 0x10));
}

#[test]
fn without_a_place_it_goes_by_the_message_less_its_quantities() {
    let said = |message| id(finding(message, &[]));
    assert_eq!(said("ptxas (pid 4) took 1 byte at 0x7fab"), said("ptxas (pid 77) took 2.5 MiB at 0x7f00"));
    assert_ne!(said("ptxas (pid 4) died"), said("gcc (pid 4) died"));
}

#[test]
fn causes_in_one_function_are_numbered_by_line_whatever_their_order_and_the_filter() {
    let ids = |lines: &[u32], filter: &Filter| {
        filtered_ids(lines.iter().map(|&line| at(python("a.py", "step", line))).collect(), filter)
    };
    let (all, first) = (Filter::default(), id(at(python("a.py", "step", 1))));
    let second = format!("{first}-2");
    assert_eq!(ids(&[9, 10], &all), [first.clone(), second.clone()]);
    assert_eq!(ids(&[110, 109], &all), [second.clone(), first]);
    let ignore = vec![Ignore { rule: "some-rule", path: Some("a.py".into()), line: Some(9) }];
    assert_eq!(ids(&[9, 10], &Filter { ignore, ..all }), [second]);
}
