//! The NVTX functions that we stand behind. Each records one annotation.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use graphwatch_protos::trace::annotation::Kind;
use graphwatch_protos::trace::{Annotation, event};

use crate::record::{self, Stacks, intern};
use crate::sys;

/// Functions by NVTX's callback id.
pub const CORE: &[(usize, *const ())] = &[
    (1, mark_with_attributes as _),
    (2, mark as _),
    (4, start_with_attributes as _),
    (5, start as _),
    (7, end as _),
    (8, push_with_attributes as _),
    (9, push as _),
    (10, push_wide as _),
    (11, pop as _),
];
pub const DOMAINS: &[(usize, *const ())] = &[
    (1, mark_in_domain as _),
    (2, start_in_domain as _),
    (3, end_in_domain as _),
    (4, push_in_domain as _),
    (5, pop_in_domain as _),
    (10, register_text as _),
    (12, create_domain as _),
];

/// What a push or pop answers when nothing counts the depth, as with no tool at all.
const DEPTH_NOT_TRACKED: c_int = -2;
const DEFAULT_DOMAIN: u64 = 0;
const PLAIN_MESSAGE: i32 = 1;
const REGISTERED_MESSAGE: i32 = 3;
const MAX_NAME_BYTES: usize = 200;
/// Names such as "step 17" never repeat, and must leave room in the table of texts for files and kernels.
const LAST_NAME_ID: u32 = 100_000;

static OUT_OF_NAMES: AtomicBool = AtomicBool::new(false);
static LAST_RANGE: AtomicU64 = AtomicU64::new(0);

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_kind: i32,
    message: Text,
}

/// A C string from the program, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn id(self) -> u32 {
        if self.0.is_null() || OUT_OF_NAMES.load(Ordering::Relaxed) {
            return 0;
        }
        // SAFETY: NVTX asks its callers for a C string.
        let bytes = unsafe { CStr::from_ptr(self.0) }.to_bytes();
        let id = intern::text(&String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME_BYTES)]));
        if id > LAST_NAME_ID {
            OUT_OF_NAMES.store(true, Ordering::Relaxed);
        }
        id
    }
}

fn name_in(attributes: Option<&Attributes>) -> u32 {
    match attributes.filter(|attributes| usize::from(attributes.size) >= size_of::<Attributes>()) {
        Some(Attributes { message_kind: PLAIN_MESSAGE, message, .. }) => message.id(),
        Some(Attributes { message_kind: REGISTERED_MESSAGE, message, .. }) => message.0.addr() as u32,
        _ => 0,
    }
}

fn annotate(kind: Kind, key: u64, name: impl FnOnce() -> u32) {
    record::with_recorder(|thread| {
        thread.record(event::Kind::Annotation(Annotation { kind: kind.into(), name: name(), key }), Stacks::None);
    });
}

fn start_range(name: impl FnOnce() -> u32) -> u64 {
    let range = LAST_RANGE.fetch_add(1, Ordering::Relaxed) + 1;
    annotate(Kind::Start, range, name);
    range
}

extern "C" fn mark(name: Text) {
    annotate(Kind::Mark, DEFAULT_DOMAIN, || name.id());
}

extern "C" fn mark_with_attributes(attributes: Option<&Attributes>) {
    mark_in_domain(DEFAULT_DOMAIN, attributes);
}

extern "C" fn mark_in_domain(domain: u64, attributes: Option<&Attributes>) {
    annotate(Kind::Mark, domain, || name_in(attributes));
}

extern "C" fn start(name: Text) -> u64 {
    start_range(|| name.id())
}

extern "C" fn start_with_attributes(attributes: Option<&Attributes>) -> u64 {
    start_range(|| name_in(attributes))
}

extern "C" fn start_in_domain(_domain: u64, attributes: Option<&Attributes>) -> u64 {
    start_with_attributes(attributes)
}

extern "C" fn end(range: u64) {
    annotate(Kind::End, range, || 0);
}

extern "C" fn end_in_domain(_domain: u64, range: u64) {
    end(range);
}

extern "C" fn push(name: Text) -> c_int {
    annotate(Kind::Push, DEFAULT_DOMAIN, || name.id());
    DEPTH_NOT_TRACKED
}

/// The name is not read, but the range must be there for its pop.
extern "C" fn push_wide(_name: *const u32) -> c_int {
    push_with_attributes(None)
}

extern "C" fn push_with_attributes(attributes: Option<&Attributes>) -> c_int {
    push_in_domain(DEFAULT_DOMAIN, attributes)
}

extern "C" fn push_in_domain(domain: u64, attributes: Option<&Attributes>) -> c_int {
    annotate(Kind::Push, domain, || name_in(attributes));
    DEPTH_NOT_TRACKED
}

extern "C" fn pop() -> c_int {
    pop_in_domain(DEFAULT_DOMAIN)
}

extern "C" fn pop_in_domain(domain: u64) -> c_int {
    annotate(Kind::Pop, domain, || 0);
    DEPTH_NOT_TRACKED
}

/// The handles of texts and domains are opaque to the program, so a text's id serves.
extern "C" fn register_text(_domain: u64, text: Text) -> u64 {
    create_domain(text)
}

extern "C" fn create_domain(name: Text) -> u64 {
    sys::if_recording(|| name.id()).unwrap_or(0).into()
}
