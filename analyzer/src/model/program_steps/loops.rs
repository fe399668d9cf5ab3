//! Finds the program's loops, and which of its nested loops is the step.
//!
//! The sites that run once in a step all have the same count, and run at even intervals. A site in an inner loop over
//! layers has a multiple of that count and runs in bursts; one at the end of an epoch has a fraction of it. So each
//! count is scored by how much of the run its sites span, how evenly, and how much they talk to the host, which inner
//! loops seldom do. The best is the main loop, and the stretches before and after it are searched in the same way.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Activity, Progress, Site};

const MOST_LOOPS: usize = 64;
/// A loop with less than this share of the best one's score, and before all that have more, is start-up.
const MAIN_SHARE: f64 = 0.25;
/// What has stopped within this share of the work after start-up was still warming up: caches were filling.
const WARM_UP_SHARE: f64 = 0.25;

struct Loop {
    steps: u64,
    /// From the start of its first step to the end of its last.
    span: Range<u64>,
    score: f64,
}

/// The outermost repetitions of a run, in order.
pub struct Loops {
    all: Vec<Loop>,
    end: u64,
}

impl Loops {
    pub(super) fn of(sites: Vec<&Site>, end: u64) -> Self {
        let (mut all, mut stretches) = (Vec::new(), vec![sites]);
        while let Some(sites) = stretches.pop()
            && all.len() < MOST_LOOPS
        {
            let Some(found) = best_loop(&sites) else { continue };
            stretches.push(sites.iter().copied().filter(|site| site.last < found.span.start).collect());
            stretches.push(sites.into_iter().filter(|site| site.first >= found.span.end).collect());
            all.push(found);
        }
        all.sort_by_key(|each| each.span.start);
        Self { all, end }
    }

    /// The loops from the end of start-up on.
    fn main(&self) -> &[Loop] {
        let best = self.all.iter().map(|each| each.score).fold(0.0, f64::max);
        let first = self.all.iter().position(|each| each.score >= MAIN_SHARE * best);
        &self.all[first.unwrap_or(0)..]
    }

    /// The steps from the end of start-up on.
    pub fn steps(&self) -> u64 {
        self.main().iter().map(|each| each.steps).sum()
    }

    /// Whether `point` lies before the main loop, or early in the work from there on.
    pub fn is_start_up(&self, point: Progress) -> bool {
        self.main().first().is_some_and(|first| {
            let start = first.span.start as f64;
            (point.0 as f64) < start + WARM_UP_SHARE * (self.end as f64 - start)
        })
    }

    /// The steps of all loops between two points, taking those of one loop to be equally long.
    pub fn between(&self, from: Progress, to: Progress) -> f64 {
        let inside = |Loop { steps, span, .. }: &Loop| {
            let shared = to.0.min(span.end).saturating_sub(from.0.max(span.start));
            *steps as f64 * shared as f64 / (span.end - span.start) as f64
        };
        self.all.iter().map(inside).sum()
    }
}

fn best_loop(sites: &[&Site]) -> Option<Loop> {
    let mut by_count: BTreeMap<u64, Vec<&Site>> = BTreeMap::new();
    sites.iter().for_each(|site| by_count.entry(site.runs).or_default().push(site));
    let candidates = by_count.iter().filter_map(|(&steps, own)| {
        let marker = own.iter().max_by(|a, b| a.even_span().total_cmp(&b.even_span()).then(b.first.cmp(&a.first)))?;
        // Where the trace ends in the middle of a step, the sites that were still to come have one run fewer.
        let together = by_count.range(steps - 1..=steps).flat_map(|(_, sites)| sites);
        let overlapping = together.filter(|site| site.first <= marker.last && marker.first <= site.last);
        let weight: f64 = overlapping.map(|site| weight(site.activity) * site.even_span()).sum();
        let step_length = ((marker.last - marker.first) / (steps - 1)).max(1);
        let score = (weight + marker.even_span()) * (steps as f64).sqrt();
        Some(Loop { steps, span: marker.first..marker.last + step_length, score })
    });
    candidates.max_by(|a, b| a.score.total_cmp(&b.score))
}

/// How much more than any number of launches it says of a loop that this is in it.
fn weight(activity: Activity) -> f64 {
    match activity {
        Activity::Backward => 32.0,
        Activity::Replay => 16.0,
        Activity::Transfer | Activity::Sync => 4.0,
        Activity::Launch(_) => 0.0,
    }
}

impl Site {
    /// The progress between its first and last run if they are evenly spaced, and less as they come in bursts.
    fn even_span(&self) -> f64 {
        let span = (self.last - self.first) as f64;
        let evenness = span * span / (self.squared_gaps * (self.runs - 1) as f64).max(1.0);
        span * evenness
    }
}
