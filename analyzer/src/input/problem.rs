//! What stops a file from being read, and what is merely missing from it.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use graphwatch_protos::frame::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct InputError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("no such file")]
    Missing,
    #[error("cannot read it: {0}")]
    Unreadable(io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("the folder holds no graphwatch trace")]
    NoTracesInFolder,
    #[error("not a graphwatch trace")]
    Foreign,
    #[error(
        "this is a Perfetto timeline, not a graphwatch trace: open it in the Perfetto UI, and analyze the .pb file"
    )]
    Perfetto,
    #[error("the trace is cut off or damaged, and not one chunk of it is intact")]
    NothingIntact,
    #[error("the trace has format version {0}, and this graphwatch reads up to {FORMAT_VERSION}: upgrade graphwatch")]
    NewerFormat(u16),
    #[error("refused, since it holds {0}")]
    OverLimit(String),
}

impl Problem {
    pub(super) fn at(self, path: &Path) -> InputError {
        InputError { path: path.to_owned(), problem: self }
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Self::Missing } else { Self::Unreadable(error) }
    }
}

/// Something missing from a file that was read nonetheless.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub path: PathBuf,
    pub harm: Harm,
}

/// Offsets count the bytes of the trace itself, inside any gzip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Skipped { places: u64, bytes: u64, first_offset: u64 },
    CutOff { offset: u64 },
    BrokenGzip { offset: u64 },
    NothingIntact,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ", self.path.display())?;
        match self.harm {
            Harm::Skipped { places: 1, bytes, first_offset } => {
                write!(f, "is damaged: skipped {bytes} bytes at offset {first_offset}")
            }
            Harm::Skipped { places, bytes, first_offset } => {
                write!(f, "is damaged: skipped {bytes} bytes in {places} places, the first at offset {first_offset}")
            }
            Harm::CutOff { offset } => write!(f, "is cut off in the chunk at offset {offset}"),
            Harm::BrokenGzip { offset } => write!(f, "is a gzip stream that breaks off after {offset} bytes"),
            Harm::NothingIntact => write!(f, "holds no intact chunk"),
        }
    }
}
