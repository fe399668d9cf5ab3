//! The command in awkward surroundings: wrapped traces, pipes, limits and missing folders.

use graphwatch_tests::{Finished, Run, build};

/// Runs a shell script in which `$0` is the command, and `$1` a program that breaks a capture when given `broken`.
fn script(text: &str) -> Finished {
    build::library();
    Run::bare("sh").args(["-c", text]).arg(build::command()).arg(build::program("reporting")).finish()
}

#[test]
fn a_trace_is_read_from_standard_input() {
    let finished = script(r#""$0" run -- "$1" broken 2>/dev/null; gzip < trace.pb | "$0" analyze -"#);
    assert_eq!(finished.status.code(), Some(1), "{}", finished.stderr);
    assert!(finished.stdout.contains("error[capture-unsafe-call]"), "{}", finished.stdout);
}

#[test]
fn a_wrapped_trace_is_refused_by_the_wrappers_name() {
    let zstd = r"{ printf '\050\265\057\375'; cat trace.pb; }";
    for (wrap, name) in [(zstd, "zstd"), ("tar c trace.pb", "tar archive"), ("tar cz trace.pb", "tar archive")] {
        let finished = script(&format!(r#""$0" run -- "$1" broken 2>/dev/null; {wrap} > copy; "$0" analyze copy"#));
        assert_eq!(finished.status.code(), Some(2));
        assert!(finished.stderr.contains(name), "{}", finished.stderr);
    }
}

#[test]
fn a_limit_on_file_size_does_not_kill_run() {
    // Only the command is limited, once it has started the program, and its report goes through a pipe.
    let limited = r#""$0" run -- sh -c '"$0" correct && prlimit --pid $PPID --fsize=1' "$1"; echo status $?"#;
    let printed = script(&format!("{{ {limited}; }} 2>&1 | cat")).stdout;
    assert!(printed.contains("cannot write the timeline") && printed.ends_with("status 0\n"), "{printed}");
}

#[test]
fn a_missing_folder_is_named_as_the_reason_for_no_trace() {
    for (output, reason) in [("traces/%h/t.pb", "does not exist"), ("new/", "is a folder")] {
        let finished = script(&format!(r#""$0" run -o {output} -- "$1" correct"#));
        assert!(finished.stderr.contains(reason) && !finished.stderr.contains("LD_PRELOAD"), "{}", finished.stderr);
    }
}

#[test]
fn doctor_names_a_size_that_cannot_be_read() {
    let finished = script(r#"GRAPHWATCH_MAX_SIZE=1,5G "$0" doctor"#);
    assert!(!finished.status.success() && finished.stdout.contains("is not a size"), "{}", finished.stdout);
}
