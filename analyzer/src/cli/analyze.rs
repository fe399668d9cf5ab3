//! `graphwatch analyze`: replay traces and print the report.

use std::path::PathBuf;

use anyhow::Result;

use super::options::{Format, ReportOptions};
use super::terminal::{self, Stream};
use super::timeline::Analysed;
use crate::input::Traces;
use crate::replay::{Outcome, Replay};
use crate::report::{Input, Report, StackReader};
use crate::rules::RULES;
use crate::summary::Summary;
use crate::timeline::Survey;

const EXAMPLES: &str = "\
Examples:
  graphwatch analyze trace.pb
  graphwatch analyze traces/                                  every rank's trace, in one report
  graphwatch analyze trace.pb.gz --path-map /cluster/job=.    recorded elsewhere
  graphwatch analyze trace.pb --format json --fail-on warning --ignore allocator-churn:data/loader.py

Exits 1 for a finding at or above --fail-on, 2 for unusable input or usage, and otherwise 0.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Analyze {
    /// Trace files, gzipped or not, or folders of them
    #[arg(value_name = "TRACE", default_value = super::recording::DEFAULT_OUTPUT)]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    options: ReportOptions,
}

impl Analyze {
    pub fn execute(self) -> Result<u8> {
        Analysis::of(&self.traces, &self.options)?.print(&self.options, Stream::Stdout)
    }
}

pub struct Analysis {
    pub outcome: Outcome,
    report: Report,
}

impl Analysis {
    pub fn of(paths: &[PathBuf], options: &ReportOptions) -> Result<Self> {
        options.timeline.check()?;
        let mut traces = Traces::open(paths)?;
        if let Some(earlier) = traces.earlier_runs().first() {
            terminal::warn(format_args!("left out the traces of earlier runs, such as {}", earlier.display()));
        }
        traces.report_progress_to(terminal::progress_bar("analyzing"));
        let mut replay = Replay::new(RULES, options.thresholds());
        let mut observers = (Summary::default(), options.timeline.is_wanted().then(Survey::default));
        let damage = traces.scan(|origin, chunk| replay.feed(origin, chunk, &mut observers))?;
        let outcome = replay.finish();
        let (mut summary, survey) = observers;
        summary.finish(&outcome.processes);
        let input = Input { paths: traces.paths().cloned().collect(), damage };
        let mut report = Report::new(&outcome, &summary, &input, &options.filter(), &options.path_map);
        let (processes, stacks) = (&outcome.processes, StackReader::new(&options.path_map));
        let analysed =
            Analysed { traces: &mut traces, survey: &survey.unwrap_or_default(), processes, report: &report, stacks };
        report.timeline = options.timeline.write(paths, analysed)?;
        Ok(Self { outcome, report })
    }

    /// Returns the exit code.
    pub fn print(&self, options: &ReportOptions, stream: Stream) -> Result<u8> {
        stream.print(&match options.format {
            Format::Text => self.report.to_string(),
            Format::Json => self.report.to_json(),
        })?;
        Ok(self.report.worst_severity().is_some_and(|severity| options.fails_on(severity)).into())
    }
}
