use ulna_core::Limit;

/// Why a model could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be opened or mapped.
    #[error(transparent)]
    Io(std::io::Error),
    /// The bytes are of another format.
    #[error("not a TFLite model: {0}")]
    NotTflite(String),
    /// The bytes begin as a model does, but fail verification.
    #[error("the model is damaged or cut off: {0}")]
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
    /// A shape among the options does not suit the model.
    #[error("{0}")]
    InputShape(String),
}

/// What is wrong with a part of a model. Each caller that knows more of where that part is, adds it.
#[derive(Debug)]
pub struct Reason {
    message: String,
    cause: Cause,
}

/// What the parser must know of a [`Reason`] to tell whether another way could succeed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Limit(Limit),
    NotConstant,
    Other,
}

pub type Result<T, E = Reason> = std::result::Result<T, E>;

impl Reason {
    /// Something that decides a shape is not known before the model runs.
    pub fn not_constant(what: impl std::fmt::Display) -> Self {
        let message = format!("{what} depends on the data, but must be constant for shapes to be static");
        Self { message, cause: Cause::NotConstant }
    }

    pub fn is_not_constant(&self) -> bool {
        self.cause == Cause::NotConstant
    }

    pub fn is_limit(&self) -> bool {
        matches!(self.cause, Cause::Limit(_))
    }

    /// The reason to give if loops were unrolled because of this one, and that failed too. A limit comes with why it
    /// was met.
    pub fn then_unrolling(self, failure: Self) -> Self {
        if failure.is_limit() { failure.within(format_args!("{}; when unrolled", self.message)) } else { failure }
    }

    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<String> for Reason {
    fn from(message: String) -> Self {
        Self { message, cause: Cause::Other }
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
            ulna_core::Error::Layer { reason, .. } => reason.into(),
            ulna_core::Error::PastLimit { limit, .. } => {
                Self { message: error.to_string(), cause: Cause::Limit(limit) }
            }
            error => error.to_string().into(),
        }
    }
}

impl From<Reason> for Error {
    fn from(Reason { message, cause }: Reason) -> Self {
        match cause {
            Cause::Limit(limit) => Self::PastLimit { limit, message },
            Cause::NotConstant | Cause::Other => Self::Invalid(message),
        }
    }
}
