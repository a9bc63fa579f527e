//! Reads ONNX models into [`Network`]s.
//!
//! Operators become the layers that TFLite's do, several for one where that costs no speed. Shapes are inferred from the
//! inputs', and the operators that compute shapes are evaluated: to constants, or to formulas over dynamic dimensions.
//!
//! ```
//! use ulna_onnx_parser::{ParseError, ParserOptions, parse};
//!
//! let refusal = parse(b"GIF89a, an image".to_vec(), &ParserOptions::default()).unwrap_err();
//! assert!(matches!(refusal, ParseError::Damaged(_)));
//! ```

#[macro_use]
extern crate ulna_import;

/// A list of sizes and numbers of any type, as [`Dim`](ulna_core::Dim)s.
macro_rules! dims {
    ($($size:expr),* $(,)?) => { vec![$(ulna_core::Dim::from($size)),*] };
}

mod builder;
mod census;
mod external;
mod fusion;
mod inputs;
mod layers;
mod loops;
mod model;
#[rustfmt::skip]
#[allow(clippy::all)]
mod onnx_generated;
mod operator;
mod order;
mod ports;
mod scope;
mod tensors;
#[cfg(test)]
mod tests;
mod value;

use std::path::{Path, PathBuf};

#[doc(hidden)]
pub use external::ExternalFiles;
use onnx_generated as schema;
pub use ports::{DeclaredPort, DeclaredSize, Description};
use ulna_core::{Buffer, Limits, Network};
use ulna_import::ParseBudget;
pub use ulna_import::ParseError;

use crate::external::ExternalData;
use crate::model::Model;

/// How a model is read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ParserOptions {
    /// Where the model's file is. External data is read from its folder, and from nowhere else.
    pub path: Option<PathBuf>,
    /// Whether that is [read](Buffer::read) into memory. By default it is a [snapshot](Buffer::snapshot).
    pub read_external_data: bool,
    /// Whether it is otherwise [mapped](Buffer::map), and so must not change while the network lives.
    pub map_external_data: bool,
    /// Keeps the external data for all readings of one model. Without it, each opens the files anew.
    #[doc(hidden)]
    pub external_files: Option<ExternalFiles>,
    /// The shapes of inputs, by name. Without one, each dynamic dimension has size 1.
    pub input_shapes: Vec<(String, Vec<usize>)>,
    /// Whether dimensions stay [dynamic](ulna_core::Graph::dimension) in the network: those that the file declares so.
    /// One that an operator needs to be fixed is fixed all the same.
    pub dynamic: bool,
    /// The seed of all random operators. Without one, each has the seed that the file gives it, or else a new one
    /// every time the file is read.
    pub seed: Option<u64>,
    /// How much the model may ask for.
    pub limits: Limits,
}

/// Whether some bytes begin as an ONNX file does. The format has no magic number, but its version comes first.
pub fn is_onnx(bytes: &[u8]) -> bool {
    bytes.first() == Some(&0x08) && !matches!(bytes.get(4..8), Some(b"TFL3" | b"ORTM"))
}

/// Reads a model from a [snapshot](Buffer::snapshot) of a file, which may then change.
pub fn parse_file(path: impl AsRef<Path>, options: &ParserOptions) -> Result<Network, ParseError> {
    let options = ParserOptions { path: Some(path.as_ref().into()), ..options.clone() };
    parse(Buffer::snapshot(path).map_err(ParseError::Io)?, &options)
}

/// Reads a model from bytes. Its constants go on sharing them, where they are aligned for their type.
pub fn parse(bytes: impl Into<Buffer>, options: &ParserOptions) -> Result<Network, ParseError> {
    let _span = tracing::debug_span!("parse").entered();
    let budget = ParseBudget::new(options.limits);
    let mut model = Model::decode(bytes.into(), ExternalData::new(options), &budget)?;
    model.simplify();
    model.check_operators()?;
    model.open_external_data();
    let description = Description::of(&model)?;
    let mut network = Network::from(inputs::translate(&model, &description, options, &budget)?);
    description.metadata.into_iter().for_each(|(name, bytes)| network.set_metadata(name, bytes));
    Ok(network)
}

/// What a model declares of itself. It reads no operators.
pub fn describe(bytes: &Buffer, limits: &Limits) -> Result<Description, ParseError> {
    Ok(Description::of(&Model::decode(bytes.clone(), ExternalData::default(), &ParseBudget::new(*limits))?)?)
}

/// The domain and the name of every operator that the parser reads. The standard domain is empty.
pub fn operators() -> impl Iterator<Item = (&'static str, &'static str)> {
    layers::names()
}
