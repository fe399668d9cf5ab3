fn main() {
    // Exit handlers, thread destructors and handed-out hooks must outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The address of one of our exports must mean ours, even beside another preload that has the same name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
    // For our own frames in a crash report. Not every linker adds one unasked.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--build-id=sha1");
}
