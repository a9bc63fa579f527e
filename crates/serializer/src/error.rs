use std::path::PathBuf;

use ulna_core::ErrorKind;

/// Why a network could not be saved or loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be opened or mapped.
    #[error(transparent)]
    Read(std::io::Error),
    /// The file cannot be written. One that was there before is as it was.
    #[error("cannot write {path:?}: {cause}")]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The bytes are of another format.
    #[error("not a .ulna file: it does not begin with \"ULNA\"")]
    NotUlna,
    /// The file has this version of the format, which is later than [`VERSION`](crate::VERSION).
    #[error(
        "the file has version {0} of the .ulna format, but Ulna {release} reads up to version {known}; update Ulna",
        release = env!("CARGO_PKG_VERSION"),
        known = crate::VERSION
    )]
    LaterVersion(u32),
    /// The bytes begin as a `.ulna` file does, but fail verification.
    #[error("the model is damaged or cut off: {0}")]
    Damaged(String),
    /// A part of the network contradicts itself.
    #[error("{0}")]
    Invalid(String),
    /// A part of the network uses what only a later release knows.
    #[error("{0}")]
    Unsupported(String),
    /// The network asks for more than the [`Limits`](ulna_core::Limits) allow, or than the system gives.
    #[error(transparent)]
    Resources(ulna_core::Error),
    /// The network's names, descriptors and options are too large for the format. Weights do not count.
    #[error("the network's description is past the limit of 2 GiB")]
    TooLarge,
}

impl Error {
    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Read(cause) | Self::Write { cause, .. } => cause.into(),
            Self::NotUlna | Self::Damaged(_) | Self::Invalid(_) => ErrorKind::Damaged,
            Self::LaterVersion(_) | Self::Unsupported(_) | Self::TooLarge => ErrorKind::Unsupported,
            Self::Resources(error) => error.kind(),
        }
    }

    /// Says where in the file an invalid part is.
    pub(crate) fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Invalid(reason) => Self::Invalid(format!("{place}: {reason}")),
            Self::Unsupported(reason) => Self::Unsupported(format!("{place}: {reason}")),
            error => error,
        }
    }

    pub(crate) fn from_core(error: ulna_core::Error) -> Self {
        match error.kind() {
            ErrorKind::Limit | ErrorKind::OutOfMemory => Self::Resources(error),
            ErrorKind::Unsupported => Self::Unsupported(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}
