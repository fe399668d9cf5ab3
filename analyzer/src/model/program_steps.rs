//! The program's repeating unit of work, such as a training step or a decode step, found without annotations.
//!
//! Call sites that run once in a step all have the same count. Those in an inner loop over layers have a multiple of
//! it, and those at the end of an epoch a fraction. The step is the count with the most weight: a `backward()`, replay,
//! transfer or sync weighs more than any number of launches, since inner loops seldom talk to the host. The first site
//! with that count marks the steps. When it falls silent, the program has moved on to another loop.

use std::collections::BTreeMap;

use graphwatch_protos::trace::event::Kind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Action, Call, Effect, KernelId, StackId, Step};

const MOST_SITES: usize = 1 << 14;
const MOST_LOOPS: usize = 256;
/// A loop has ended when its marker has been silent for this many of its steps, and for this much work.
const SILENT_STEPS: u64 = 32;
const LEAST_SILENCE: u64 = 64;
/// What has stopped within this share of the main loop's steps was part of start-up.
const WARM_UP_SHARE: f64 = 0.25;
/// A site that has run this often is warm.
const WARM_RUNS: u64 = 3;

/// How far the program has come, in launches, replays, transfers and syncs. Time is no measure: start-up is slow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Progress(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Activity {
    Backward,
    Replay,
    Transfer,
    Sync,
    /// `None` for a memset or a copy within the device.
    Launch(Option<KernelId>),
}

impl Activity {
    #[inline]
    fn of(step: &Step) -> Option<Self> {
        Some(match (&step.effect, &step.event.kind) {
            (Effect::Ran(work, _), _) => match work.action {
                Action::Copy { .. } if work.has_host_side() => Self::Transfer,
                _ => Self::Launch(work.action.kernel()),
            },
            (Effect::Replayed(..), _) => Self::Replay,
            (_, Some(Kind::BackwardCall(_))) => Self::Backward,
            // A query is repeated as often as its caller polls.
            (_, Some(Kind::HostSync(sync))) if !sync.query => Self::Sync,
            _ => return None,
        })
    }

    fn weight(self) -> u64 {
        match self {
            Self::Backward => 32,
            Self::Replay | Self::Transfer | Self::Sync => 8,
            Self::Launch(_) => 0,
        }
    }
}

type SiteKey = (StackId, Activity);

#[derive(Default)]
struct Site {
    /// Its runs in the current loop, and the first and latest of them.
    runs: Runs,
    latest: u64,
    /// Its runs since the marker's latest.
    since_marker: Runs,
    total: u64,
    /// The sequence number of the run that made it warm.
    warm_from: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Runs {
    count: u64,
    first: u64,
}

impl Runs {
    fn add(&mut self, now: u64) {
        if self.count == 0 {
            self.first = now;
        }
        self.count += 1;
    }
}

/// A stretch of the run with one marker.
#[derive(Clone, Copy)]
struct Loop {
    marker: SiteKey,
    steps: u64,
    /// Where its first and its last step begin.
    first: u64,
    last: u64,
}

impl Loop {
    fn step_length(&self) -> f64 {
        (self.last - self.first).max(1) as f64 / (self.steps.max(2) - 1) as f64
    }
}

#[derive(Default)]
pub struct ProgramSteps {
    now: u64,
    sites: FxHashMap<SiteKey, Site>,
    ended: Vec<Loop>,
    current: Option<Loop>,
    /// Where the current loop's counts begin, when its marker is next chosen, and when it counts as silent.
    counted_from: u64,
    next_choice: u64,
    silent_from: u64,
    set_ups: u64,
    /// The names of the kernels that have been looked up.
    kernels: FxHashSet<u32>,
}

impl ProgramSteps {
    #[inline]
    pub fn follow(&mut self, step: &Step) {
        match (Activity::of(step), &step.event.kind) {
            (Some(activity), _) => self.add(activity, &step.call),
            (_, Some(Kind::CaptureBegin(_) | Kind::ModuleLoad(_) | Kind::Compile(_) | Kind::Lost(_))) => {
                self.set_ups += 1
            }
            (_, Some(Kind::FunctionLookup(lookup))) => self.set_ups += u64::from(self.kernels.insert(lookup.name)),
            _ => {}
        }
    }

    fn add(&mut self, activity: Activity, call: &Call) {
        self.now += 1;
        let (key, now) = ((call.stack.site(), activity), self.now);
        let site = self.sites.entry(key).or_default();
        site.runs.add(now);
        site.total += 1;
        if site.total == WARM_RUNS {
            site.warm_from = Some(call.sequence);
        }
        if let Some(current) = &mut self.current {
            if site.latest <= current.last {
                site.since_marker = Runs::default();
            }
            site.since_marker.add(now);
            if current.marker == key {
                (current.steps, current.last) = (current.steps + 1, now);
                self.silent_from = silence_after(current);
            }
        }
        site.latest = now;
        if now >= self.next_choice || (self.current.is_some() && now >= self.silent_from) {
            self.reconsider();
        }
    }

