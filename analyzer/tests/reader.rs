//! The reader on whole, cut, damaged, repeated, foreign and oversized files.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use graphwatch_analyzer::input::{Harm, InputError, Problem, Traces};
use graphwatch_protos::frame::{HEADER_BYTES, Header, MAX_PAYLOAD_BYTES, Origin, Packer};
use graphwatch_protos::trace::{Chunk, Event};
use proptest::prelude::*;
use prost::Message;

const ORIGIN: Origin = Origin { run: 1, process: 1 };

/// Process and index of each chunk that was read.
type Chunks = Vec<(u64, u64)>;

fn frame(process: u64, index: u64) -> Vec<u8> {
    let events = (0..index * 7).map(|duration| Event { duration, thread: 5, ..Event::default() }).collect();
    let chunk = Chunk { index, base_time: index, events, ..Chunk::default() };
    Packer::default().pack(Origin { process, ..ORIGIN }, &chunk.encode_to_vec()).to_vec()
}

/// Two processes that take turns.
fn interleaved() -> (Chunks, Vec<Vec<u8>>) {
    (0..8).map(|turn| (turn % 2, turn / 2)).map(|(process, index)| ((process, index), frame(process, index))).unzip()
}

fn read(traces: &Traces) -> Result<(Chunks, Vec<Harm>), InputError> {
    let mut chunks = Vec::new();
    let damage = traces.read(|origin, chunk| chunks.push((origin.process, chunk.index)))?;
    Ok((chunks, damage.into_iter().map(|damage| damage.harm).collect()))
}

fn read_bytes(bytes: &[u8]) -> Result<(Chunks, Vec<Harm>), Problem> {
    Traces::from_bytes("trace.pb", bytes.to_vec()).and_then(|traces| read(&traces)).map_err(|error| error.problem)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn write(folder: &Path, name: &str, bytes: &[u8]) -> PathBuf {
    fs::write(folder.join(name), bytes).unwrap();
    folder.join(name)
}

/// A header with one field overwritten and its checksum made right again.
fn forged_header(offset: usize, field: &[u8]) -> [u8; HEADER_BYTES] {
    let mut header = Header::plain(ORIGIN, &[]).to_bytes();
    header[offset..offset + field.len()].copy_from_slice(field);
    let mut checksum = flate2::Crc::new();
    checksum.update(&header[..40]);
    header[40..].copy_from_slice(&checksum.sum().to_le_bytes());
    header
}

#[test]
fn a_trace_cut_at_any_byte_gives_its_whole_chunks_and_says_so() {
    let (all, frames) = interleaved();
    let file = frames.concat();
    let ends: Vec<usize> = (1..=frames.len()).map(|count| frames[..count].concat().len()).collect();
    for length in 1..=file.len() {
        let whole = ends.iter().filter(|end| **end <= length).count();
        let outcome = read_bytes(&file[..length]);
        if whole == 0 {
            assert!(matches!(outcome, Err(Problem::NothingIntact)), "{length}: {outcome:?}");
            continue;
        }
        let harm = (ends[whole - 1] < length).then_some(Harm::CutOff { offset: ends[whole - 1] as u64 });
        assert_eq!(outcome.unwrap(), (all[..whole].to_vec(), Vec::from_iter(harm)), "{length}");
    }
}

#[test]
fn any_damaged_byte_costs_exactly_its_chunk() {
    let (all, frames) = interleaved();
    for victim in 0..frames.len() {
        for byte in 0..frames[victim].len() {
            let (mut damaged, mut expected) = (frames.clone(), all.clone());
            damaged[victim][byte] ^= 0x10;
            expected.remove(victim);
            let (bytes, first_offset) = (frames[victim].len() as u64, frames[..victim].concat().len() as u64);
            let harm = Harm::Skipped { places: 1, bytes, first_offset };
            assert_eq!(read_bytes(&damaged.concat()).unwrap(), (expected, vec![harm]));
        }
    }
}

#[test]
fn a_gzip_copy_reads_the_same_and_a_cut_one_says_so() {
    let (all, frames) = interleaved();
    let packed = [gzip(&frames[..3].concat()), gzip(&frames[3..].concat())].concat();
    assert_eq!(read_bytes(&packed).unwrap(), (all.clone(), vec![]));
    let (chunks, harms) = read_bytes(&packed[..packed.len() - 30]).unwrap();
    assert!(chunks.len() >= 3 && all.starts_with(&chunks), "{chunks:?}");
    assert!(matches!(harms[..], [Harm::BrokenGzip { .. }]), "{harms:?}");
}

#[test]
fn copies_and_parts_count_once_in_any_order() {
    let (all, frames) = interleaved();
    let folder = tempfile::tempdir().unwrap();
    let late = write(folder.path(), "a.pb", &frames[4..].concat());
    let early = write(folder.path(), "b.pb", &frames[..6].concat());
    let copy = write(folder.path(), "c.pb.gz", &gzip(&frames[..6].concat()));
    assert_eq!(read(&Traces::open(&[late, early, copy]).unwrap()).unwrap(), (all.clone(), vec![]));
    assert_eq!(read_bytes(&frames.concat().repeat(2)).unwrap(), (all, vec![]));
}

#[test]
fn a_folder_gives_its_traces_and_mentions_an_empty_one() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "job.log", b"hello");
    write(folder.path(), "saved_model.pb", b"another program's");
    let open = || Traces::open(&[folder.path().to_owned()]);
    assert!(matches!(open(), Err(InputError { problem: Problem::NoTracesInFolder, .. })));
    write(folder.path(), "rank0", &frame(0, 0));
    write(folder.path(), "rank1.pb", &frame(1, 0));
    write(folder.path(), "rank2.pb", b"");
    assert_eq!(read(&open().unwrap()).unwrap(), (vec![(0, 0), (1, 0)], vec![Harm::NothingIntact]));
}

