use crate::Limit;

/// Why a tensor or a graph could not be made, or a tensor could not be read as asked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A shape, a quantization or a length is impossible, or is not the one that was asked for.
    #[error("{0}")]
    Tensor(String),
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
    },
    /// An output, a state or a signature does not fit the graph or the network.
    #[error("{0}")]
    Binding(String),
    /// A model asks for more than its [`Limits`](crate::Limits) allow.
    #[error("{what} is past the limit of {allowed} {limit}; {}", limit.advice())]
    #[non_exhaustive]
    PastLimit {
        /// What asks for too much.
        what: String,
        /// Which limit it meets.
        limit: Limit,
        /// That limit's value.
        allowed: u64,
    },
    /// The system refuses the memory for a tensor, for packed weights or to work in.
    #[error("out of memory: the system refused {0} more bytes")]
    OutOfMemory(usize),
    /// The sizes of a run are not as an [`AssumeSizes`](crate::layers::AssumeSizes) layer, named here, states.
    #[error(
        "{0}: the graph assumes other sizes than this run has; an ONNX model does so where they decide a rank or a reshape"
    )]
    Assumption(String),
    /// A session's [`Cancellation`](crate::Cancellation) flag is set.
    #[error("the run was cancelled")]
    Cancelled,
}

impl Error {
    /// Which of the [`Limits`](crate::Limits) is the cause, if one is.
    pub fn limit(&self) -> Option<Limit> {
        match self {
            Self::PastLimit { limit, .. } => Some(*limit),
            _ => None,
        }
    }
}
