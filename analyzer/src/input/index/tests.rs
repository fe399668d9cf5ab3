//! Reading process by process gives what reading in the file's order gives.

use std::io::Write;

use graphwatch_protos::frame::{Header, MAX_PAYLOAD_BYTES, Origin, Packer};
use graphwatch_protos::trace::{Aside, Chunk, Event};
use prost::Message;

use super::{Index, MOST_DECOMPRESSIONS, Undecodable};
use crate::input::{Damage, Harm, InputError, Problem, Traces};

type Read = (Vec<(Origin, Vec<Chunk>)>, Vec<Damage>);

fn pack(process: u64, payload: &[u8]) -> Vec<u8> {
    Packer::default().pack(Origin { run: 1, process }, payload).to_vec()
}

/// The processes take turns, in descending order, and each has an aside after all others have ended.
fn interleaved(processes: u64) -> Vec<Vec<u8>> {
    let events = |count| (0..count).map(|duration| Event { duration, ..Event::default() }).collect();
    let chunks = (0..3).map(|index| Chunk { index, events: events(index + 1), ..Chunk::default() });
    let aside = Chunk { aside: Some(Aside { time: 9, kind: None }), ..Chunk::default() };
    let payloads = chunks.chain([aside]).map(|chunk| chunk.encode_to_vec());
    payloads.flat_map(|payload| (0..processes).rev().map(move |process| pack(process, &payload))).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn by_process(index: &Index) -> Result<Read, InputError> {
    let (mut processes, mut undecodable) = (Vec::new(), Undecodable::default());
    for process in 0..index.process_count() {
        let mut chunks = Vec::new();
        undecodable.append(index.read(process, |_| (), |chunk| chunks.push(chunk.clone()))?);
        processes.push((index.origin(process), chunks));
    }
    Ok((processes, index.damage(&undecodable)))
}

fn assert_agrees(file: Vec<u8>) -> Read {
    let traces = Traces::from_bytes("trace.pb", file).unwrap();
    let mut processes: Vec<(Origin, Vec<Chunk>)> = Vec::new();
    let damage = traces.read(|origin, chunk| match processes.iter_mut().find(|(known, _)| *known == origin) {
        Some((_, chunks)) => chunks.push(chunk),
        None => processes.push((origin, vec![chunk])),
    });
    let expected = (processes, damage.unwrap());
    assert_eq!(by_process(&Index::of(&traces, |_, _| ()).unwrap()).unwrap(), expected);
    expected
}

#[test]
fn interleaved_processes_come_apart_whether_plain_repeated_or_compressed() {
    for count in [1, 3, MOST_DECOMPRESSIONS + 1] {
        let file = interleaved(count as u64).concat();
        for file in [gzip(&file), file.repeat(2), file] {
            let (processes, damage) = assert_agrees(file);
            assert_eq!((processes.len(), damage), (count, vec![]));
            assert!(processes.iter().all(|(_, chunks)| chunks.len() == 4));
        }
    }
}

#[test]
fn damage_at_any_byte_is_reported_alike() {
    let frames = interleaved(2);
    let file = frames.concat();
    for position in frames[0].len() + 1..file.len() {
        let mut damaged = file.clone();
        damaged[position] ^= 0x10;
        assert_eq!(assert_agrees(damaged).1.len(), 1);
        assert_agrees(file[..position].to_vec());
    }
    let packed = gzip(&file);
    assert_eq!(assert_agrees(packed[..packed.len() - 20].to_vec()).1.len(), 1);
}

#[test]
fn a_frame_with_a_good_checksum_and_no_chunk_is_damage() {
    let mut frames = interleaved(2);
    let rubbish = [&Header::plain(Origin { run: 1, process: 1 }, &[0xff]).to_bytes()[..], &[0xff]].concat();
    frames.splice(2..2, [rubbish.clone(), rubbish]);
    frames[6][50] ^= 1;
    let (_, damage) = assert_agrees(frames.concat());
    assert!(matches!(damage[..], [Damage { harm: Harm::Skipped { places: 2, .. }, .. }]), "{damage:?}");
}

#[test]
fn a_file_that_is_cut_after_indexing_is_reported_as_damaged() {
    let (frames, file) = (interleaved(1), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, frames.concat()).unwrap();
    let traces = Traces::open(&[file.path().to_owned()]).unwrap();
    let index = Index::of(&traces, |_, _| ()).unwrap();
    std::fs::write(&file, &frames[0]).unwrap();
    let (processes, damage) = by_process(&index).unwrap();
    let (first_offset, bytes) = (frames[0].len() as u64, frames[1..].concat().len() as u64);
    assert_eq!((processes[0].1.len(), damage[0].harm), (1, Harm::Skipped { places: 1, bytes, first_offset }));
}

#[test]
fn many_processes_share_one_files_limit() {
    let empty_events = [0x3a, 0].repeat(MAX_PAYLOAD_BYTES / 32);
    let file = (0..40).flat_map(|process| pack(process, &empty_events)).collect();
    let traces = Traces::from_bytes("trace.pb", file).unwrap();
    let refused = Index::of(&traces, |_, _| ()).unwrap().read(0, |_| (), |_| ()).err();
    assert!(matches!(refused, Some(InputError { problem: Problem::OverLimit(_), .. })));
}
