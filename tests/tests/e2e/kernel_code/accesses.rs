//! The use of every pointer of every kernel in `kernels.cu`, as a real compiler builds them.

use graphwatch_tests::{Finished, graphwatch};
use serde_json::Value;

use super::compiled::{cubin, image, kernels, launch, nodes, real_trace, report_beside_cubin, tool};

fn letter(pointer: &Value) -> char {
    match pointer["use"].as_str().unwrap() {
        "read" => 'r',
        "written" => 'w',
        "updated" => 'u',
        "unused" => '-',
        "scalar" => 'n',
        "table" => 't',
        "stored" => 'k',
        other => panic!("a pointer is {other}"),
    }
}

#[derive(Debug)]
struct Answer {
    kernel: String,
    expected: String,
    may_be_unresolved: bool,
    /// The letters, or why the kernel is unresolved.
    found: Result<String, String>,
}

fn answers(recorded: &Finished) -> Vec<Answer> {
    let (kernels, nodes) = (kernels(), nodes(recorded, &tool("nvdisasm")));
    assert_eq!(kernels.len(), nodes.len());
    let answer = |((kernel, letters), node): ((String, String), Value)| Answer {
        kernel,
        expected: letters.replace(|letter: char| matches!(letter, '?' | 's' | '0'..='9'), ""),
        may_be_unresolved: letters.starts_with('?'),
        found: match node["unresolved"].as_str() {
            Some(reason) => Err(reason.into()),
            None => Ok(node["pointers"].as_array().unwrap().iter().map(letter).collect()),
        },
    };
    kernels.into_iter().zip(nodes).map(answer).collect()
}

/// The kernels whose answer is not the one in their comment.
fn mistakes(recorded: &Finished) -> Vec<String> {
    let is_right = |it: &Answer| it.found.as_ref().map_or(it.may_be_unresolved, |found| *found == it.expected);
    let wrong = answers(recorded).into_iter().filter(|answer| !is_right(answer));
    wrong.map(|it| format!("{}: {:?}, not {}", it.kernel, it.found, it.expected)).collect()
}

#[test]
#[ignore = "needs nvcc and nvdisasm in TEST_CUDA_BIN"]
fn every_answer_is_right_on_every_architecture() {
    let mistakes_on = |architecture| {
        let mistakes = mistakes(&launch("heap", architecture, &cubin(architecture)).succeed());
        mistakes.into_iter().map(move |mistake| format!("sm_{architecture} {mistake}"))
    };
    let all: Vec<_> = [75, 80, 86, 89, 90, 100, 120].into_iter().flat_map(mistakes_on).collect();
    assert!(all.is_empty(), "{all:#?}");
}

#[test]
#[ignore = "needs nvcc and nvdisasm in TEST_CUDA_BIN"]
fn no_answer_is_wrong_in_a_debug_build() {
    for architecture in [75, 90, 120] {
        let debug = image(&format!("-cubin -G -arch=sm_{architecture}"));
        let answers = answers(&launch("heap", architecture, &debug).succeed());
        // Such a build loads parameters that it does not need, and many of its calls leave a kernel unresolved.
        for answer in &answers {
            let is_same = |found: &String| found.replace('-', "n") == answer.expected.replace('-', "n");
            assert!(answer.found.iter().all(is_same), "sm_{architecture}: {answer:?}");
        }
        assert!(answers.iter().any(|it| it.kernel == "stored_in_halves" && it.found.is_ok()), "{answers:#?}");
    }
}

#[test]
#[ignore = "needs nvcc and nvdisasm in TEST_CUDA_BIN"]
fn the_code_for_the_gpu_is_found_in_a_fat_binary_however_it_is_packed_and_loaded() {
    for (mode, route) in [("none", "heap"), ("speed", "library"), ("size", "file")] {
        let targets = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90";
        let fatbin = image(&format!("-fatbin {targets} -Xfatbin=-compress-all --compress-mode={mode}"));
        // Code for sm_80 also runs on sm_86.
        for architecture in [86, 90] {
            assert_eq!(mistakes(&launch(route, architecture, &fatbin).succeed()), [""; 0], "{mode}, sm_{architecture}");
        }
    }
}

#[test]
#[ignore = "needs nvcc and nvdisasm in TEST_CUDA_BIN"]
fn nearly_all_of_a_real_training_step_is_known() {
    let analysis = graphwatch().env("GRAPHWATCH_NVDISASM", tool("nvdisasm")).arg("analyze").arg(real_trace());
    let cache = analysis.folder().to_owned();
    let analysis = analysis.env("XDG_CACHE_HOME", cache).args(["--format", "json", "--no-perfetto"]).succeed();
    let report: Value = serde_json::from_str(&analysis.stdout).unwrap();
    assert!(report["coverage"]["known_node_share"].as_f64().unwrap() >= 0.95, "{:#}", report["coverage"]);
}

#[test]
#[ignore = "needs nvcc and nvdisasm in TEST_CUDA_BIN"]
fn atomic_operations_race_with_a_plain_store_and_not_with_each_other() {
    assert_eq!(report_beside_cubin("code/tally", "scatter").alarms(), [""; 0]);
    assert!(report_beside_cubin("code/tally", "clears").alarms().contains(&"unsynchronized-replay"));
}
