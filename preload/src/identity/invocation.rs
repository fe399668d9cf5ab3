//! How to run a program again: its command and its working directory.

use std::fs;
use std::io::Read;

use graphwatch_protos::trace::Invocation;

use super::masking;
use crate::sys::strings::{file_name, string};
use crate::sys::words;

pub const COMMAND_BYTES: usize = 16 << 10;

pub fn of_this_process() -> Invocation {
    let mut line = Vec::with_capacity(COMMAND_BYTES);
    let _ =
        fs::File::open("/proc/self/cmdline").and_then(|file| file.take(COMMAND_BYTES as u64).read_to_end(&mut line));
    // SAFETY: the kernel leaves the path that was given to `exec` there.
    let path = unsafe { string(libc::getauxval(libc::AT_EXECFN) as *const _) }.unwrap_or_default();
    // `setproctitle` pads the line with nulls.
    let padding = line.iter().rev().take_while(|&&byte| byte == 0).count();
    let mut arguments = words::terminated(&line[..line.len() - if padding > 2 { padding - 1 } else { 0 }]);
    let first = arguments.next().map(|name| program(path.to_bytes(), name));
    Invocation {
        command: masking::mask(first.into_iter().chain(arguments)),
        truncated: line.len() == COMMAND_BYTES && padding <= 2,
        directory: String::from_utf8_lossy(directory(&mut [0; 4096])).into_owned(),
        kept_inputs: Vec::new(),
    }
}

/// The path says more than the name, unless the program acts on a different name or is a script's interpreter.
pub fn program<'a>(path: &'a [u8], name: &'a [u8]) -> &'a [u8] {
    if file_name(path) == file_name(name) { path } else { name }
}

/// The working directory, or nothing. libc's `getcwd` may allocate.
pub fn directory(buffer: &mut [u8]) -> &[u8] {
    // SAFETY: the buffer is as long as stated.
    let length = unsafe { libc::syscall(libc::SYS_getcwd, buffer.as_mut_ptr(), buffer.len()) };
    &buffer[..usize::try_from(length - 1).unwrap_or(0)]
}
