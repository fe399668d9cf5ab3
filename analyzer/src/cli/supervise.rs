//! Runs a program as if we were not there: same terminal, same process group, same signals.

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

/// What schedulers and people send to a job. Job control needs no help: it acts on the whole process group.
const FORWARDED: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];

/// Returns the exit code as a shell gives it: 128 + N for signal N.
///
/// Signals are blocked and read, not handled, so that those which `nohup` ignores stay ignored in the program.
/// The process must have no other thread.
pub fn run(command: &[OsString], settings: &[(&str, OsString)]) -> io::Result<u8> {
    let watched: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD]).collect();
    let original_mask = watched.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let outcome = spawn(command, settings, &original_mask).and_then(|child| wait(child, &signals));
    // The Ctrl-C that ended the program must not end the report as well.
    while signals.read_signal()?.is_some() {}
    original_mask.thread_set_mask()?;
    outcome
}

fn spawn(command: &[OsString], settings: &[(&str, OsString)], mask: &SigSet) -> io::Result<Pid> {
    let c_string = |parts: &[&OsStr]| CString::new(parts.join(OsStr::new("=")).as_bytes());
    let arguments = command.iter().map(|word| c_string(&[word])).collect::<Result<Vec<_>, _>>()?;
    let inherited = std::env::vars_os().filter(|(name, _)| settings.iter().all(|(ours, _)| name != ours));
    let variables = inherited.chain(settings.iter().map(|(name, value)| (name.into(), value.clone())));
    let environment = variables.map(|(name, value)| c_string(&[&name, &value])).collect::<Result<Vec<_>, _>>()?;

    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(mask)?;
    // Rust's runtime ignores it, which a child would inherit.
    attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
    attributes.set_flags(PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF)?;
    Ok(posix_spawnp(&arguments[0], &PosixSpawnFileActions::init()?, &attributes, &arguments, &environment)?)
}

fn wait(child: Pid, signals: &SignalFd) -> io::Result<u8> {
    use nix::poll::{PollFd, PollFlags, poll};
    use std::os::fd::AsFd;
    loop {
        while let Some(signal) = signals.read_signal()? {
            // The terminal signals the whole group itself, and a second Ctrl-C would cut the program's clean-up short.
            // A hang-up is the exception: it goes to the session's leader alone.
            let from_terminal = signal.ssi_code == nix::libc::SI_KERNEL;
            match Signal::try_from(signal.ssi_signo as i32)? {
                Signal::SIGCHLD => {}
                Signal::SIGINT | Signal::SIGQUIT if from_terminal => {}
                _ if signal.ssi_pid == child.as_raw() as u32 => {}
                forwarded => kill(child, forwarded).unwrap_or_default(),
            }
        }
        match exit_code(child)? {
            Some(code) => return Ok(code as u8),
            // With a limit, since no SIGCHLD comes if our own parent left it ignored.
            None => drop(poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], 1000_u16)),
        }
    }
}

/// `None` while it runs. nix's `waitpid` would fail on a death by a real-time signal.
fn exit_code(child: Pid) -> io::Result<Option<i32>> {
    use rustix::process::{Pid, WaitOptions, waitpid};
    let ended = waitpid(Pid::from_raw(child.as_raw()), WaitOptions::NOHANG)?;
    Ok(ended.and_then(|(_, status)| status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))))
}
