use ulna_core::{ErrorKind, Limit};

use crate::{Cause, Reason};

/// Why a model's file could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// The file cannot be opened or mapped.
    #[error(transparent)]
    Io(std::io::Error),
    /// The file is of another format, is cut off, or contradicts itself.
    #[error("{0}")]
    Damaged(String),
    /// The model has operators that Ulna does not know. These are all of them.
    #[error("unsupported operators: {}", .0.join(", "))]
    UnknownOperators(Vec<String>),
    /// An operator or a tensor has a form that Ulna does not support.
    #[error("{0}")]
    Unsupported(String),
    /// An option, such as an input's shape, does not suit the model.
    #[error("{0}")]
    Options(String),
    /// A limit was met, or the system refused memory.
    #[error(transparent)]
    Resources(ulna_core::Error),
}

impl ParseError {
    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Io(error) => error.into(),
            Self::Damaged(_) => ErrorKind::Damaged,
            Self::UnknownOperators(_) | Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::Options(_) => ErrorKind::BadArgument,
            Self::Resources(error) => error.kind(),
        }
    }

    /// Which of the [`Limits`](ulna_core::Limits) is the cause, if one is.
    pub fn limit(&self) -> Option<Limit> {
        match self {
            Self::Resources(error) => error.limit(),
            _ => None,
        }
    }
}

impl From<Reason> for ParseError {
    fn from(Reason { message, cause }: Reason) -> Self {
        match cause {
            Cause::Damaged => Self::Damaged(message),
            Cause::Unsupported | Cause::NotConstant | Cause::NotFixed(_) => Self::Unsupported(message),
            Cause::Options => Self::Options(message),
            Cause::Io(kind) => Self::Io(std::io::Error::new(kind, message)),
            Cause::Limit(limit) => Self::Resources(ulna_core::Error::PastLimit { limit, message }),
            Cause::OutOfMemory(bytes) => Self::Resources(ulna_core::Error::OutOfMemory(bytes)),
        }
    }
}
