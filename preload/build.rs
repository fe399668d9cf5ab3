use std::path::PathBuf;
use std::process::Command;

fn main() {
    // Exit handlers, thread destructors and handed-out hooks must outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The address of one of our exports must mean ours, even beside another preload that has the same name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    // For our own frames in a crash report. Not every linker adds one unasked.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--build-id=sha1");
    // The program's C++ exceptions pass through our frames, which must hand them to the unwinder that threw them. zig
    // would link a private one instead, and mixing the two crashes.
    if let Some(unwinder) = shared_unwinder() {
        println!("cargo::rustc-cdylib-link-arg={}", unwinder.display());
    }
}

fn shared_unwinder() -> Option<PathBuf> {
    let is_native = std::env::var("HOST").ok()? == std::env::var("TARGET").ok()?;
    let found = Command::new("cc").arg("-print-file-name=libgcc_s.so.1").output().ok()?;
    let path = PathBuf::from(String::from_utf8(found.stdout).ok()?.trim());
    (is_native && path.is_absolute()).then_some(path)
}
