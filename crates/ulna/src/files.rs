use std::path::Path;

use crate::{Buffer, Error, Loader, Model, Network};

/// Loads a `.tflite`, `.onnx` or `.ulna` file with the defaults of [`Loader`]. It is mapped, and must not be overwritten
/// while the model lives; [`Loader::mmap`] lifts that.
pub fn load(path: impl AsRef<Path>) -> Result<Model, Error> {
    Loader::new().load(path)
}

/// Maps a file for [`Loader::parse`] or [`Loader::describe`]. It must not change while anything made of it lives;
/// [`Loader::read_file`] can read it instead.
pub fn read_file(path: impl AsRef<Path>) -> Result<Buffer, Error> {
    Buffer::map(path).map_err(Error::Io)
}

/// Saves a network as a `.ulna` file, which appears whole or not at all. One that it replaces keeps its permissions.
pub fn save(network: &Network, path: impl AsRef<Path>) -> Result<(), Error> {
    Ok(ulna_serializer::save(network, path)?)
}
