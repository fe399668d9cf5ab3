//! Our exports that stand in for libraries other than the driver, where programs also use `dlsym`.

use std::ffi::CStr;

pub struct Foreign {
    pub name: &'static CStr,
    /// Given the real function's address, the address to hand to the program.
    pub wrap: fn(usize) -> usize,
}

static FOREIGN: &[&[Foreign]] = &[
    // One line for each module that has any.
    crate::compilers::FOREIGN,
    crate::cupti::FIRST_CALLS,
];

pub fn named(name: &CStr) -> Option<&'static Foreign> {
    FOREIGN.iter().copied().flatten().find(|foreign| foreign.name == name)
}
