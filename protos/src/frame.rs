//! The self-checking frame around each chunk.
//!
//! Many processes append to one file, so the file has no header of its own: it is a run of frames, each written by
//! one `write`. Numbers are little-endian.
//!
//! | Offset | Bytes | Field |
//! |---|---|---|
//! | 0 | 8 | [`MARKER`], to resynchronize on after damage |
//! | 8 | 2 | format version |
//! | 10 | 2 | codec: 0 none, 1 zstd |
//! | 12 | 4 | payload length as stored |
//! | 16 | 4 | payload length when unpacked |
//! | 20 | 8 | run: shared by one process tree |
//! | 28 | 8 | process instance: new after each fork and exec |
//! | 36 | 4 | CRC-32 of the stored payload |
//! | 40 | 4 | CRC-32 of the 40 bytes above |
//!
//! Every version keeps this header's size, marker, version and checksum where they are, so that any reader can tell a
//! newer frame from a damaged one.

pub const MARKER: [u8; 8] = *b"\x89GWATCH\n";
pub const FORMAT_VERSION: u16 = 1;
pub const HEADER_BYTES: usize = 44;
/// The most that a payload may take, stored or unpacked.
pub const MAX_PAYLOAD_BYTES: usize = 8 << 20;

const CODEC_NONE: u16 = 0;
const CODEC_ZSTD: u16 = 1;
const ZSTD_LEVEL: i32 = 1;

/// Who wrote a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub run: u64,
    pub process: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("no chunk marker")]
    NoMarker,
    #[error("the checksum does not match")]
    Checksum,
    #[error("format version {0}, and this graphwatch reads up to version {FORMAT_VERSION}")]
    NewerVersion(u16),
    #[error("a chunk of {0} bytes, past the limit of {MAX_PAYLOAD_BYTES}")]
    TooLarge(usize),
    #[error("the payload does not unpack")]
    Unpack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub origin: Origin,
    pub stored_bytes: usize,
    pub unpacked_bytes: usize,
    codec: u16,
    payload_checksum: u32,
}

impl Header {
    /// The header for a payload stored as it is. It does not allocate, so a signal handler may use it.
    pub fn plain(origin: Origin, payload: &[u8]) -> Self {
        Self::describing(origin, CODEC_NONE, payload, payload.len())
    }

    fn describing(origin: Origin, codec: u16, stored: &[u8], unpacked_bytes: usize) -> Self {
        Self { origin, stored_bytes: stored.len(), unpacked_bytes, codec, payload_checksum: crc32fast::hash(stored) }
    }

    /// Whether `stored` is the payload that this header was written for.
    pub fn matches(&self, stored: &[u8]) -> bool {
        crc32fast::hash(stored) == self.payload_checksum
    }

