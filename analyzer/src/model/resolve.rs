//! Turns a launch, copy or memset into accesses to the allocations that own its addresses.

use std::rc::Rc;

use graphwatch_protos::trace::{self, copy::Space, event::Kind};

use super::{Access, Action, Buffer, Call, Mode, Operand, Process};

impl Process {
    /// Fills `accesses`. `None` for an event that is not work.
    #[inline]
    pub(super) fn resolve_work(&self, kind: &Kind, call: &Call, accesses: &mut Vec<Access>) -> Option<Action> {
        let action = match kind {
            Kind::Launch(launch) => {
                let invocation = self.definitions.invocation(launch.arguments);
                let bytes_at = |address| self.buffer_at(address).map(|buffer| buffer.bytes);
                if let Some(invocation) = invocation {
                    for operand in invocation.operands(bytes_at) {
                        self.add_access(operand, accesses);
                    }
                }
                Action::Kernel(invocation.cloned())
            }
            Kind::Copy(copy) => {
                let (mut pageable, mut to_host) = (None, false);
                for (operand, space) in sides(copy) {
                    let is_pinned = self.add_access(operand, accesses).is_some_and(|buffer| buffer.is_host());
                    let outside = space == Space::Host || (space == Space::Unified && !self.tally.capped);
                    let is_pageable = outside && self.memory.driver_allocation(operand.address).is_none();
                    pageable = pageable.or(is_pageable.then_some(operand));
                    to_host |= operand.mode == Mode::Write && (is_pinned || is_pageable);
                }
                Action::Copy { pageable, to_host }
            }
            Kind::Fill(fill) => {
                let bytes = extent(fill.bytes, fill.rows, fill.pitch);
                self.add_access(
                    Operand { address: fill.destination, bytes, mode: Mode::Write, trusted: true },
                    accesses,
                );
                Action::Fill { value: fill.value }
            }
            Kind::HostFunction(_) => Action::HostFunction,
            _ => return None,
        };
        super::refine::refine(call, &action, accesses);
        Some(action)
    }

    #[inline(always)]
    fn add_access(&self, operand: Operand, accesses: &mut Vec<Access>) -> Option<&Rc<Buffer>> {
        let buffer = self.buffer_at(operand.address)?;
        // Unlike `push`, this builds the access in its place.
        accesses.extend(std::iter::once_with(|| Access { operand, buffer: buffer.clone() }));
        Some(buffer)
    }

    /// The buffer that a pointer means. In a private pool that can be one which the allocator has freed.
    #[inline(always)]
    pub fn buffer_at(&self, address: u64) -> Option<&Rc<Buffer>> {
        if !self.memory.may_have_allocated(address) {
            return None;
        }
        let owner = self.memory.owner(address);
        if owner.is_some_and(|owner| !owner.is_pooled() || owner.address == address) {
            return owner;
        }
        self.pooled_buffer_at(address, owner)
    }

    #[inline(never)]
    fn pooled_buffer_at<'a>(&'a self, address: u64, owner: Option<&'a Rc<Buffer>>) -> Option<&'a Rc<Buffer>> {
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
