//! Each rule on traces from a real GPU: a program of tests/gpu/cases with its bug, and with its fix.

use graphwatch_tests::{Report, analyze, build};

fn report(name: &str) -> Report {
    analyze(&build::source(&format!("../examples/traces/{name}.pb")), &[])
}

/// `line` is where the bug stood in the program when it was recorded.
fn check(case: &str, rule: &str, line: u64, words: &[&str]) {
    let bug = report(&format!("{case}.bug")).expect_alarm(rule, &[]);
    let finding = bug.only(rule);
    let in_the_case = |file: &str| file.ends_with(&format!("/{case}.py"));
    let is_blamed =
        finding.frames().any(|frame| frame["line"] == line && frame["file"].as_str().is_some_and(in_the_case));
    assert!(is_blamed, "line {line} is not blamed in {:#}", finding.0);
    for words in words {
        assert!(finding.says(words), "{words:?} is not in {:#}", finding.0);
    }
    assert_eq!(report(&format!("{case}.ok")).alarms(), [""; 0]);
}

macro_rules! cases {
    ($($case:ident: $rule:literal at $line:literal, $words:expr;)*) => {$(
        #[test]
        fn $case() {
            check(stringify!($case), $rule, $line, &$words);
        }
    )*};
}

cases! {
    moe_boolean_mask: "capture-unsafe-call" at 30, ["boolean-mask", "the driver says"];
    gc_destroys_graph: "capture-unsafe-call" at 28, ["cuGraphExecDestroy", "gc.collect()"];
    gradient_hook_reads_norm: "capture-unsafe-call" at 21, [".item()"];
    loader_thread_during_capture: "capture-cross-thread" at 27, ["pinning", "thread_local"];
    offload_prefetch_unjoined: "capture-unjoined" at 26, ["forked here", "wait_stream"];
    custom_op_default_stream: "capture-missed-work" at 40, ["softsign", "default stream"];
    scripted_kernel_compiled_in_capture: "jit-in-capture" at 23, ["fused_mul_add", "nvrtcCompileProgram"];
    triton_autotune_in_capture: "jit-in-capture" at 44, ["autotuning kernel gate_kernel", "ptxas"];
    batched_solve_empties_cache: "allocator-churn" at 33, ["emptied in a loop", "296 driver calls"];
    history_grows_by_cat: "allocator-churn" at 22, ["larger than the last"];
    streams_fight_over_cache: "allocator-churn" at 16, ["retrying"];
    compiled_graph_per_length: "graph-churn" at 18, ["60 graphs were captured for only 120 replays", "torch.compile"];
    private_pool_per_graph: "out-of-memory" at 16, ["366 MiB in graphs' pools", "share one pool"];
    slot_table_not_refreshed: "gpu-fault" at 33, ["illegal address", "NOT refreshed"];
}

#[test]
fn autotuning_in_jax_is_not_churn() {
    assert_eq!(report("jax_train.ok").alarms(), [""; 0]);
}