    #[cold]
    fn reconsider(&mut self) {
        if let Some(current) = self.current.take_if(|_| self.now >= self.silent_from) {
            if self.ended.len() == MOST_LOOPS {
                // The first loops tell where start-up ends, so two later ones become one.
                let merged = self.ended.remove(MOST_LOOPS / 2);
                let earlier = &mut self.ended[MOST_LOOPS / 2 - 1];
                (earlier.steps, earlier.last) = (earlier.steps + merged.steps, merged.last);
            }
            self.ended.push(current);
            self.counted_from = current.last;
            for site in self.sites.values_mut() {
                site.runs = if site.latest > current.last { site.since_marker } else { Runs::default() };
            }
        }
        if self.sites.len() > MOST_SITES {
            self.sites.retain(|_, site| site.runs.count > 1);
        }
        self.current = self.choose();
        self.silent_from = self.current.as_ref().map_or(u64::MAX, silence_after);
        // A choice looks at every site, so choices get rarer as the loop goes on.
        self.next_choice = self.now + ((self.now - self.counted_from) / 4).max(self.sites.len() as u64 / 4).max(1);
    }

    fn choose(&self) -> Option<Loop> {
        let recurring = || self.sites.iter().filter(|(_, site)| site.runs.count >= 2);
        let mut weights: BTreeMap<u64, u64> = BTreeMap::new();
        for ((_, activity), site) in recurring() {
            *weights.entry(site.runs.count).or_default() += activity.weight();
        }
        // In the middle of a step, the sites that are still to come have one run fewer.
        let score = |count: u64| {
            let weight = 1 + weights.range(count - 1..=count).map(|(_, weight)| weight).sum::<u64>();
            u128::from(weight).pow(2) * u128::from(count)
        };
        let steps = weights.keys().copied().max_by_key(|&count| score(count))?;
        let candidates = recurring().filter(|(_, site)| site.runs.count == steps);
        let (&marker, site) = candidates.min_by_key(|(_, site)| site.runs.first)?;
        Some(Loop { marker, steps, first: site.runs.first, last: site.latest })
    }

    fn loops(&self) -> impl Iterator<Item = &Loop> {
        self.ended.iter().chain(&self.current)
    }

    pub fn progress(&self) -> Progress {
        Progress(self.now)
    }

    /// Grows whenever the program loads or compiles code or begins a capture, which a steady state does not.
    pub fn set_ups(&self) -> u64 {
        self.set_ups
    }

    /// Whether `point` lies before the main loop, or among its first steps, in which caches fill. This is as far as the
    /// trace so far shows.
    pub fn is_start_up(&self, point: Progress) -> bool {
        let Some(start) = self.start_of_main_loop() else { return false };
        point < start || self.between(start, point) < WARM_UP_SHARE * self.between(start, self.progress())
    }

    /// The main loop is the one that has done the most work.
    fn start_of_main_loop(&self) -> Option<Progress> {
        let mut by_marker: FxHashMap<SiteKey, (u64, u64)> = FxHashMap::default();
        for each in self.loops() {
            by_marker.entry(each.marker).or_insert((0, each.first)).0 += each.last - each.first;
        }
        by_marker.into_values().max().map(|(_, first)| Progress(first))
    }

    /// The steps of all loops between two points, taking those of one loop to be equally long.
    pub fn between(&self, from: Progress, to: Progress) -> f64 {
        let inside = |each: &Loop| {
            let end = each.last as f64 + each.step_length();
            ((to.0 as f64 + 1.0).min(end) - from.0.max(each.first) as f64).max(0.0) / each.step_length()
        };
        self.loops().map(inside).sum()
    }

    /// The steps since the main loop began.
    pub fn count(&self) -> u64 {
        let start = self.start_of_main_loop();
        self.loops().filter(|each| Some(Progress(each.first)) >= start).map(|each| each.steps).sum()
    }

    /// The stacks that had launched work several times before `call`.
    pub fn warm_before(&self, call: &Call) -> impl Iterator<Item = StackId> {
        let is_warm = |site: &Site| site.warm_from.is_some_and(|from| from < call.sequence);
        self.sites.iter().filter(move |(_, site)| is_warm(site)).map(|((stack, _), _)| *stack)
    }
}

fn silence_after(current: &Loop) -> u64 {
    current.last + ((SILENT_STEPS as f64 * current.step_length()) as u64).max(LEAST_SILENCE)
}
