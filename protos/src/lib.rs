//! The trace format: the only thing that the recorder and the analyzer share.
#![forbid(unsafe_code)]

pub mod compilers;
pub mod frame;

/// The messages of `schema/perfetto.proto`.
pub mod perfetto {
    include!(concat!(env!("OUT_DIR"), "/perfetto.rs"));
}

/// Where a size cap keeps the older half of `trace`: `trace.previous.pb` for `trace.pb`.
pub fn previous_part(trace: &std::path::Path) -> std::path::PathBuf {
    let mut extension = std::ffi::OsString::from("previous");
    extension.extend(trace.extension().into_iter().flat_map(|old| [".".as_ref(), old]));
    trace.with_extension(extension)
}

/// The messages of `schema/trace.proto` and its imports.
pub mod trace {
    include!(concat!(env!("OUT_DIR"), "/graphwatch.rs"));

    /// `Event::stream` for the legacy default stream.
    pub const LEGACY_STREAM: u64 = 1;
    /// `Event::stream` for the calling thread's own default stream.
    pub const PER_THREAD_STREAM: u64 = 2;
    /// A kernel parameter up to this size is recorded whole; of a larger one, only the pointers are.
    pub const SMALL_PARAMETER_BYTES: usize = 64;

    /// The name of the `Capability` that says whether CUPTI is timing the GPU.
    pub const GPU_TIME: &str = "gpu-time";
    /// Its detail starts with this when every kernel is timed.
    pub const PER_KERNEL: &str = "kernels";

    /// The name of the `Capability` that says whether `HostMemoryChange` is recorded. It precedes the first copy
    /// node that uses pageable memory.
    pub const HOST_MEMORY: &str = "host-memory";

    /// Identifies a source file's text, whatever its line ends or byte-order mark.
    pub fn source_fingerprint(contents: &[u8]) -> u32 {
        let text = contents.strip_prefix(b"\xef\xbb\xbf").unwrap_or(contents);
        let mut hasher = crc32fast::Hasher::new();
        // Each line end counts, as one LF: an added blank line moves every line below it.
        for piece in text.trim_ascii_end().split(|byte| *byte == b'\n') {
            for line in piece.strip_suffix(b"\r").unwrap_or(piece).split(|byte| *byte == b'\r') {
                hasher.update(line);
                hasher.update(b"\n");
            }
        }
        hasher.finalize()
    }
}
