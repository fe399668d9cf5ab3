//! Draws a trace for the Perfetto UI.
//!
//! It takes two passes. A [`Survey`] rides along with the rules, and once the findings are known it can say which
//! stretches of a long run to keep. A [`Timeline`] then follows a second replay and draws those.

mod annotations;
mod calls;
mod captures;
mod findings;
mod gpu;
mod memory;
mod perfetto;
mod sheet;
mod survey;
mod window;

use std::io::{self, Write};

use perfetto::{Slice, Value, Writer};
use sheet::{Board, Sheet};
pub use survey::Survey;
pub use window::Limits;
use window::Window;

use crate::gpu_time::GpuTime;
use crate::model::{Process, Step, Topics};
use crate::replay::Observer;
use crate::report::{ShownFinding, StackReader};
use crate::words;

/// All that is drawn of one process.
struct Drawing {
    sheet: Sheet,
    gpu_time: GpuTime,
    gpu: gpu::Streams,
    captures: captures::Spans,
    annotations: annotations::Ranges,
    memory: memory::Counters,
    sites: findings::Sites,
}

pub struct Timeline<'a> {
    board: Board<'a>,
    drawings: Vec<Drawing>,
    left_out: Option<String>,
}

impl<'a> Timeline<'a> {
    /// `processes` are the outcome of the replay that `survey` followed.
    pub fn new(
        out: &'a mut dyn Write,
        survey: &Survey,
        processes: &[Process],
        findings: &[ShownFinding],
        limits: Limits,
        mut stacks: StackReader,
    ) -> Self {
        let clocks = survey::Clocks::of(processes);
        let anchors = findings::times(findings, &clocks);
        let window = Window::choose(limits, clocks.length(), survey.samples(&clocks), anchors);
        stacks.prepare(&survey.native_frames(processes));
        let mut board = Board { writer: Writer::new(out), stacks, window, most_bytes: limits.most_bytes };
        let sheets = Sheet::for_each(&mut board.writer, processes, &clocks, survey);
        let mut sites = findings::draw(&mut board, &sheets, findings, &clocks).into_iter();
        let left_out = match limits.from > clocks.length() {
            true => Some(format!("it is empty, since the trace ends after {}", words::duration(clocks.length()))),
            false => draw_gaps(&mut board, &sheets),
        };
        let drawings = sheets.into_iter().map(|sheet| Drawing {
            sheet,
            gpu_time: GpuTime::default(),
            gpu: gpu::Streams::default(),
            captures: captures::Spans::default(),
            annotations: annotations::Ranges::default(),
            memory: memory::Counters::default(),
            sites: sites.next().unwrap_or_default(),
        });
        Self { drawings: drawings.collect(), board, left_out }
    }

    /// Says what was left out, if anything.
    pub fn finish(mut self, processes: &[Process]) -> io::Result<Option<String>> {
        let board = &mut self.board;
        for (drawing, process) in self.drawings.into_iter().zip(processes) {
            let Drawing { mut sheet, mut gpu_time, mut gpu, captures, annotations, .. } = drawing;
            let per_kernel = gpu_time.is_per_kernel();
            gpu_time.finish(process, |timed| gpu.draw(board, &mut sheet, process, &timed, per_kernel));
            captures.finish(board, &mut sheet, process);
            annotations.finish(board, &mut sheet, process);
        }
        let cut = board.is_full().then(|| "it reached its size cap, and lacks what came after".to_owned());
        self.board.writer.finish()?;
        Ok(cut.into_iter().chain(self.left_out).reduce(|cut, gaps| format!("{cut}; {gaps}")))
    }
}

impl Observer for Timeline<'_> {
    fn observe(&mut self, index: usize, process: &Process, step: &Step, topics: Topics) {
        let Some(drawing) = self.drawings.get_mut(index) else { return };
        let Drawing { sheet, gpu_time, gpu, captures, annotations, memory, sites } = drawing;
        let (board, per_kernel) = (&mut self.board, gpu_time.is_per_kernel());
        gpu_time.observe(process, step, |timed| gpu.draw(board, sheet, process, &timed, per_kernel));
        annotations.observe(board, sheet, process, step);
        let shown = !process.in_snapshot && board.shows(sheet.time(step.call.time), step.event.duration);
        memory.observe(board, sheet, process, step, topics, shown);
        let from_capture = captures.observe(sheet, process, step, shown);
        if shown {
            let to_gpu = gpu_time.is_timed(step).then(|| sheet.arrow_to_gpu(&step.call));
            let from_findings = sites.take(&step.call);
            calls::draw(board, sheet, process, step, from_capture.into_iter().chain(to_gpu), from_findings);
        }
    }
}

/// Marks the stretches that the size cap left out, and sums them up.
fn draw_gaps(board: &mut Board, sheets: &[Sheet]) -> Option<String> {
    let gaps = Some(board.window.gaps()).filter(|gaps| !gaps.is_empty())?;
    for sheet in sheets {
        let track = board.writer.track(sheet.track, "Left out");
        for gap in &gaps {
            let advice = format!("analyze --from {:.3} --to {:.3}", gap.start as f64 / 1e9, gap.end as f64 / 1e9);
            let (start, duration) = (gap.start, gap.end - gap.start);
            let (name, details) = ("left out to keep the file small", &[("to see it", Value::Text(&advice))]);
            board.writer.slice(track, &Slice { category: "gap", name, start, duration, details, arrows: &[] });
        }
    }
    Some(format!(
        "to stay under {}, it keeps the start, the end and the surroundings of findings, and leaves out {} of {}",
        words::bytes(board.most_bytes),
        words::duration(gaps.iter().map(|gap| gap.end - gap.start).sum()),
        words::duration(board.window.asked.end.saturating_sub(board.window.asked.start)),
    ))
}
