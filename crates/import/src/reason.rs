use ulna_core::Limit;

/// What is wrong with a part of a model. Each caller that knows more of where that part is, adds it.
#[derive(Debug)]
pub struct Reason {
    /// The cause, after the places that it lies within.
    pub message: String,
    /// Its kind.
    pub cause: Cause,
}

/// What a parser must know of a [`Reason`] to tell whether another way could succeed.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The model asks for too much.
    Limit(Limit),
    /// An operand that must be constant is not.
    NotConstant,
    /// An operator needs the dynamic dimensions of these names to be fixed.
    NotFixed(Vec<String>),
    /// Anything else.
    Other,
}

/// A value, or why there is none.
pub type Result<T, E = Reason> = std::result::Result<T, E>;

impl Reason {
    /// Something that decides a layer's kind or a rank is not known before the model runs.
    pub fn not_constant(what: impl std::fmt::Display) -> Self {
        let message = format!("{what} depends on the data, but must be constant");
        Self { message, cause: Cause::NotConstant }
    }

    /// Whether it is such a one.
    pub fn is_not_constant(&self) -> bool {
        self.cause == Cause::NotConstant
    }

    /// Whether a limit was met.
    pub fn is_limit(&self) -> bool {
        matches!(self.cause, Cause::Limit(_))
    }

    /// The reason to give if loops were unrolled because of this one, and that failed too. A limit comes with why it
    /// was met.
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
