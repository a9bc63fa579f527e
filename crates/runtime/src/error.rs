use std::fmt;

use ulna_core::{BackendError, ErrorKind, Limit, TensorInfo};

/// Why a model could not be compiled or run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option has an impossible value.
    #[error("{0}")]
    Options(String),
    /// A backend, a signature, an input or an output was asked for that is not there.
    #[error("there is no {what} {asked}; the choices are {known:?}")]
    #[non_exhaustive]
    NotFound {
        /// What kind of thing was asked for.
        what: &'static str,
        /// Its quoted name, or its position.
        asked: String,
        /// The names of those that are there.
        known: Vec<String>,
    },
    /// None of the listed backends can run on this machine.
    #[error("no listed backend is available{}", list(.0))]
    Unavailable(Vec<Refusal>),
    /// None of the listed backends takes a layer.
    #[error("no listed backend takes {layer}{}", list(refusals))]
    #[non_exhaustive]
    Unsupported {
        /// The layer, with its name and its kind.
        layer: String,
        /// Each backend's reason.
        refusals: Vec<Refusal>,
    },
    /// An input has another type, shape or quantization than the model's.
    #[error("input {name:?} must be {expected}, but is {found}{}", quantization_note(expected, found))]
    #[non_exhaustive]
    Input {
        /// The input's name.
        name: String,
        /// What the model takes.
        expected: Box<TensorInfo>,
        /// What it was given.
        found: Box<TensorInfo>,
    },
    /// An input was resized to a shape that the model cannot be given.
    #[error("the inputs cannot be resized: {0}")]
    Resize(String),
    /// A backend failed to start or to run.
    #[error("{backend}: {cause}")]
    #[non_exhaustive]
    Backend {
        /// The backend's id.
        backend: String,
        /// What went wrong.
        cause: BackendError,
    },
    /// A limit was met, a tensor or a graph could not be made, or a tensor could not be read as asked.
    #[error(transparent)]
    Core(#[from] ulna_core::Error),
}

impl Error {
    pub(crate) fn is_broken_assumption(&self) -> bool {
        matches!(self, Self::Core(ulna_core::Error::Assumption(_)))
    }

    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Options(_) | Self::NotFound { .. } | Self::Input { .. } | Self::Resize(_) => ErrorKind::BadArgument,
            Self::Unavailable(_) => ErrorKind::Backend,
            Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::Backend { cause, .. } => cause.kind(),
            Self::Core(error) => error.kind(),
        }
    }

    /// The message, without the advice on how to change a limit from Rust.
    pub fn without_advice(&self) -> String {
        match self {
            Self::Core(error) => error.without_advice(),
            Self::Backend { backend, cause } => match cause.past_limit() {
                Some(error) => format!("{backend}: {}", error.without_advice()),
                None => self.to_string(),
            },
            _ => self.to_string(),
        }
    }

    /// Which of the [`Limits`](ulna_core::Limits) is the cause, if one is.
    pub fn limit(&self) -> Option<Limit> {
        match self {
            Self::Core(error) => error.limit(),
            Self::Backend { cause, .. } => cause.past_limit()?.limit(),
            _ => None,
        }
    }
}

/// A backend's reason for declining.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Refusal {
    /// The backend's id.
    pub backend: String,
    /// Its reason.
    pub reason: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.backend, self.reason)
    }
}

fn list(refusals: &[Refusal]) -> String {
    refusals.iter().map(|refusal| format!("; {refusal}")).collect()
}

/// Tells two tensors apart that print alike.
fn quantization_note(expected: &TensorInfo, found: &TensorInfo) -> &'static str {
    if expected.to_string() == found.to_string() { " with another quantization" } else { "" }
}
