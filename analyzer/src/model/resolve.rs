//! Turns a launch, copy or memset into accesses to the allocations that own its addresses.

use std::rc::Rc;

use graphwatch_protos::trace::{self, copy::Space, event::Kind};

use super::{Access, Action, Buffer, Call, Mode, Operand, Process, Work};

impl Process {
    /// `None` for an event that is not work.
    pub(super) fn resolve_work(&self, kind: &Kind, call: &Call) -> Option<Work> {
        let mut accesses = Vec::new();
        let mut add = |operand: Operand| {
            let buffer = self.buffer_at(operand.address)?;
            accesses.push(Access { operand, buffer: buffer.clone() });
            Some(buffer)
        };
        let action = match kind {
            Kind::Launch(launch) => {
                let invocation = self.definitions.invocation(launch.arguments);
                let bytes_at = |address| self.buffer_at(address).map(|buffer| buffer.bytes);
                for operand in invocation.iter().flat_map(|invocation| invocation.operands(bytes_at)) {
                    add(operand);
                }
                Action::Kernel(invocation.cloned())
            }
            Kind::Copy(copy) => {
                let (mut pageable, mut to_host) = (None, false);
                for (operand, space) in sides(copy) {
                    let is_pinned = add(operand).is_some_and(|buffer| buffer.is_host());
                    let outside = space == Space::Host || (space == Space::Unified && !self.tally.capped);
                    let is_pageable = outside && self.memory.driver_allocation(operand.address).is_none();
                    pageable = pageable.or(is_pageable.then_some(operand));
                    to_host |= operand.mode == Mode::Write && (is_pinned || is_pageable);
                }
                Action::Copy { pageable, to_host }
            }
            Kind::Fill(fill) => {
                let bytes = extent(fill.bytes, fill.rows, fill.pitch);
                add(Operand { address: fill.destination, bytes, mode: Mode::Write, trusted: true });
                Action::Fill { value: fill.value }
            }
            Kind::HostFunction(_) => Action::HostFunction,
            _ => return None,
        };
        let mut work = Work { call: *call, action, accesses };
        super::kernels::refine(&mut work);
        Some(work)
    }

    /// The buffer that a pointer means. In a private pool that can be one which the allocator has freed.
    pub fn buffer_at(&self, address: u64) -> Option<&Rc<Buffer>> {
        let owner = self.memory.owner(address);
        if owner.is_some_and(|owner| !owner.is_pooled() || owner.address == address) {
            return owner;
        }
        let kept = self.places.in_pool(address).map(|place| &place.buffer);
        kept.filter(|kept| owner.is_none() || kept.address == address).or(owner)
    }
}

fn sides(copy: &trace::Copy) -> impl Iterator<Item = (Operand, Space)> {
    let side =
        |address, pitch, mode| Operand { address, bytes: extent(copy.bytes, copy.rows, pitch), mode, trusted: true };
    let source = (side(copy.source, copy.source_pitch, Mode::Read), copy.source_space());
    let destination = (side(copy.destination, copy.destination_pitch, Mode::Write), copy.destination_space());
    [source, destination].into_iter().filter(|(operand, space)| *space != Space::Array && operand.bytes > 0)
}

/// The bytes from the start that are certainly touched: with gaps between the rows, only the first row.
fn extent(row_bytes: u64, rows: u64, pitch: u64) -> u64 {
    if rows > 1 && pitch == row_bytes { row_bytes.saturating_mul(rows) } else { row_bytes }
}
