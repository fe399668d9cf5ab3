//! Rewrites each trace that it is given with the same chunks, uncompressed.

use std::error::Error;

use graphwatch_protos::frame::{Header, Unpacker};

fn main() -> Result<(), Box<dyn Error>> {
    let mut unpacker = Unpacker::default();
    for path in std::env::args_os().skip(1) {
        let (trace, mut plain) = (std::fs::read(&path)?, Vec::new());
        let mut rest = trace.as_slice();
        while !rest.is_empty() {
            let cut_short = || format!("{} is cut short", path.display());
            let (header, body) = rest.split_first_chunk().ok_or_else(cut_short)?;
            let header = Header::parse(header)?;
            let (stored, after) = body.split_at_checked(header.stored_bytes).ok_or_else(cut_short)?;
            let payload = unpacker.unpack(&header, stored)?;
            plain.extend(Header::plain(header.origin, payload).to_bytes());
            plain.extend(payload);
            rest = after;
        }
        std::fs::write(&path, plain)?;
    }
    Ok(())
}
