//! Released names in `model::graphs`.

use std::ops::Range;

use crate::model::graphs::{Footprint, GraphOperand, PoolWrite};

#[deprecated = "renamed to `GraphOperand`"]
pub type Port = GraphOperand;
#[deprecated = "renamed to `PoolWrite`"]
pub type Residue = PoolWrite;

impl Footprint {
    #[deprecated = "renamed to `pool_write_at`"]
    pub fn residue_at(&self, address: u64) -> Option<&PoolWrite> {
        self.pool_write_at(address)
    }

    #[deprecated = "renamed to `pool_writes`"]
    pub fn residues(&self) -> impl Iterator<Item = (Range<u64>, &PoolWrite)> {
        self.pool_writes()
    }

    #[deprecated = "renamed to `pool_writes_in`"]
    pub fn residues_in(&self, range: Range<u64>) -> impl Iterator<Item = &PoolWrite> {
        self.pool_writes_in(range)
    }
}
