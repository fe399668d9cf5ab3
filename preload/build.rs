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

/// A cross build needs the target's GCC under its usual name, such as `aarch64-linux-gnu-gcc`.
fn shared_unwinder() -> Option<PathBuf> {
    let target = std::env::var("TARGET").ok()?;
    let is_native = std::env::var("HOST").ok()? == target;
    let compiler = if is_native { "cc".into() } else { format!("{}-gcc", target.replace("-unknown", "")) };
    let found = Command::new(compiler).arg("-print-file-name=libgcc_s.so.1").output().ok()?;
    Some(PathBuf::from(String::from_utf8(found.stdout).ok()?.trim())).filter(|path| path.is_absolute())
}
