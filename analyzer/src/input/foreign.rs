//! Tells from a file's first bytes what it is.

use graphwatch_protos::frame::MARKER;
use prost::encoding::decode_varint;

use super::decode::for_each_field;
use super::problem::Problem;

/// The key of `Trace.packet`, the only field of a Perfetto trace.
const PERFETTO_PACKET_KEY: u8 = 0x0a;

/// Whether `head` begins with the chunk marker, or ends inside it.
pub fn starts_like_a_trace(head: &[u8]) -> bool {
    !head.is_empty() && (head.starts_with(&MARKER) || MARKER.starts_with(head))
}

/// Names a format that is easily mistaken for ours.
pub fn recognize(head: &[u8]) -> Option<Problem> {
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
