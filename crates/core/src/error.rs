use crate::{Limit, Size};

/// What sort of failure an error is. Every error of Ulna's libraries has a `kind()`, which no layer changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file is cut off, contradicts itself, or is of no known format.
    Damaged,
    /// A model may be valid, but Ulna or the listed backends cannot run it.
    Unsupported,
    /// An option, a name, a shape or a tensor that the caller gave is wrong.
    BadArgument,
    /// A model asks for more than its [`Limits`](crate::Limits) allow. The error's `limit()` says which.
    Limit,
    /// The system refused memory.
    OutOfMemory,
    /// A run was [cancelled](crate::Cancellation).
    Cancelled,
    /// A backend is unavailable, or failed to compile or to run.
    Backend,
    /// A file cannot be read or written.
    Io,
}

impl From<&std::io::Error> for ErrorKind {
    fn from(error: &std::io::Error) -> Self {
        if error.kind() == std::io::ErrorKind::OutOfMemory { Self::OutOfMemory } else { Self::Io }
    }
}

/// Why a tensor or a graph could not be made, or a tensor could not be read as asked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A shape, a quantization or a length is impossible, or is not the one that was asked for.
    #[error("{0}")]
    Tensor(String),
    /// A tensor has more dimensions or elements than Ulna can hold, whatever the limits.
    #[error("{0}")]
    TooLarge(String),
    /// A layer does not suit its operands.
    #[error("layer {index} {name:?} ({kind}): {reason}")]
    #[non_exhaustive]
    Layer {
        /// The position that the layer would have had.
        index: usize,
        /// The name that it was given.
        name: String,
        /// Its kind, such as `Convolution2d`.
        kind: &'static str,
        /// What is wrong.
        reason: String,
        /// What sort of thing that is.
        fault: LayerFault,
    },
    /// An output, a state or a signature does not fit the graph or the network.
    #[error("{0}")]
    Binding(String),
    /// A model asks for more than its [`Limits`](crate::Limits) allow.
    #[error("{message}; `Limits::{}`, given to `Loader::limits`, changes the limit", limit.name())]
    PastLimit {
        /// Which limit it meets.
        limit: Limit,
        /// What asks for too much, and the limit's value.
        message: String,
    },
    /// The system refuses the memory for a tensor, for packed weights or to work in.
    #[error("out of memory: the system refused {0} more bytes")]
    OutOfMemory(usize),
    /// The sizes of a run are not as an [`AssumeSizes`](crate::layers::AssumeSizes) layer, named here, states.
    #[error(
        "{0}: the graph assumes other sizes than this run has; a model does so where they decide a rank or a reshape"
    )]
    Assumption(String),
    /// A session's [`Cancellation`](crate::Cancellation) flag is set.
    #[error("the run was cancelled")]
    Cancelled,
}

impl Error {
    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Tensor(_) | Self::Binding(_) | Self::Assumption(_) => ErrorKind::BadArgument,
            Self::Layer { fault: LayerFault::Mismatch, .. } => ErrorKind::BadArgument,
            Self::Layer { .. } | Self::TooLarge(_) => ErrorKind::Unsupported,
            Self::PastLimit { .. } => ErrorKind::Limit,
            Self::OutOfMemory(_) => ErrorKind::OutOfMemory,
            Self::Cancelled => ErrorKind::Cancelled,
        }
    }

    /// The message, without the advice on how to change a limit from Rust.
    pub fn without_advice(&self) -> String {
        match self {
            Self::PastLimit { message, .. } => message.clone(),
            _ => self.to_string(),
        }
    }

    /// Which of the [`Limits`](crate::Limits) is the cause, if one is.
    pub fn limit(&self) -> Option<Limit> {
        match self {
            Self::PastLimit { limit, .. } => Some(*limit),
            _ => None,
        }
    }
}

/// Why a layer's shape rule refuses its operands.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum LayerFault {
    /// The operands contradict each other or the descriptor.
    Mismatch,
    /// They make sense, but Ulna does not support their types, ranks or sizes.
    Unsupported,
    /// The layer needs these sizes to be fixed.
    Dynamic(Vec<Size>),
}

/// A shape rule's refusal, before it is known which layer that is. A plain string is a [`LayerFault::Mismatch`].
pub(crate) struct RuleError {
    pub reason: String,
    pub fault: LayerFault,
}

impl RuleError {
    pub fn unsupported(reason: String) -> Self {
        Self { reason, fault: LayerFault::Unsupported }
    }

    pub fn dynamic(sizes: &[Size], reason: String) -> Self {
        Self { reason, fault: LayerFault::Dynamic(sizes.to_vec()) }
    }
}

impl From<String> for RuleError {
    fn from(reason: String) -> Self {
        Self { reason, fault: LayerFault::Mismatch }
    }
}

impl From<&str> for RuleError {
    fn from(reason: &str) -> Self {
        String::from(reason).into()
    }
}

impl From<Error> for RuleError {
    fn from(error: Error) -> Self {
        match error {
            Error::TooLarge(reason) => Self::unsupported(reason),
            error => error.to_string().into(),
        }
    }
}
