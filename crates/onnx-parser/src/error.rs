use ulna_core::Limit;
use ulna_import::{Cause, Reason};

/// Why a model could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be opened or mapped.
    #[error(transparent)]
    Io(std::io::Error),
    /// The bytes are no whole ONNX model.
    #[error("the ONNX model is damaged or cut off: {0}")]
    Damaged(String),
    /// The model has operators that Ulna does not know. These are all of them.
    #[error("unsupported operators: {}", .0.join(", "))]
    UnknownOperators(Vec<String>),
    /// An operator or a tensor contradicts itself, or has a form that Ulna does not support.
    #[error("{0}")]
    Invalid(String),
    /// The model asks for more than the limits among the options allow.
    #[error("{message}")]
    #[non_exhaustive]
    PastLimit {
        /// Which limit it meets.
        limit: Limit,
        /// Where it meets it, and that limit's value.
        message: String,
    },
}

impl From<Reason> for Error {
    fn from(Reason { message, cause }: Reason) -> Self {
        match cause {
            Cause::Limit(limit) => Self::PastLimit { limit, message },
            _ => Self::Invalid(message),
        }
    }
}
