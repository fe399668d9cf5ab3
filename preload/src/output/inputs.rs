//! Keeps copies of a crashed compiler's input, which is about to be deleted.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use graphwatch_protos::compilers::{OUTPUT_OPTIONS, file_in, is_compiler};
use graphwatch_protos::trace::{Invocation, KeptInput};

use super::file::{TraceFile, may_grow_to};
use crate::identity::{self, environment};

const KEPT_BYTES: u64 = 64 << 20;
const KEPT_FILES: usize = 64;
/// Bounds the disk that a job whose compiler crashes all day can fill.
const KEPT_CRASHES: u64 = 16;
const FILE_CLOCK_LAG: Duration = Duration::from_secs(1);

/// Copies the inputs of the crashed process `pid` to a folder beside `trace`.
///
/// A known compiler's inputs are all the files that it names. Of any other child, only temporary files written since
/// this process started count, which is how a JIT hands over its code.
pub fn keep_inputs(invocation: &mut Invocation, pid: u32, trace: &TraceFile) {
    let Some((program, arguments)) = invocation.command.split_first().filter(|_| trace.is_regular()) else { return };
    let (compiler, child) = (is_compiler(program), pid != std::process::id());
    let crashes = trace.folder_for_crashes();
    let folder = crashes.join(pid.to_string());
    // Listing a folder needs `malloc`, but its links count its subfolders.
    if !folder.exists() && fs::metadata(crashes).is_ok_and(|crashes| crashes.nlink() >= KEPT_CRASHES + 2) {
        return;
    }
    let mut room = KEPT_BYTES;
    for ((lead, original), before) in arguments.iter().map(|argument| file_in(argument)).zip(&invocation.command) {
        let path = Path::new(&invocation.directory).join(original);
        let Some(file) = fs::metadata(&path).ok().filter(fs::Metadata::is_file) else { continue };
        let is_input = ![before, lead.trim_end_matches('=')].iter().any(|option| OUTPUT_OPTIONS.contains(option))
            && (compiler || (child && is_fresh_temporary(&path, &file)));
        if !is_input || invocation.kept_inputs.iter().any(|kept| kept.original == original) {
            continue;
        }
        let fits = file.len() <= room && invocation.kept_inputs.len() < KEPT_FILES;
        let copy = Some(copy_path(&folder, &path, &invocation.kept_inputs)).filter(|copy| {
            fits && may_grow_to(file.len()) && fs::create_dir_all(&folder).and_then(|()| fs::copy(&path, copy)).is_ok()
        });
        room -= if copy.is_some() { file.len() } else { 0 };
        let copy = copy.unwrap_or_default().to_string_lossy().into_owned();
        invocation.kept_inputs.push(KeptInput { original: original.to_owned(), copy });
    }
}

fn is_fresh_temporary(path: &Path, file: &fs::Metadata) -> bool {
    let mut folders = ["/tmp", "/var/tmp", "/dev/shm"].into_iter().chain(environment::temporary_folder());
    folders.any(|folder| path.starts_with(folder))
        && file.modified().is_ok_and(|time| time + FILE_CLOCK_LAG >= identity::start_time())
}

/// The name is kept where it can be, since compilers go by it.
fn copy_path(folder: &Path, path: &Path, kept: &[KeptInput]) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    let plain = folder.join(name);
    let taken = kept.iter().any(|kept| Path::new(&kept.copy) == plain);
    if taken { folder.join(format!("{}-{}", kept.len(), name.display())) } else { plain }
}
