//! `graphwatch analyze`: replay traces and print the report.

use std::path::PathBuf;

use anyhow::Result;

use super::options::{ReportFormat, ReportOptions};
use super::reference::ReferenceTrace;
use super::terminal::{self, Stream};
use crate::input::{Index, Traces};
use crate::pipeline::{self, Analyzed};
use crate::report::{Baseline, Report};
use crate::stacks::StackReader;
use crate::words::counted;

const EXAMPLES: &str = "\
Examples:
  graphwatch analyze trace.pb
  graphwatch analyze traces/                                  every rank's trace, in one report
  graphwatch analyze trace.pb --reference eager.pb            also compare with a run without graphs
  graphwatch analyze trace.pb.gz --path-map /cluster/job=.    recorded elsewhere
  graphwatch analyze trace.pb --baseline accepted.txt         only new findings; --write-baseline makes the file
  graphwatch analyze trace.pb --format json --fail-on warning --ignore allocator-churn:data/loader.py

Exits 1 for a finding at or above --fail-on, 2 for unusable input or usage, and otherwise 0.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Analyze {
    /// Trace files, gzipped or not, or folders of them; - reads standard input
    #[arg(value_name = "TRACE", default_value = super::recording::DEFAULT_OUTPUT)]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    options: ReportOptions,
}

impl Analyze {
    pub fn execute(self) -> Result<u8> {
        let analysis = Analysis::prepare(&self.options)?;
        analysis.print(&analysis.of(&self.traces)?, Stream::Stdout)
    }
}

pub fn open_traces(paths: &[PathBuf]) -> Result<Traces> {
    let traces = Traces::open(paths)?;
    if let Some(earlier) = traces.earlier_runs().first() {
        terminal::warn(format_args!("left out the traces of earlier runs, such as {}", earlier.display()));
    }
    Ok(traces)
}

/// The options, with the files that they name.
pub struct Analysis<'a> {
    options: &'a ReportOptions,
    pub reference: Option<ReferenceTrace>,
    baseline: Option<Baseline>,
    baseline_to_write: Option<Baseline>,
}

impl<'a> Analysis<'a> {
    /// Finds mistakes before a program has been run or a large trace read.
    pub fn prepare(options: &'a ReportOptions) -> Result<Self> {
        options.timeline.check()?;
        Ok(Self {
            options,
            baseline: options.findings.read_baseline()?,
            baseline_to_write: options.write_baseline.as_deref().map(Baseline::read_or_new).transpose()?,
            reference: ReferenceTrace::of(options)?,
        })
    }

    pub fn of(&self, paths: &[PathBuf]) -> Result<Report> {
        let (ReportOptions { findings, timeline, .. }, reference) = (self.options, self.reference.as_ref());
        let traces = open_traces(paths)?;
        let index = Index::of(&traces, terminal::progress_bar("indexing"))?;
        let wanted = pipeline::Options {
            thresholds: findings.thresholds(),
            filter: findings.filter(),
            path_map: &findings.path_map,
            wants_timeline: timeline.is_wanted(),
            reference: reference.map(ReferenceTrace::contents),
        };
        let (mut report, first_pass) = pipeline::analyze(&index, &wanted, &terminal::progress_bar("analyzing"))?;
        reference.map_or(Ok(()), |reference| reference.check_likeness(&mut report))?;
        report.unused_paths.iter().for_each(terminal::note);
        // A run in which nothing was checked must not empty the baseline.
        if let Some(baseline) = self.baseline_to_write.as_ref().filter(|_| !report.is_empty()) {
            let findings = counted(baseline.rewrite(&report)? as u64, "finding");
            terminal::note(format_args!("{} now accepts {findings}", baseline.path().display()));
        }
        self.baseline.iter().for_each(|baseline| baseline.apply(&mut report));
        let stacks = StackReader::new(&findings.path_map);
        report.timeline = timeline.write(paths, Analyzed { index: &index, first_pass, report: &report, stacks })?;
        Ok(report)
    }

    /// Returns the exit code.
    pub fn print(&self, report: &Report, stream: Stream) -> Result<u8> {
        let ReportOptions { findings, timeline, .. } = self.options;
        stream.print(&match findings.format {
            ReportFormat::Text => report.to_string(),
            ReportFormat::Json => report.to_json(),
            ReportFormat::Github => report.to_github(),
        })?;
        timeline.open_if_asked()?;
        let fails = report.worst_severity().is_some_and(|severity| findings.fails_on(severity));
        Ok((fails && self.baseline_to_write.is_none()).into())
    }
}
