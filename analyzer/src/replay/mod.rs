//! Feeds a trace's chunks to one model for each process, and each step of it to the rules.

use std::borrow::Borrow;

use graphwatch_protos::frame::Origin;
use graphwatch_protos::trace::Chunk;
use rustc_hash::FxHashMap;

use crate::finding::Finding;
use crate::model::{Process, Step, Topics};
use crate::rules::{Rule, RuleInfo, Thresholds};

/// Follows a replay without judging it, as the timeline and the summary do. `()` and `None` are nobody, and a pair is both.
pub trait Observer {
    /// `index` is the process's position in [`Outcome::processes`].
    fn observe(&mut self, index: usize, process: &Process, step: &Step, topics: Topics);
}

impl Observer for () {
    fn observe(&mut self, _: usize, _: &Process, _: &Step, _: Topics) {}
}

impl<A: Observer> Observer for Option<A> {
    #[inline(always)]
    fn observe(&mut self, index: usize, process: &Process, step: &Step, topics: Topics) {
        if let Some(observer) = self {
            observer.observe(index, process, step, topics);
        }
    }
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    #[inline(always)]
    fn observe(&mut self, index: usize, process: &Process, step: &Step, topics: Topics) {
        self.0.observe(index, process, step, topics);
        self.1.observe(index, process, step, topics);
    }
}

pub struct Outcome {
    /// The most severe first; within a rule, in the order that it chose.
    pub findings: Vec<Finding>,
    /// Each process as the trace left it, in order of first appearance.
    pub processes: Vec<Process>,
}

struct Judged {
    process: Process,
    rules: Vec<Box<dyn Rule>>,
}

/// By `Topics::index`: the positions of the rules that want such a step. Worked out on first need.
#[derive(Default)]
struct Audiences(Vec<Option<Vec<usize>>>);

impl Audiences {
    #[inline(always)]
    fn of(&mut self, topics: Topics, rules: &[&RuleInfo]) -> &[usize] {
        if self.0.get(topics.index()).is_none_or(Option::is_none) {
            self.work_out(topics, rules);
        }
        self.0[topics.index()].as_deref().unwrap_or_default()
    }

    #[cold]
    fn work_out(&mut self, topics: Topics, rules: &[&RuleInfo]) {
        self.0.resize(self.0.len().max(topics.index() + 1), None);
        self.0[topics.index()] = Some((0..rules.len()).filter(|&rule| rules[rule].topics.meets(topics)).collect());
    }
}

pub struct Replay {
    rules: Vec<&'static RuleInfo>,
    audiences: Audiences,
    thresholds: Thresholds,
    processes: Vec<Judged>,
    positions: FxHashMap<Origin, usize>,
}

impl Replay {
    pub fn new(rules: &[&'static RuleInfo], thresholds: Thresholds) -> Self {
        Self {
            rules: rules.to_vec(),
            audiences: Audiences::default(),
            thresholds,
            processes: Vec::new(),
            positions: FxHashMap::default(),
        }
    }

    pub fn feed(&mut self, origin: Origin, chunk: impl Borrow<Chunk>, observer: &mut impl Observer) {
        let index = *self.positions.entry(origin).or_insert_with(|| {
            let rules = self.rules.iter().map(|rule| (rule.start)(&self.thresholds)).collect();
            self.processes.push(Judged { process: Process::new(origin), rules });
            self.processes.len() - 1
        });
        let Judged { process, rules } = &mut self.processes[index];
        process.advance(chunk, |process, step, topics| {
            for &rule in self.audiences.of(topics, &self.rules) {
                rules[rule].observe(process, step);
            }
            observer.observe(index, process, step, topics);
        });
    }

    pub fn finish(self) -> Outcome {
        let (processes, rules): (Vec<_>, Vec<_>) = self.processes.into_iter().map(|it| (it.process, it.rules)).unzip();
        let mut outcome = Outcome { findings: Vec::new(), processes };
        for (index, (process, rules)) in outcome.processes.iter().zip(rules).enumerate() {
            for (info, mut rule) in self.rules.iter().zip(rules) {
                rule.survey(process, &outcome.processes);
                let found = rule.finish(process).into_iter();
                outcome.findings.extend(found.map(|finding| Finding {
                    rule: info.name,
                    processes: vec![index],
                    ..finding
                }));
            }
        }
        outcome.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        outcome
    }
}
