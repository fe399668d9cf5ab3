//! Released names in `model`.

use std::cell::OnceCell;
use std::rc::Rc;

use smallvec::SmallVec;

pub use crate::dataflow::Dataflow as Places;
use crate::dataflow::{Dataflow, GraphMemory};
pub use crate::knowledge::frames::{is_cuda_library, is_plumbing, mark_generated};
use crate::knowledge::roles::Roles;
pub use crate::knowledge::{code, kernels};
use crate::model::graphs::OperandRef;
use crate::model::{Action, Buffer, Call, Definitions, EagerAccess, MemoryId, StreamPosition};
pub use crate::process::Process;

#[deprecated = "renamed to `StreamPosition`"]
pub type Moment = StreamPosition;
#[deprecated = "renamed to `EagerAccess`"]
pub type Touch = EagerAccess;
#[deprecated = "renamed to `MemoryId`"]
pub type PlaceId = MemoryId;
#[deprecated = "renamed to `graphs::OperandRef`"]
pub type PortRef = OperandRef;

/// A graph that has replayed since the memory's last eager access.
#[derive(Clone, Copy, Debug)]
pub struct Visitor {
    pub port: OperandRef,
    /// How often it had replayed before that access; or, if that only wrote over its output, before the last read.
    pub earlier_replays: u64,
}

/// A view of one piece of the memory that graphs point to.
#[non_exhaustive]
pub struct Place {
    pub buffer: Rc<Buffer>,
    pub users: Vec<OperandRef>,
    pub visitors: Vec<Visitor>,
    /// The latest eager accesses, one for each stream, address and mode.
    pub touches: SmallVec<[EagerAccess; 2]>,
    /// The last eager access that may have written it, untrusted ones included.
    pub last_write: Option<EagerAccess>,
    /// The free that gave its memory back to the driver.
    pub released: Option<Call>,
    /// Whether a part of it has ever been unmapped.
    pub was_unmapped: bool,
}

impl Place {
    pub fn written_since(&self, sequence: u64) -> bool {
        self.last_write.is_some_and(|write| write.call.sequence > sequence)
    }
}

/// Holds a memory's `Place` from the time that it is asked for until the memory changes.
#[derive(Default)]
pub(crate) struct PlaceView(OnceCell<Box<Place>>);

impl PlaceView {
    pub fn clear(&mut self) {
        self.0.take();
    }
}

fn place_of(memory: &GraphMemory) -> &Place {
    memory.view.0.get_or_init(|| {
        let visitors =
            memory.replayed.iter().map(|it| Visitor { port: it.operand, earlier_replays: it.earlier_replays });
        Box::new(Place {
            buffer: memory.buffer.clone(),
            users: memory.users.clone(),
            visitors: visitors.collect(),
            touches: memory.recent.iter().map(|recent| recent.access).collect(),
            last_write: memory.last_write,
            released: memory.released,
            was_unmapped: memory.was_unmapped,
        })
    })
}

impl Dataflow {
    pub fn get(&self, id: MemoryId) -> Option<&Place> {
        self.memories.get(id).map(place_of)
    }

    pub fn is_empty(&self) -> bool {
        self.memories.is_empty()
    }

    /// The place of a buffer that some live graph points to.
    pub fn of(&self, buffer: &Buffer) -> Option<(MemoryId, &Place)> {
        self.memories.of(buffer).map(|memory| (memory.id, place_of(memory)))
    }

    /// The place in a private pool that `address` points into.
    pub fn in_pool(&self, address: u64) -> Option<&Place> {
        self.memories.in_pool(address).map(place_of)
    }
}

impl Action {
    /// A text; 0 for what is no kernel.
    pub fn kernel_name(&self) -> u32 {
        self.invocation().map_or(0, |invocation| invocation.kernel.name)
    }
}

impl Definitions {
    pub fn is_autograd_thread(&self, thread: u32) -> bool {
        self.is_backward_thread(thread)
    }

    /// Whether the call was made under a runtime that manages its graphs' pool.
    pub fn in_graph_trees(&self, call: &Call) -> bool {
        self.has_role(call, Roles::MANAGES_POOL)
    }
}
