//! A real training run, made longer or wider.

use std::collections::HashSet;
use std::path::Path;

use graphwatch_protos::trace::{Definitions, Event, event::Kind};
use graphwatch_tests::{TraceFile, build, read_chunks};
use prost::Message;

/// Each rank repeats the last whole step for about `more_events`, and at least once. The arguments that were new in
/// that step are new each time.
pub fn write(path: &Path, ranks: u64, more_events: u64) {
    let (mut definitions, mut events) = (Definitions::default(), Vec::new());
    for (_, chunk) in read_chunks(&build::source("../examples/traces/train_transformer.pb")) {
        definitions.merge(chunk.definitions.unwrap_or_default().encode_to_vec().as_slice()).unwrap();
        events.extend(chunk.events);
    }
    let backwards: Vec<_> =
        (0..events.len()).filter(|&at| matches!(events[at].kind, Some(Kind::BackwardCall(_)))).collect();
    let &[.., start, end] = backwards.as_slice() else { panic!("the trace has fewer than two steps") };
    let launched = |events: &[Event]| -> HashSet<u32> {
        events
            .iter()
            .filter_map(|event| if let Some(Kind::Launch(launch)) = event.kind { Some(launch.arguments) } else { None })
            .collect()
    };
    let new = &launched(&events[start..end]) - &launched(&events[..start]);
    let arguments = definitions.arguments.iter().filter(|arguments| new.contains(&arguments.id)).cloned().collect();
    let steps = (more_events as usize / (end - start)).max(1);
    let mut file = TraceFile::create(path, ranks as usize);
    file.write(definitions, &events[..start], 1);
    file.write(Definitions { arguments, ..Definitions::default() }, &events[start..end], steps);
}
