//! The recent compiles, frees and GPU fault of a process, kept in case it crashes.

use std::collections::VecDeque;
use std::rc::Rc;

use graphwatch_protos::trace::{MemoryKind, event::Kind, is_sticky};
use rustc_hash::FxHashMap;

use crate::ended_process::site_of;
use crate::finding::Site;
use crate::knowledge::code::{compiler_in, vendor_of};
use crate::model::{Buffer, Call, Effect, Source, Step};
use crate::process::Process;
use crate::words;

const COMPILES_KEPT: usize = 3;
const RELEASES_KEPT: usize = 4096;
const RECENT_NANOSECONDS: u64 = 300_000_000_000;
/// Fewer releases from one place are not worth a line.
const CHURN_RELEASES: u64 = 4;

/// A sentence on an earlier call, with a gap for its age: sometimes only the parent knows when the process died.
pub struct Fact {
    /// The label is the text before the age.
    pub site: Site,
    after_age: &'static str,
}

impl Fact {
    pub fn new(process: &Process, call: &Call, before_age: impl Into<String>, after_age: &'static str) -> Self {
        Self { site: site_of(process, call, before_age), after_age }
    }

    pub fn sentence(&self, time: u64) -> String {
        format!("{} {}{}", self.site.label, words::duration(time.saturating_sub(self.site.time)), self.after_age)
    }
}

struct Release {
    call: Call,
    bytes: u64,
    /// `None` for an unmap.
    buffer: Option<Rc<Buffer>>,
}

#[derive(Default)]
pub struct History {
    compiles: VecDeque<(Call, String)>,
    releases: VecDeque<Release>,
    /// The first call that returned a sticky error, unless the context has ended since.
    pub gpu_failed: Option<Call>,
}

fn push_bounded<T>(queue: &mut VecDeque<T>, most: usize, item: T) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl History {
    pub fn observe(&mut self, process: &Process, Step { event, call, effect, .. }: &Step) {
        if process.in_snapshot {
            return;
        }
        let mut compiled = |what: String| push_bounded(&mut self.compiles, COMPILES_KEPT, (*call, what));
        let mut released =
            |bytes, buffer| push_bounded(&mut self.releases, RELEASES_KEPT, Release { call: *call, bytes, buffer });
        match (&event.kind, effect) {
            _ if is_sticky(event.result) => _ = self.gpu_failed.get_or_insert(*call),
            (Some(Kind::ContextDestroy(_)), _) => self.gpu_failed = None,
            (Some(Kind::Compile(compile)), _) => compiled(format!("{} compiled code", compile.compiler)),
            (Some(Kind::ModuleLoad(load)), _) if !load.embedded && vendor_of(&load.caller).is_none() => {
                compiled(format!("{} loaded code that was made at run time", process.definitions.api(call)));
            }
            (Some(Kind::ChildStart(child)), _) => {
                if let Some(program) = compiler_in(&child.command) {
                    compiled(format!("the compiler {program} ran"));
                }
            }
            (Some(Kind::Unmap(unmap)), _) => released(unmap.bytes, None),
            (_, Effect::Freed(buffer)) if matches!(buffer.source, Source::Driver(_)) => {
                released(buffer.bytes, Some(buffer.clone()));
            }
            _ => {}
        }
    }

    pub fn freed_at(&self, address: u64) -> Option<&Rc<Buffer>> {
        self.releases.iter().rev().flat_map(|release| &release.buffer).find(|buffer| buffer.contains(address))
    }

    /// The latest compile before `time`, and those just before it.
    pub fn compiles(&self, process: &Process, time: u64) -> Option<Fact> {
        let recent: Vec<_> = self.compiles.iter().filter(|(call, _)| is_recent(call, time)).collect();
        let (last, _) = recent.last()?;
        let mut steps: Vec<_> = recent.iter().map(|(_, what)| what.as_str()).collect();
        steps.dedup();
        Some(Fact::new(process, last, steps.join(", then "), " before"))
    }

    /// The place that most often gave memory back to the driver before `time`.
    pub fn churn(&self, process: &Process, time: u64) -> Option<Fact> {
        let mut by_site = FxHashMap::default();
        // A stream-ordered free only returns memory to a pool.
        let pooled = Source::Driver(MemoryKind::StreamOrdered);
        let to_driver = |release: &&Release| release.buffer.as_ref().is_none_or(|buffer| buffer.source != pooled);
        for release in self.releases.iter().filter(to_driver).filter(|release| is_recent(&release.call, time)) {
            let (count, bytes, _) = by_site.entry(release.call.stack.site()).or_insert((0u64, 0u64, release.call));
            (*count, *bytes) = (*count + 1, bytes.saturating_add(release.bytes));
        }
        let (count, bytes, first) = by_site.into_values().max_by_key(|(count, _, first)| (*count, first.sequence))?;
        let (api, bytes) = (process.definitions.api(&first), words::bytes(bytes));
        let what = format!("allocator churn, {count} calls of {api} freed {bytes} in the last");
        (count >= CHURN_RELEASES).then(|| Fact::new(process, &first, what, ""))
    }
}

fn is_recent(call: &Call, time: u64) -> bool {
    time.checked_sub(call.time).is_some_and(|age| age < RECENT_NANOSECONDS)
}
