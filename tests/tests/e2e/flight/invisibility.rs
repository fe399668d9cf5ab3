//! A program cannot tell that the library is there.

use std::ffi::OsStr;
use std::path::Path;

use graphwatch_tests::{Run, build};

use super::{calls_by_process, files_in, program, same_as_bare, shared_object};

#[test]
fn signals_threads_and_errors_look_as_they_do_bare() {
    for scenario in ["signals", "threads", "errors"] {
        let finished = same_as_bare(&program("observer"), |run| run.arg(scenario));
        assert!(finished.status.success() && !finished.stdout.is_empty(), "{scenario}: {}", finished.stderr);
        assert_eq!(files_in(finished.folder()), [""; 0]);
    }
}

#[test]
fn a_shell_script_runs_as_it_does_bare() {
    let script = r#"
        trap 'echo trapped' ABRT; kill -ABRT $$; trap '' SEGV; bash -c 'kill -SEGV $$; echo ignored'
        for i in 1 2 3; do (echo $i | tr 1-3 a-c) & wait $!; done
        echo $(false; echo $?) $(env -i true); no-such-command 2>/dev/null; echo $?; exec sh -c 'exit 5'"#;
    let finished = same_as_bare(Path::new("bash"), |run| run.args(["-c", script]));
    assert_eq!((finished.status.code(), finished.stdout.as_str()), (Some(5), "trapped\nignored\na\nb\nc\n1\n127\n"));
    assert_eq!(files_in(finished.folder()), [""; 0]);
}

#[test]
fn closing_descriptors_and_changing_folder_and_environment_do_no_harm() {
    let finished = Run::new(program("observer")).arg("closes_everything").env("GRAPHWATCH_OUTPUT", "out.pb").succeed();
    assert_eq!(calls_by_process(&finished.folder().join("out.pb")), [200]);
    assert_eq!(std::fs::read(finished.folder().join("own-file")).unwrap(), b"");
}

#[test]
fn another_preload_keeps_working_on_either_side() {
    let (ours, theirs) = (build::library().as_os_str(), shared_object("neighbour").into_os_string());
    for order in [[ours, &theirs], [&theirs, ours]] {
        let parent = Run::new(program("parent")).env("LD_PRELOAD", order.join(OsStr::new(":")));
        let finished = parent.arg("fork_execv").arg(program("dying")).args(["null_write", "10"]).succeed();
        assert_eq!(finished.stdout, "neighbour's handler\nneighbour's waitpid\nsignal 11, exit 0\n");
        assert!(finished.analyze().only("crash").blames("// the fault"));
    }
}
