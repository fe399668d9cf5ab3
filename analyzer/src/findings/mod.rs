//! What is done once for the findings of all rules.

pub(crate) mod fold;
pub(crate) mod id;
mod sink;

pub(crate) use sink::{Claim, Sink};
