//! The names that a run's trace may have.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::identity::{self, environment};

/// The path that this process's trace should have.
pub(super) fn wanted() -> PathBuf {
    let (template, run, host) = (environment::output_template(), environment::run(), identity::host());
    let path = expand(template, &host, identity::pid(), environment::rank());
    let is_per_host = expand(template, "", identity::pid(), Some(u32::MAX)) != path;
    // Appends from two hosts overwrite each other on a network filesystem.
    if host == run.host || is_per_host { path } else { tagged(&path, &format!("{}-{host}", short(run.id))) }
}

/// Where `run` writes when another live run, or some other file, has the name.
pub(super) fn diverted(path: &Path, run: u64) -> PathBuf {
    tagged(path, &short(run))
}

/// Where the trace of `run` is kept once a later run takes its name.
pub(super) fn retired(path: &Path, run: u64) -> PathBuf {
    tagged(path, &format!("old-{}", short(run)))
}

pub(super) fn crashes(path: &Path, run: u64) -> PathBuf {
    path.with_extension(format!("crashes-{}", short(run)))
}

fn short(run: u64) -> String {
    format!("{:08x}", (run >> 32) as u32 ^ run as u32)
}

fn tagged(path: &Path, tag: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    for part in [Some(tag.as_ref()), path.extension()].into_iter().flatten() {
        name.extend([".".as_ref(), part]);
    }
    path.with_file_name(name)
}

fn expand(template: &[u8], host: &str, pid: u32, rank: Option<u32>) -> PathBuf {
    let mut path = Vec::with_capacity(template.len() + host.len());
    let mut rest = template;
    while let Some(&byte) = rest.first() {
        let value = match rest {
            [b'%', b'h', ..] => Some(host.to_owned()),
            [b'%', b'p', ..] => Some(pid.to_string()),
            [b'%', b'r', ..] => Some(rank.unwrap_or(0).to_string()),
            [b'%', b'%', ..] => Some("%".to_owned()),
            _ => None,
        };
        path.extend(value.as_ref().map_or(&[byte][..], String::as_bytes));
        rest = &rest[if value.is_some() { 2 } else { 1 }..];
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_filled_in() {
        assert_eq!(expand(b"/100%%/%h-%p-%r%x%", "node", 7, Some(3)), Path::new("/100%/node-7-3%x%"));
    }

    #[test]
    fn a_tag_goes_before_the_extension() {
        assert_eq!(retired(Path::new("/a.b/trace.pb"), 0xab), Path::new("/a.b/trace.old-000000ab.pb"));
        assert_eq!(diverted(Path::new("/a.b/trace"), 0xab), Path::new("/a.b/trace.000000ab"));
    }
}
