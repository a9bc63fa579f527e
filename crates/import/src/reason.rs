use std::collections::BTreeSet;

use ulna_core::{LayerFault, Limit};

/// What is wrong with a part of a model. Each caller that knows more of where that part is, adds it.
///
/// A plain string converts to one that says that the model is damaged. For a valid model, use [`unsupported!`].
#[derive(Clone, Debug)]
pub struct Reason {
    /// The cause, after the places that it lies within.
    pub message: String,
    /// Its kind.
    pub cause: Cause,
}

/// The kind of a [`Reason`]. It also tells a parser whether another attempt could succeed.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The model asks for too much.
    Limit(Limit),
    /// An operand that must be constant is not.
    NotConstant,
    /// An operator needs fixed sizes. These are the [roots](ulna_core::dynamic::Dimensions::roots) of its dynamic ones.
    NotFixed(BTreeSet<usize>),
    /// The format allows it, but Ulna does not support it.
    Unsupported,
    /// The model contradicts itself or its format.
    Damaged,
    /// The caller's options do not suit the model.
    Options,
    /// A file of external data cannot be read.
    Io(std::io::ErrorKind),
    /// The system refused so many bytes.
    OutOfMemory(usize),
}

/// A value, or why there is none.
pub type Result<T, E = Reason> = std::result::Result<T, E>;

impl Reason {
    /// Something that decides a layer's kind or a rank is not known before the model runs.
    pub fn not_constant(what: impl std::fmt::Display) -> Self {
        let message = format!("{what} depends on the data, but must be constant");
        Self { message, cause: Cause::NotConstant }
    }

    /// Whether an operand that must be constant is not.
    pub fn is_not_constant(&self) -> bool {
        self.cause == Cause::NotConstant
    }

    /// Whether a limit was met.
    pub fn is_limit(&self) -> bool {
        matches!(self.cause, Cause::Limit(_))
    }

    /// The reason to report when this one led to unrolling the loops, and that ended in `failure`. If unrolling met a
    /// limit, the message also says why it was tried.
    #[must_use]
    pub fn then_unrolling(self, failure: Self) -> Self {
        if failure.is_limit() { failure.within(format_args!("{}; when unrolled", self.message)) } else { failure }
    }

    /// The same with where it was found.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<String> for Reason {
    fn from(message: String) -> Self {
        Self { message, cause: Cause::Damaged }
    }
}

impl From<std::io::Error> for Reason {
    fn from(error: std::io::Error) -> Self {
        Self { message: error.to_string(), cause: Cause::Io(error.kind()) }
    }
}

impl From<&str> for Reason {
    fn from(reason: &str) -> Self {
        String::from(reason).into()
    }
}

impl From<ulna_core::Error> for Reason {
    fn from(error: ulna_core::Error) -> Self {
        match error {
            // The file's operator says where; a layer's position in the graph would only mislead.
            ulna_core::Error::Layer { reason, fault: LayerFault::Mismatch, .. } => reason.into(),
            ulna_core::Error::Layer { reason, .. } => Self { message: reason, cause: Cause::Unsupported },
            ulna_core::Error::PastLimit { limit, message } => Self { message, cause: Cause::Limit(limit) },
            ulna_core::Error::TooLarge(message) => Self { message, cause: Cause::Unsupported },
            ulna_core::Error::OutOfMemory(bytes) => {
                Self { message: error.to_string(), cause: Cause::OutOfMemory(bytes) }
            }
            error => error.to_string().into(),
        }
    }
}
