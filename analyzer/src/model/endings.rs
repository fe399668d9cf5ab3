//! How a process and its children ended, from the asides in its trace.

use std::collections::VecDeque;

use graphwatch_protos::trace::{Aside, ChildEnd, Crash, aside::Kind};

use super::Tally;

/// Past this, failures make room for crashes, and then the oldest crashes do.
const MOST_CHILDREN: usize = 1024;

/// Each with its time, in CLOCK_MONOTONIC nanoseconds.
#[derive(Clone, Default)]
pub struct Endings {
    pub crash: Option<(u64, Crash)>,
    pub children: VecDeque<(u64, ChildEnd)>,
}

impl Endings {
    pub(crate) fn add(&mut self, Aside { time, kind }: Aside, tally: &mut Tally) {
        match kind {
            Some(Kind::Crash(crash)) => self.crash = Some((time, crash)),
            Some(Kind::ChildEnd(end)) => {
                if self.children.len() == MOST_CHILDREN {
                    self.children.remove(self.children.iter().position(|(_, end)| end.signal == 0).unwrap_or(0));
                }
                self.children.push_back((time, end));
            }
            Some(Kind::LostPreload(child)) => drop(tally.unwatched.insert(child.command)),
            None => {}
        }
    }
}
