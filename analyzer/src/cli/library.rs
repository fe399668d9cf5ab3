//! Finds libgraphwatch.so at a path that `LD_PRELOAD` can name.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::unistd::geteuid;

const FILE_NAME: &str = "libgraphwatch.so";
/// Empty in a debug build.
const EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgraphwatch.so"));

/// The library beside the command, else the one that the command carries.
pub fn locate() -> Result<PathBuf> {
    let beside = std::env::current_exe().context("cannot tell where graphwatch is")?.with_file_name(FILE_NAME);
    if beside.is_file() {
        return if can_be_preloaded(&beside) { Ok(beside) } else { unpack(&fs::read(&beside)?) };
    }
    if EMBEDDED.is_empty() {
        bail!("{} is missing, and this build of graphwatch carries no copy: run `cargo build`", beside.display());
    }
    unpack(EMBEDDED)
}

/// `LD_PRELOAD` with `library` added. It goes first, so that it sees the program's calls before another preload
/// changes them, but after a sanitizer's runtime, which aborts anywhere else.
pub fn added_to_preload(library: &Path, existing: &OsStr) -> OsString {
    let named = |entry: &[u8], prefix: &str| {
        Path::new(OsStr::from_bytes(entry))
            .file_name()
            .is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
    };
    let mut entries: Vec<_> = existing.as_bytes().split(is_separator).collect();
    entries.retain(|entry| !entry.is_empty() && !named(entry, FILE_NAME));
    let sanitizers = entries.iter().take_while(|entry| named(entry, "libasan") || named(entry, "libclang_rt")).count();
    entries.insert(sanitizers, library.as_os_str().as_bytes());
    OsString::from_vec(entries.join(&b':'))
}

/// The loader splits `LD_PRELOAD` at these, and has no way to escape them.
fn is_separator(byte: &u8) -> bool {
    matches!(byte, b' ' | b':')
}

fn can_be_preloaded(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(|byte| is_separator(byte) || *byte == b'$')
}

/// The home folder comes first: on a cluster, every node sees it.
fn unpack(library: &[u8]) -> Result<PathBuf> {
    let from_environment = |name| std::env::var_os(name).map(PathBuf::from);
    let per_user = format!("graphwatch-{}", geteuid());
    let homes = [
        from_environment("XDG_CACHE_HOME").map(|cache| cache.join("graphwatch")),
        from_environment("HOME").map(|home| home.join(".cache/graphwatch")),
        Some(std::env::temp_dir().join(&per_user)),
        Some(Path::new("/tmp").join(&per_user)),
    ];
    let mut refusals = Vec::new();
    for home in homes.iter().flatten().filter(|home| can_be_preloaded(home)) {
        match unpack_into(home, library) {
            Ok(path) => return Ok(path),
            Err(error) => refusals.push(format!("{}: {error}", home.display())),
        }
    }
    refusals.dedup();
    bail!("cannot unpack {FILE_NAME} ({}): set XDG_CACHE_HOME to a folder of your own", refusals.join("; "))
}

fn unpack_into(home: &Path, library: &[u8]) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(home)?;
    // Whoever else could write here could run code in every program that the user records.
    let (entry, folder) = (fs::symlink_metadata(home)?, fs::metadata(home)?);
    if [entry.uid(), folder.uid()] != [geteuid().as_raw(); 2] || folder.mode() & 0o022 != 0 {
        return Err(io::Error::other("other users can write there"));
    }
    #[cfg(target_os = "linux")]
    if nix::sys::statvfs::statvfs(home)?.flags().contains(nix::sys::statvfs::FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    let folder = home.join(format!("{}-{:08x}", env!("CARGO_PKG_VERSION"), crc32fast::hash(library)));
    let path = folder.join(FILE_NAME);
    if !fs::read(&path).is_ok_and(|found| found == library) {
        // By rename, since many ranks may do this at once while others have the file mapped.
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let mut partial = tempfile::NamedTempFile::new_in(&folder)?;
        partial.write_all(library)?;
        // The folder keeps it private; a copy made from it, into a container say, must load for any user.
        partial.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
        partial.persist(&path)?;
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_preloads_are_kept_and_another_copy_of_ours_is_not() {
        let added = |existing: &str| added_to_preload(Path::new("/a/libgraphwatch.so"), existing.as_ref());
        assert_eq!(added(""), "/a/libgraphwatch.so");
        assert_eq!(added("x.so /b/libgraphwatch.so:y.so"), "/a/libgraphwatch.so:x.so:y.so");
        assert_eq!(added("/lib/libasan.so.8:x.so"), "/lib/libasan.so.8:/a/libgraphwatch.so:x.so");
    }

    #[test]
    fn a_spoiled_copy_is_replaced_and_a_shared_folder_is_refused() {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().join("cache");
        let path = unpack_into(&home, b"library").unwrap();
        fs::write(&path, b"libr").unwrap();
        assert_eq!(fs::read(unpack_into(&home, b"library").unwrap()).unwrap(), b"library");
        fs::set_permissions(&home, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(unpack_into(&home, b"library").is_err());
    }
}
