//! Saves any [`Network`] as a `.ulna` file, and loads it with its weights left where they lie in the file.
//!
//! Every later release reads the files of this one. The reader trusts nothing: a file passes the same checks as a
//! graph that is built in code.
//!
//! ```
//! use ulna_core::layers::Activation;
//! use ulna_core::{DataType, Graph, Limits, Network, TensorInfo};
//!
//! let mut graph = Graph::new();
//! let x = graph.input("x", TensorInfo::new([3], DataType::F32)?);
//! let y = graph.add(Activation::relu(), &[x])?;
//! graph.output("y", y)?;
//! let network = Network::from(graph);
//!
//! let bytes = ulna_serializer::to_bytes(&network)?;
//! assert_eq!(ulna_serializer::read(bytes, &Limits::default())?, network);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(clippy::disallowed_methods)]

mod container;
mod data_types;
mod dimensions;
mod error;
mod objects;
mod reader;
mod stored;
#[cfg(test)]
mod tests;
#[rustfmt::skip]
#[allow(unsafe_code, warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod ulna_generated;
mod writer;

use std::io::{self, BufWriter};
use std::path::Path;

pub use container::{VERSION, is_ulna};
pub use error::Error;
use ulna_core::{Buffer, Limits, Network};
use ulna_generated as schema;

/// Reads a network from a [snapshot](Buffer::snapshot) of a file, which may then change.
pub fn read_file(path: impl AsRef<Path>, limits: &Limits) -> Result<Network, Error> {
    read(Buffer::snapshot(path).map_err(Error::Read)?, limits)
}

/// Reads a network from bytes, which its constants go on sharing.
pub fn read(bytes: impl Into<Buffer>, limits: &Limits) -> Result<Network, Error> {
    let (description, data) = container::open(&bytes.into())?;
    reader::read(&description, data, limits)
}

/// The contents of a network's file. Equal networks give equal bytes.
pub fn to_bytes(network: &Network) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    writer::describe(network)?.write(&mut bytes).expect("a vector takes all bytes");
    Ok(bytes)
}

/// Writes a network's file. It appears whole or not at all, and a model that has mapped the old file keeps that.
pub fn save(network: &Network, path: impl AsRef<Path>) -> Result<(), Error> {
    let (contents, path) = (writer::describe(network)?, path.as_ref());
    replace(path, &contents).map_err(|cause| Error::Write { path: path.into(), cause })
}

fn replace(path: &Path, contents: &container::Contents<'_>) -> io::Result<()> {
    // Renaming would put the file in the place of a link or a device.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = atomic_write_file::AtomicWriteFile::open(path)?;
    contents.write(BufWriter::new(file.as_file()))?;
    file.commit()
}
