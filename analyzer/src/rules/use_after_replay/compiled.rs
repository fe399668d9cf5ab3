//! torch.compile's own "output has been overwritten" error, with the call that its message leaves out.

use graphwatch_protos::trace::OverwrittenOutputAccess;

use crate::finding::{Finding, Severity};
use crate::model::{Buffer, Call, Process, StackId};

/// Where torch.compile takes its outputs' memory back, at the start of the next call.
const RECLAIMING_FUNCTION: &str = "dealloc_current_path_weakrefs";

#[derive(Default)]
pub struct Reclaimed {
    /// The free, and the allocation of what it freed.
    latest: Option<(Call, Call)>,
    known_stack: Option<(StackId, bool)>,
}

impl Reclaimed {
    pub fn follow(&mut self, process: &Process, buffer: &Buffer, free: &Call) {
        if !buffer.is_pooled() || !process.definitions.in_graph_trees(free) {
            return;
        }
        let reclaims = match self.known_stack {
            Some((stack, reclaims)) if stack == free.stack => reclaims,
            _ => process.definitions.python_frames(free).any(|(_, function)| function == RECLAIMING_FUNCTION),
        };
        self.known_stack = Some((free.stack, reclaims));
        if reclaims {
            self.latest = Some((*free, buffer.allocated));
        }
    }

    /// `None` when the refusal had another cause: PyTorch throws the same way for tensors that never had data.
    pub fn describe(&self, process: &Process, access: &OverwrittenOutputAccess, call: &Call) -> Option<Finding> {
        if !access.message.contains("CUDAGraphs") && (self.latest.is_none() || !access.message.is_empty()) {
            return None;
        }
        let finding = Finding::new(
            Severity::Error,
            "an output of a function compiled with CUDA graphs is used after a later call took its memory back",
            "clone the output, outside the compiled function, before the next call; that goes for one passed back in as well",
        )
        .at(process, call, "used here, and PyTorch raised an error");
        Some(match &self.latest {
            Some((free, allocated)) => finding.at(process, free, "this later call invalidated it").at(
                process,
                allocated,
                "this earlier call returned it",
            ),
            None => finding,
        })
    }
}
