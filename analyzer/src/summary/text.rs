//! The summary as the text report prints it.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};

use super::shown::{GraphRow, MemoryPeaks, ProcessProfile, Profile};
use crate::escape::printable;
use crate::stacks::ShownFrame;
use crate::words::{bytes, counted, duration};

/// The ranks of a job mostly say the same.
const MOST_PROCESSES: usize = 2;
const MOST_GRAPHS: usize = 12;
const MOST_SITES: usize = 3;
const HEADINGS: [&str; 8] = ["graph", "nodes", "replays", "capture", "GPU median", "p99", "memory", "made at"];

impl Display for Profile {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut telling: Vec<_> = self.0.iter().filter(|process| process.has_figures()).collect();
        telling.sort_by_key(|process| process.graphs.is_empty());
        for process in telling.iter().take(MOST_PROCESSES) {
            let whose = if telling.len() > 1 { format!(" of {}", process.name) } else { String::new() };
            write!(f, "\nsummary{whose}:\n{process}")?;
        }
        match telling.len().saturating_sub(MOST_PROCESSES) {
            0 => Ok(()),
            more => writeln!(f, "\n{} not summarized: --format json has all", counted(more as u64, "more process")),
        }
    }
}

impl ProcessProfile {
    fn has_figures(&self) -> bool {
        !self.graphs.is_empty() || self.memory.peak_reserved_bytes > 0
    }

    fn write_graphs(&self, f: &mut Formatter) -> fmt::Result {
        let mut busiest: Vec<_> = self.graphs.iter().collect();
        busiest.sort_by_key(|row| Reverse((row.gpu.as_ref().map(|gpu| gpu.nanoseconds), row.replays)));
        busiest.truncate(MOST_GRAPHS);
        busiest.sort_by_key(|row| row.graph);
        let rows: Vec<_> =
            [HEADINGS.map(String::from)].into_iter().chain(busiest.iter().map(|row| row.cells())).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        for [figures @ .., place] in &rows {
            for (column, figure) in figures.iter().enumerate() {
                write!(f, "  {figure:>0$}", width(column))?;
            }
            writeln!(f, "  {place}")?;
        }
        match (self.graphs.len() - busiest.len()) as u64 + self.forgotten_graphs {
            0 => Ok(()),
            more => writeln!(f, "  and {}: see --format json", counted(more, "less busy graph")),
        }
    }
}

impl Display for ProcessProfile {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if !self.graphs.is_empty() {
            self.write_graphs(f)?;
        }
        let kernels = self.gpu.kernels;
        if kernels.count > 0 {
            writeln!(f, "  {} ran for {}", counted(kernels.count, "kernel"), duration(kernels.nanoseconds))?;
        }
        if self.gpu.lost_records > 0 {
            writeln!(f, "  GPU time is incomplete: CUPTI dropped {}", counted(self.gpu.lost_records, "record"))?;
        }
        self.memory.fmt(f)
    }
}

impl GraphRow {
    fn cells(&self) -> [String; 8] {
        let dash = || "-".to_owned();
        [
            self.graph.to_string(),
            self.nodes.to_string(),
            self.replays.to_string(),
            duration(self.capture_nanoseconds),
            self.gpu.as_ref().map_or_else(dash, |gpu| duration(gpu.median_nanoseconds)),
            self.gpu.as_ref().map_or_else(dash, |gpu| duration(gpu.p99_nanoseconds)),
            if self.pool_bytes == 0 { dash() } else { bytes(self.pool_bytes) },
            place(self.location.as_deref()),
        ]
    }
}

impl Display for MemoryPeaks {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.peak_reserved_bytes == 0 {
            return Ok(());
        }
        let live = self.peak_live_bytes.map_or_else(String::new, |live| format!(", {} live", bytes(live)));
        writeln!(f, "  peak memory: {} reserved{live}", bytes(self.peak_reserved_bytes))?;
        for site in self.sites.iter().take(MOST_SITES) {
            let allocations = counted(site.allocations, "allocation");
            writeln!(f, "  {:>11}  {} ({allocations})", bytes(site.bytes), place(site.location.as_ref()))?;
        }
        Ok(())
    }
}

fn place(location: Option<&ShownFrame>) -> String {
    location.map_or("an unknown line".into(), |frame| printable(&frame.short_place).into_owned())
}
