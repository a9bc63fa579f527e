use std::path::Path;

use crate::{Buffer, Error, Loader, Model, Network};

/// Loads a `.tflite`, `.onnx` or `.ulna` file with the defaults of [`Loader`]. The file may then change.
pub fn load(path: impl AsRef<Path>) -> Result<Model, Error> {
    Loader::new().load(path)
}

/// A [snapshot](Buffer::snapshot) of a file, for [`Loader::parse`] or [`Loader::describe`].
pub fn read_file(path: impl AsRef<Path>) -> Result<Buffer, Error> {
    Buffer::snapshot(path).map_err(Error::Io)
}

/// Saves a network as a `.ulna` file, which appears whole or not at all. One that it replaces keeps its permissions.
pub fn save(network: &Network, path: impl AsRef<Path>) -> Result<(), Error> {
    Ok(ulna_serializer::save(network, path)?)
}
