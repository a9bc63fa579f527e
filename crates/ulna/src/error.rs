use crate::{CoreError, ErrorKind, Limit, ParseError, RuntimeError, Shape, serializer};

/// Any error of this crate, so that one `?` serves a whole program.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be opened or mapped.
    #[error(transparent)]
    Io(std::io::Error),
    /// A file could not be read as a TFLite or ONNX model.
    #[error(transparent)]
    Parse(#[from] ParseError),
    /// A `.ulna` file could not be read or written.
    #[error(transparent)]
    Serializer(#[from] serializer::Error),
    /// A model could not be compiled or run.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    /// An input of a `.ulna` file was given another size where it is not dynamic.
    #[error(
        "input {name:?} is given shape {given:?}, but a .ulna file keeps the fixed dimensions that it was saved with, in {saved}; \
         convert the model again with that shape"
    )]
    #[non_exhaustive]
    FixedShape {
        /// The input's name.
        name: String,
        /// Its shape in the file.
        saved: Shape,
        /// The shape that was asked for.
        given: Vec<usize>,
    },
    /// A tensor or a graph could not be made, or a tensor could not be read as asked.
    #[error(transparent)]
    Core(#[from] CoreError),
}

impl Error {
    /// What sort of failure it is, at whatever stage it was found.
    ///
    /// ```
    /// let error = ulna::Loader::new().load_bytes(b"not a model").unwrap_err();
    /// assert_eq!(error.kind(), ulna::ErrorKind::Damaged);
    /// ```
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Io(error) => error.into(),
            Self::Parse(error) => error.kind(),
            Self::Serializer(error) => error.kind(),
            Self::Runtime(error) => error.kind(),
            Self::FixedShape { .. } => ErrorKind::BadArgument,
            Self::Core(error) => error.kind(),
        }
    }

    /// Which of the [`Limits`](crate::Limits) the model is past, if that is the cause.
    pub fn limit(&self) -> Option<Limit> {
        match self {
            Self::Runtime(error) => error.limit(),
            _ => self.core()?.limit(),
        }
    }

    /// The message for another interface than Rust's. If a limit is the cause, it names the `setting` that changes that
    /// limit there, such as a flag.
    pub fn with_advice(&self, setting: impl FnOnce(Limit) -> String) -> String {
        let message = match self {
            Self::Runtime(error) => error.without_advice(),
            _ => self.core().map_or_else(|| self.to_string(), CoreError::without_advice),
        };
        match self.limit() {
            Some(limit) => format!("{message}; {} changes the limit", setting(limit)),
            None => message,
        }
    }

    fn core(&self) -> Option<&CoreError> {
        match self {
            Self::Parse(ParseError::Resources(error))
            | Self::Serializer(serializer::Error::Resources(error))
            | Self::Core(error) => Some(error),
            _ => None,
        }
    }

    /// The same error, from reading a file again for other shapes.
    pub(crate) fn of_resizing(self) -> RuntimeError {
        match self.core() {
            Some(&CoreError::PastLimit { limit, ref message }) => {
                CoreError::PastLimit { limit, message: RuntimeError::Resize(message.clone()).to_string() }.into()
            }
            Some(error @ CoreError::OutOfMemory(_)) => error.clone().into(),
            _ => RuntimeError::Resize(self.to_string()),
        }
    }
}
