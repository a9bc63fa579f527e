use ulna::ErrorKind;

use crate::message_with_variable;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// What LiteRT raises for it in Python.
    pub exception: Exception,
}

/// LiteRT's exceptions in Python. It chooses by the call that failed, and not by the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    /// A file, an option, a tensor's number or a value is wrong.
    Value,
    /// The model cannot be resized, allocated or run.
    Runtime,
}

impl Error {
    /// A bad argument, which LiteRT raises as a `ValueError`.
    pub fn value(message: String) -> Self {
        Self { kind: ErrorKind::BadArgument, message, exception: Exception::Value }
    }

    /// A failure that LiteRT raises as a `RuntimeError`.
    pub fn runtime(kind: ErrorKind, message: String) -> Self {
        Self { kind, message, exception: Exception::Runtime }
    }

    /// The same failure, raised as another exception.
    #[must_use]
    pub fn raised_as(self, exception: Exception) -> Self {
        Self { exception, ..self }
    }

    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<ulna::Error> for Error {
    fn from(error: ulna::Error) -> Self {
        Self::runtime(error.kind(), message_with_variable(&error))
    }
}

impl From<ulna::RuntimeError> for Error {
    fn from(error: ulna::RuntimeError) -> Self {
        ulna::Error::from(error).into()
    }
}

impl From<ulna::CoreError> for Error {
    fn from(error: ulna::CoreError) -> Self {
        Self::from(ulna::Error::from(error)).raised_as(Exception::Value)
    }
}