#[test]
fn a_second_pass_ignores_what_was_appended_since() {
    let folder = tempfile::tempdir().unwrap();
    let traces = Traces::open(&[write(folder.path(), "trace.pb", &frame(0, 0))]).unwrap();
    let first = read(&traces).unwrap();
    write(folder.path(), "trace.pb", &[frame(0, 0), frame(0, 1)].concat());
    assert_eq!(read(&traces).unwrap(), first);
}

#[test]
fn other_files_are_named_for_what_they_are() {
    assert!(matches!(read_bytes(b""), Err(Problem::Empty)));
    assert!(matches!(read_bytes(b"\nimport torch\n"), Err(Problem::Foreign)));
    assert!(matches!(read_bytes(b"\x89PNG\r\n\x1a\n"), Err(Problem::Foreign)));
    assert!(matches!(read_bytes(&[0x0a, 2, 0x40, 1].repeat(3)), Err(Problem::Perfetto)));
    assert!(matches!(read_bytes(&gzip(&[0x0a, 2, 0x40, 1])), Err(Problem::Perfetto)));
    assert!(matches!(read_bytes(&forged_header(8, &[9, 0])), Err(Problem::NewerFormat(9))));
}

#[test]
fn files_past_a_limit_are_refused() {
    let pack = |payload: &[u8]| Packer::default().pack(ORIGIN, payload).to_vec();
    let long_payload = forged_header(12, &(MAX_PAYLOAD_BYTES as u32 + 1).to_le_bytes()).to_vec();
    let empty_events = pack(&[0x3a, 0].repeat(MAX_PAYLOAD_BYTES / 2));
    let mut filler = vec![0xfa, 0x7f];
    prost::encode_length_delimiter(MAX_PAYLOAD_BYTES - 16, &mut filler).unwrap();
    filler.resize(filler.len() + MAX_PAYLOAD_BYTES - 16, 0);
    let many_events = pack(&[0x3a, 0].repeat(1 << 18)).repeat(40);
    for file in [long_payload, empty_events, many_events, pack(&filler).repeat(100)] {
        let outcome = read_bytes(&file);
        assert!(matches!(outcome, Err(Problem::OverLimit(_))), "{outcome:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn rubbish_and_half_written_frames_between_chunks_lose_nothing(
        gaps in prop::collection::vec((prop::collection::vec(any::<u8>(), 0..40), 0..90usize), 8),
    ) {
        let (all, frames) = interleaved();
        let victim = frame(9, 30);
        let mut file = Vec::new();
        for (frame, (rubbish, written)) in frames.iter().zip(&gaps) {
            file.extend([frame, &victim[..*written], rubbish].concat());
        }
        let (chunks, harms) = read_bytes(&file).unwrap();
        prop_assert_eq!(chunks, all);
        prop_assert_eq!(harms.is_empty(), file == frames.concat());
    }
}
