//! Which stretches of the run are drawn. Times are nanoseconds since the trace began.

use std::ops::Range;

/// A generous average, so that a file which follows the plan stays under its cap.
const BYTES_PER_EVENT: u64 = 100;

#[derive(Clone, Copy)]
pub struct Limits {
    pub from: u64,
    pub to: Option<u64>,
    pub most_bytes: u64,
}

/// Stands for `events` events from `time` on.
#[derive(Clone, Copy)]
pub struct Sample {
    pub time: u64,
    pub events: u64,
}

pub struct Window {
    pub asked: Range<u64>,
    /// In order, and apart.
    kept: Vec<Range<u64>>,
}

impl Window {
    /// Keeps what was asked for. If that is too much, it keeps as many events on each side of every anchor, and at both
    /// ends, as the cap allows.
    pub fn choose(limits: Limits, length: u64, mut samples: Vec<Sample>, anchors: Vec<u64>) -> Self {
        let asked = limits.from..limits.to.unwrap_or(u64::MAX).min(length.saturating_add(1));
        samples.retain(|sample| asked.contains(&sample.time));
        samples.sort_unstable_by_key(|sample| sample.time);
        let ends = [asked.start, asked.end.saturating_sub(1)];
        let anchors = anchors.into_iter().filter(|time| asked.contains(time)).chain(ends);
        let mut centres: Vec<_> = anchors.map(|time| samples.partition_point(|sample| sample.time <= time)).collect();
        centres.sort_unstable();

        let affordable = |radius: &usize| {
            let events = around(&centres, *radius, samples.len()).into_iter().flat_map(|range| &samples[range]);
            events.map(|sample| sample.events).sum::<u64>() <= limits.most_bytes / BYTES_PER_EVENT
        };
        let radius = Vec::from_iter(1..=samples.len()).partition_point(affordable).max(1);
        let time = |index: usize| match samples.get(index) {
            _ if index == 0 => asked.start,
            Some(sample) => sample.time,
            None => asked.end,
        };
        let kept = around(&centres, radius, samples.len()).into_iter().map(|range| time(range.start)..time(range.end));
        Self { kept: if samples.is_empty() { vec![asked.clone()] } else { kept.collect() }, asked }
    }

    #[inline]
    pub fn shows(&self, start: u64, duration: u64) -> bool {
        let next = self.kept.get(self.kept.partition_point(|range| range.end <= start));
        next.is_some_and(|range| range.start <= start.saturating_add(duration))
    }

    /// What was asked for and is not kept.
    pub fn gaps(&self) -> Vec<Range<u64>> {
        self.kept.windows(2).map(|pair| pair[0].end..pair[1].start).filter(|gap| !gap.is_empty()).collect()
    }
}

/// The indexes below `length` that are within `radius` of one of the sorted `centres`, as ranges that are apart.
fn around(centres: &[usize], radius: usize, length: usize) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for centre in centres {
        let range = centre.saturating_sub(radius)..(centre + radius).min(length);
        match ranges.last_mut() {
            Some(last) if range.start <= last.end => last.end = range.end,
            _ => ranges.push(range),
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_event_a_tick(from: u64, to: Option<u64>, affordable_events: u64, anchors: &[u64]) -> Window {
        let samples = (0..1000).map(|time| Sample { time, events: 1 }).collect();
        Window::choose(
            Limits { from, to, most_bytes: affordable_events * BYTES_PER_EVENT },
            999,
            samples,
            anchors.into(),
        )
    }

    #[test]
    fn a_run_that_fits_is_kept_whole() {
        let window = one_event_a_tick(0, None, 1000, &[500]);
        assert!((0..1000).all(|time| window.shows(time, 0)) && window.gaps().is_empty());
    }

    #[test]
    fn a_long_run_keeps_its_ends_and_the_surroundings_of_findings() {
        let window = one_event_a_tick(0, None, 101, &[500]);
        assert_eq!(window.gaps(), [26..476, 526..975]);
        assert!(window.shows(500, 0) && !window.shows(300, 10) && window.shows(300, 200));
    }

    #[test]
    fn findings_outside_the_range_asked_for_take_none_of_the_room() {
        let window = one_event_a_tick(100, Some(200), 100, &[500]);
        assert_eq!((0..1000).filter(|&time| window.shows(time, 0)).collect::<Vec<_>>(), Vec::from_iter(100..200));
    }
}
