//! What is done once for all rules.

use graphwatch_analyzer::replay::Replay;
use graphwatch_analyzer::rules::RULES;

use crate::script::{BASE, STREAM, Script, fill, small};

#[test]
fn a_finding_can_be_taken_once_while_the_trace_is_still_being_read() {
    let (mut script, mut replay) = (Script::new(), Replay::new(RULES, Default::default()));
    script.allocate(BASE, 256);
    script.capture(10, |script| _ = script.on(STREAM, fill(BASE, 64)));
    script.free(BASE);
    let mut taken = Vec::new();
    for chunk in 0..3 {
        script.feed(&mut replay, chunk);
        taken.push(replay.new_findings().iter().map(|finding| finding.rule).collect::<Vec<_>>());
        script.replay(STREAM, 10);
    }
    assert_eq!(taken, [vec![], vec!["graph-use-after-free"], vec![]]);
    assert_eq!(replay.finish().findings[0].count, 2);
}

#[test]
fn coverage_says_when_there_were_too_many_causes_to_list() {
    let mut script = Script::new();
    for line in 1..1100 {
        let (address, graph) = (BASE + 4096 * u64::from(line), 10 * u64::from(line));
        script.at(line).allocate(address, 256);
        script.capture(graph, |script| _ = script.on(STREAM, fill(address, 64)));
        script.free(address);
        script.replay(STREAM, graph);
    }
    assert!(script.json()["coverage"]["limits"].to_string().contains("the rest are not listed"));
}

#[test]
fn a_node_is_known_only_if_none_of_its_directions_is_a_guess() {
    let mut script = Script::new();
    script.allocate(BASE, 256);
    let launch = script.kernel("triton_poi_0", [1; 3], vec![small(BASE.to_le_bytes())]);
    script.build(10, [fill(BASE, 64), launch]);
    script.instantiate(10);
    let coverage = &script.json()["coverage"];
    assert_eq!(
        (coverage["trusted_node_share"].as_f64(), coverage["known_node_share"].as_f64()),
        (Some(1.0), Some(0.5))
    );
}
