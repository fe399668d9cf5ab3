//! The memory that live graphs point to, and what has happened to it between their replays.
//!
//! A replay must not cost in proportion to its graph. So a place lists the graphs that have replayed since it was last
//! touched from outside. The next touch empties that list and tells each graph on it, and a graph's next replay looks
//! only at the ports that it was told about.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::graphs::{Graph, GraphId, Graphs, Port};
use super::memory::AddressMap;
use super::{Buffer, Call, Touch};

/// How many different touches a place remembers.
const MOST_TOUCHES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PlaceId(u64);

/// One port of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRef {
    pub graph: GraphId,
    revision: u32,
    pub port: usize,
}

impl PortRef {
    pub fn resolve<'a>(&self, graphs: &'a Graphs) -> Option<(&'a Graph, &'a Port)> {
        let graph = graphs.get(self.graph).filter(|graph| graph.revision == self.revision)?;
        Some((graph, graph.footprint.ports.get(self.port)?))
    }
}

/// A graph that has replayed since the place was last touched from outside.
#[derive(Clone, Copy, Debug)]
pub struct Visitor {
    pub port: PortRef,
    /// How often it had replayed before that touch; or, if that only wrote over its output, before the last read.
    pub earlier_replays: u64,
}

/// One buffer; or, in a private pool, every graph's buffer that starts at one address, since they share their contents.
pub struct Place {
    pub buffer: Rc<Buffer>,
    pub users: Vec<PortRef>,
    pub visitors: Vec<Visitor>,
    /// The latest touches, one for each stream, address and mode.
    pub touches: SmallVec<[Touch; 2]>,
    /// The last touch that may have written it, doubtful ones included.
    pub last_write: Option<Touch>,
    /// The free that gave its memory back to the driver. That ends even a private pool.
    pub released: Option<Call>,
    /// Whether a part of it has ever been unmapped.
    pub was_unmapped: bool,
    /// The visitor whose output was written over unread. torch.compile puts inputs where its outputs will be.
    unread: Option<Visitor>,
    end: u64,
}

impl Place {
    pub fn written_since(&self, sequence: u64) -> bool {
        self.last_write.is_some_and(|write| write.call.sequence > sequence)
    }
}

#[derive(Default)]
pub struct Places {
    all: FxHashMap<PlaceId, Place>,
    by_address: BTreeMap<(u64, PlaceId), u64>,
    pooled: AddressMap<PlaceId>,
    made: u64,
}

impl Places {
    pub fn get(&self, id: PlaceId) -> Option<&Place> {
        self.all.get(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The place of a buffer that some live graph points to.
    pub fn of(&self, buffer: &Buffer) -> Option<(PlaceId, &Place)> {
        let id = buffer.place.get()?;
        Some((id, self.get(id)?))
    }

    /// The place in a private pool that `address` points into. Graphs go on using blocks that the allocator has freed.
    pub fn in_pool(&self, address: u64) -> Option<&Place> {
        let id = self.pooled.at_or_below(address)?;
        self.get(*id).filter(|place| address < place.end)
    }

    /// Lets a new block of a private pool share the place of those that started at its address before.
    pub(super) fn adopt(&self, buffer: &Buffer) {
        buffer.place.set(self.pooled.get(buffer.address).copied());
    }

    pub(super) fn watch(&mut self, buffer: &Rc<Buffer>, graph: GraphId, revision: u32, port: usize) -> PlaceId {
        let shared = self.pooled.get(buffer.address).copied().filter(|_| buffer.is_pooled());
        let id = shared.or(self.of(buffer).map(|(id, _)| id)).unwrap_or_else(|| {
            self.made += 1;
            PlaceId(self.made)
        });
        let place = self.all.entry(id).or_insert_with(|| Place {
            buffer: buffer.clone(),
            users: Vec::new(),
            visitors: Vec::new(),
            touches: buffer.last_write().into_iter().collect(),
            last_write: buffer.last_write(),
            released: None,
            was_unmapped: false,
            unread: None,
            end: 0,
        });
        place.end = place.end.max(buffer.end());
        place.users.push(PortRef { graph, revision, port });
        self.by_address.insert((buffer.address, id), place.end);
        if buffer.is_pooled() {
            self.pooled.insert(buffer.address, id);
        }
        buffer.place.set(Some(id));
        id
    }

    pub(super) fn release(&mut self, id: PlaceId, graph: GraphId, revision: u32) {
        let Some(place) = self.all.get_mut(&id) else { return };
        let is_other = |port: &PortRef| (port.graph, port.revision) != (graph, revision);
        place.users.retain(is_other);
        place.visitors.retain(|visitor| is_other(&visitor.port));
        if place.users.is_empty() {
            let address = place.buffer.address;
            self.all.remove(&id);
            self.by_address.remove(&(address, id));
            self.leave_pool(address, id);
        }
    }

    fn leave_pool(&mut self, address: u64, id: PlaceId) {
        if self.pooled.get(address) == Some(&id) {
            self.pooled.remove(address);
        }
    }

    pub(super) fn count_replay(
        &mut self,
        id: PlaceId,
        graph: GraphId,
        revision: u32,
        port: usize,
        earlier_replays: u64,
    ) {
        if let Some(place) = self.all.get_mut(&id) {
            let port = PortRef { graph, revision, port };
            place
                .visitors
                .push(place.unread.take_if(|unread| unread.port == port).unwrap_or(Visitor { port, earlier_replays }));
        }
    }

    pub(super) fn touch(&mut self, id: PlaceId, touch: Touch, graphs: &mut Graphs) {
        let writes = |visitor: &&Visitor| visitor.port.resolve(graphs).is_some_and(|(_, port)| port.writes);
        let writer = self
            .get(id)
            .filter(|_| !touch.operand.mode.may_read())
            .and_then(|place| place.visitors.iter().rfind(writes).copied().or(place.unread));
        let Some(place) = self.disturb(id, graphs) else { return };
        place.unread = writer;
        if touch.operand.mode.may_write() {
            place.last_write = Some(touch);
        }
        if touch.operand.trusted {
            place.touches.retain(|old| old.operand != touch.operand || old.moment.stream != touch.moment.stream);
            if place.touches.len() == MOST_TOUCHES {
                place.touches.remove(0);
            }
            place.touches.push(touch);
        }
    }

    /// Has every graph that uses the place look at it again at its next replay.
    pub(super) fn disturb(&mut self, id: PlaceId, graphs: &mut Graphs) -> Option<&mut Place> {
        let place = self.all.get_mut(&id)?;
        for visitor in place.visitors.drain(..) {
            if let Some(graph) = graphs.get_mut(visitor.port.graph) {
                graph.changed_ports.push(visitor.port.port);
            }
        }
        Some(place)
    }

    /// The driver took back `start..end`, part of an allocation that begins at `base`: for good, or only its backing.
    pub(super) fn withdraw(&mut self, base: u64, start: u64, end: u64, released: Option<Call>, graphs: &mut Graphs) {
        let inside = self.by_address.range((base.min(end), PlaceId(0))..(end, PlaceId(0)));
        let hit: Vec<(u64, PlaceId)> =
            inside.filter(|&(_, &place_end)| place_end > start).map(|(&key, _)| key).collect();
        for (address, id) in hit {
            if let Some(place) = self.disturb(id, graphs) {
                place.released = place.released.or(released);
                place.was_unmapped |= released.is_none();
            }
            if released.is_some() {
                self.leave_pool(address, id);
            }
        }
    }
}
