//! Tells from a file's first bytes what it is.

use graphwatch_protos::frame::MARKER;
use prost::encoding::decode_varint;

use super::decode::for_each_field;
use super::problem::Problem;

/// The key of `Trace.packet`, the only field of a Perfetto trace.
const PERFETTO_PACKET_KEY: u8 = 0x0a;

/// Formats that may hold a trace, with where their magic bytes lie. They store much of one unchanged, so it would pass
/// for a damaged trace.
const WRAPPERS: [(&str, usize, &[u8]); 16] = [
    ("compressed with zstd", 0, b"\x28\xb5\x2f\xfd"),
    ("compressed with zstd or lz4", 1, b"\x2a\x4d\x18"),
    ("compressed with lz4", 0, b"\x04\x22\x4d\x18"),
    ("compressed with lz4", 0, b"\x02\x21\x4c\x18"),
    ("compressed with xz", 0, b"\xfd7zXZ\0"),
    ("compressed with bzip2", 0, b"BZh"),
    ("compressed with lzip", 0, b"LZIP"),
    ("compressed with lzop", 0, b"\x89LZO"),
    ("compressed with snappy", 4, b"sNaPpY"),
    ("compressed with gzip twice", 0, b"\x1f\x8b\x08"),
    ("a zip archive", 0, b"PK\x03\x04"),
    ("a 7z archive", 0, b"7z\xbc\xaf\x27\x1c"),
    ("a rar archive", 0, b"Rar!\x1a"),
    ("a tar archive", 257, b"ustar"),
    ("a cpio archive", 0, b"07070"),
    ("an ar archive", 0, b"!<arch>\n"),
];

/// Whether `head` begins with the chunk marker, or ends inside it.
pub fn starts_like_a_trace(head: &[u8]) -> bool {
    !head.is_empty() && (head.starts_with(&MARKER) || MARKER.starts_with(head))
}

/// Names a format that is easily mistaken for ours.
pub fn recognize(head: &[u8]) -> Option<Problem> {
    if starts_like_a_trace(head) {
        return None;
    }
    let wraps =
        |&&(_, offset, magic): &&(&str, usize, &[u8])| head.get(offset..).is_some_and(|it| it.starts_with(magic));
    if let Some((name, ..)) = WRAPPERS.iter().find(wraps) {
        let advice = format!("it is {name}: unpack it first, or pipe the trace in it to `graphwatch analyze -`");
        return Some(Problem::Unreadable(std::io::Error::other(advice)));
    }
    is_perfetto(head).then_some(Problem::Perfetto)
}

/// Nothing but well-formed packets, the last of which may reach past `head`.
fn is_perfetto(mut head: &[u8]) -> bool {
    let mut packets = 0;
    while let Some(key) = head.split_off_first() {
        if *key != PERFETTO_PACKET_KEY {
            return false;
        }
        let Some(packet) = decode_varint(&mut head).ok().and_then(|length| head.split_off(..length as usize)) else {
            break;
        };
        if packet.is_empty() || for_each_field(packet, |_| Ok(())).is_err() {
            return false;
        }
        packets += 1;
    }
    packets > 0
}