    pub fn to_bytes(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[..8].copy_from_slice(&MARKER);
        bytes[8..10].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
        bytes[10..12].copy_from_slice(&self.codec.to_le_bytes());
        bytes[12..16].copy_from_slice(&(self.stored_bytes as u32).to_le_bytes());
        bytes[16..20].copy_from_slice(&(self.unpacked_bytes as u32).to_le_bytes());
        bytes[20..28].copy_from_slice(&self.origin.run.to_le_bytes());
        bytes[28..36].copy_from_slice(&self.origin.process.to_le_bytes());
        bytes[36..40].copy_from_slice(&self.payload_checksum.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..40]);
        bytes[40..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub fn parse(bytes: &[u8; HEADER_BYTES]) -> Result<Self, FrameError> {
        fn field<const N: usize>(bytes: &[u8; HEADER_BYTES], at: usize) -> [u8; N] {
            std::array::from_fn(|index| bytes[at + index])
        }
        if bytes[..8] != MARKER {
            return Err(FrameError::NoMarker);
        }
        if crc32fast::hash(&bytes[..40]) != u32::from_le_bytes(field(bytes, 40)) {
            return Err(FrameError::Checksum);
        }
        let version = u16::from_le_bytes(field(bytes, 8));
        if version > FORMAT_VERSION {
            return Err(FrameError::NewerVersion(version));
        }
        let header = Self {
            origin: Origin { run: u64::from_le_bytes(field(bytes, 20)), process: u64::from_le_bytes(field(bytes, 28)) },
            stored_bytes: u32::from_le_bytes(field(bytes, 12)) as usize,
            unpacked_bytes: u32::from_le_bytes(field(bytes, 16)) as usize,
            codec: u16::from_le_bytes(field(bytes, 10)),
            payload_checksum: u32::from_le_bytes(field(bytes, 36)),
        };
        match header.stored_bytes.max(header.unpacked_bytes) {
            size if size > MAX_PAYLOAD_BYTES => Err(FrameError::TooLarge(size)),
            _ => Ok(header),
        }
    }
}

/// Turns payloads into frames, reusing its buffers.
#[derive(Default)]
pub struct Packer {
    compressor: Option<zstd::bulk::Compressor<'static>>,
    packed: Vec<u8>,
    frame: Vec<u8>,
}

impl Packer {
    /// A whole frame, compressed where that helps. `payload` is at most [`MAX_PAYLOAD_BYTES`].
    pub fn pack(&mut self, origin: Origin, payload: &[u8]) -> &[u8] {
        if self.compressor.is_none() {
            self.compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL).ok();
        }
        self.packed.clear();
        self.packed.reserve(payload.len());
        let packed_bytes =
            self.compressor.as_mut().and_then(|zstd| zstd.compress_to_buffer(payload, &mut self.packed).ok());
        let (codec, stored) = match packed_bytes {
            Some(bytes) if bytes < payload.len() => (CODEC_ZSTD, self.packed.as_slice()),
            _ => (CODEC_NONE, payload),
        };
        self.frame.clear();
        self.frame.extend(Header::describing(origin, codec, stored, payload.len()).to_bytes());
        self.frame.extend(stored);
        &self.frame
    }
}

/// Checks and unpacks stored payloads, reusing its buffer.
#[derive(Default)]
pub struct Unpacker {
    decompressor: zstd::bulk::Decompressor<'static>,
    unpacked: Vec<u8>,
}

impl Unpacker {
    pub fn unpack<'a>(&'a mut self, header: &Header, stored: &'a [u8]) -> Result<&'a [u8], FrameError> {
        if !header.matches(stored) {
            return Err(FrameError::Checksum);
        }
        if header.codec == CODEC_NONE {
            return Ok(stored);
        }
        self.unpacked.clear();
        self.unpacked.reserve_exact(header.unpacked_bytes);
        match self.decompressor.decompress_to_buffer(stored, &mut self.unpacked) {
            Ok(bytes) if header.codec == CODEC_ZSTD && bytes == header.unpacked_bytes => Ok(&self.unpacked),
            _ => Err(FrameError::Unpack),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGIN: Origin = Origin { run: 7, process: 9 };

    fn open(frame: &[u8]) -> Result<Vec<u8>, FrameError> {
        let (header, stored) = frame.split_first_chunk().unwrap();
        let header = Header::parse(header)?;
        assert_eq!((header.origin, header.stored_bytes), (ORIGIN, stored.len()));
        Unpacker::default().unpack(&header, stored).map(<[u8]>::to_vec)
    }

    #[test]
    fn a_payload_survives_whether_or_not_it_compresses() {
        for payload in [vec![], vec![1, 2, 3], vec![5; 10_000]] {
            assert_eq!(open(Packer::default().pack(ORIGIN, &payload)), Ok(payload));
        }
    }

    #[test]
    fn every_flipped_bit_is_noticed() {
        let frame = Packer::default().pack(ORIGIN, &[5; 1000]).to_vec();
        for bit in 0..frame.len() * 8 {
            let mut damaged = frame.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(open(&damaged), Err(FrameError::NoMarker | FrameError::Checksum)), "bit {bit}");
        }
    }

    #[test]
    fn a_newer_version_is_told_from_damage() {
        let mut bytes = Header::plain(ORIGIN, &[]).to_bytes();
        bytes[8] += 1;
        let checksum = crc32fast::hash(&bytes[..40]);
        bytes[40..].copy_from_slice(&checksum.to_le_bytes());
        assert_eq!(Header::parse(&bytes), Err(FrameError::NewerVersion(FORMAT_VERSION + 1)));
    }
}
