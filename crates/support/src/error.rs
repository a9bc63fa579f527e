/// Why a file or an input cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It cannot be read.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It is no image, or a damaged one.
    #[error("the image cannot be decoded: {0}")]
    Image(String),
    /// Any other cause.
    #[error("{0}")]
    Invalid(String),
}

/// Returns the formatted reason as [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($reason)+)));
        }
    };
}
pub(crate) use require;
