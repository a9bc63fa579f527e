use crate::{CoreError, Limit, RuntimeError, Shape, serializer, tflite};

/// Any error of this crate, so that one `?` serves a whole program.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be opened or mapped.
    #[error(transparent)]
    Io(std::io::Error),
    /// A file could not be read as a TFLite model.
    #[error(transparent)]
    Parse(#[from] tflite::Error),
    /// A file could not be read as an ONNX model.
    #[cfg(feature = "onnx")]
    #[error(transparent)]
    Onnx(#[from] crate::onnx::Error),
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
    /// Which of the [`Limits`](crate::Limits) the model is past, if that is the cause, at whatever stage it was found.
    pub fn limit(&self) -> Option<Limit> {
        match self {
            Self::Parse(tflite::Error::PastLimit { limit, .. }) => Some(*limit),
            #[cfg(feature = "onnx")]
            Self::Onnx(crate::onnx::Error::PastLimit { limit, .. }) => Some(*limit),
            Self::Serializer(serializer::Error::PastLimit(error)) | Self::Core(error) => error.limit(),
            Self::Runtime(error) => error.limit(),
            _ => None,
        }
    }

    /// The same error, from reading a file again for other shapes.
    pub(crate) fn of_resizing(self) -> RuntimeError {
        match self.limit() {
            Some(limit) => RuntimeError::ResizePastLimit(limit, self.to_string()),
            None => RuntimeError::Resize(self.to_string()),
        }
    }
}
