//! What a piece of work does with one pointer, and on what evidence.

/// How a fact is known, the weakest first. A finding is never more severe than its weakest fact allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Basis {
    /// Nothing speaks for it, and nothing rules it out.
    Possible,
    /// Inferred from a habit of programmers, such as that nobody reads memory before it is written.
    Guessed,
    /// Taken from a kernel's parameter types, or from the layout that its family is known to have.
    Known,
    /// Stated by the driver call, as for a copy or a memset.
    Proven,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Read,
    Write,
    /// Read, then written.
    Update,
    /// Read, written or both.
    Unknown,
}

impl Mode {
    pub fn may_read(self) -> bool {
        self != Mode::Write
    }

    pub fn may_write(self) -> bool {
        self != Mode::Read
    }

    pub fn writes(self) -> bool {
        matches!(self, Mode::Write | Mode::Update)
    }

    pub fn verb(self) -> &'static str {
        match self {
            Mode::Read => "reads",
            Mode::Write => "writes",
            Mode::Update => "updates",
            Mode::Unknown => "uses",
        }
    }
}

/// One pointer that a piece of work was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub address: u64,
    /// 0 when unknown, as for every kernel's pointer.
    pub bytes: u64,
    pub mode: Mode,
    /// An untrusted pointer may be a leftover that is never used. It may suppress a finding, but never causes one.
    pub trusted: bool,
}

impl Operand {
    /// Whether the two are known to share a byte. Two views of one allocation need not.
    pub fn overlaps(&self, other: &Operand) -> bool {
        self.address < other.end() && other.address < self.end()
    }

    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes.max(1))
    }
}
