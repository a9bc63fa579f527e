use ulna_core::ErrorKind;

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
    /// Labels, metadata or appended files are malformed.
    #[error("{0}")]
    Damaged(String),
    /// A file is larger than this crate takes.
    #[error("{0}")]
    TooLarge(String),
    /// A tensor or a normalization does not suit an image.
    #[error("{0}")]
    Unsuitable(String),
}

impl Error {
    /// What sort of failure it is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Io(error) => error.into(),
            Self::Image(_) | Self::Damaged(_) => ErrorKind::Damaged,
            Self::TooLarge(_) => ErrorKind::Unsupported,
            Self::Unsuitable(_) => ErrorKind::BadArgument,
        }
    }
}

/// Returns the formatted reason as a variant of [`Error`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $variant:ident, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::Error::$variant(format!($($reason)+)));
        }
    };
}
pub(crate) use require;
