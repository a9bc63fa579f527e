//! Reads TFLite (LiteRT) models into [`Network`]s.
//!
//! The file is verified first, and its weights stay where they are. Shapes are inferred from the inputs', so the
//! parser evaluates the small constant layers that compute shapes, and unrolls loops whose count is constant.
//!
//! ```
//! use ulna_tflite_parser::{Error, ParserOptions, parse};
//!
//! let refusal = parse(b"GIF89a, an image".to_vec(), &ParserOptions::default()).unwrap_err();
//! assert!(matches!(refusal, Error::NotTflite(_)));
//! ```

/// Returns the formatted reason as an error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($reason)+).into());
        }
    };
}

mod blocks;
mod budget;
mod builder;
mod error;
mod flexbuffer;
mod layers;
mod model;
mod operator;
mod signature;
mod sparse;
mod tensors;
#[cfg(test)]
mod tests;
#[rustfmt::skip]
#[allow(unsafe_code, warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod tflite_generated;
mod unions;

use std::path::Path;

pub use error::Error;
pub use signature::{InputInfo, SignatureInfo};
use tflite_generated as schema;
use ulna_core::{Buffer, Limits, Network};

use crate::budget::ParseBudget;
use crate::builder::Translation;
use crate::model::Model;

/// How a model is read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ParserOptions {
    /// Whether unknown operators become [`StandIn`](ulna_core::layers::StandIn) layers. If not, they are an error.
    pub stand_ins: bool,
    /// Other dimensions for inputs, by name. They may differ from the file's only where those are dynamic.
    pub input_shapes: Vec<(String, Vec<usize>)>,
    /// The seed of all random operators. Without one, each has the seed that the file gives it, or else a new one
    /// every time the file is read.
    pub seed: Option<u64>,
    /// How much the model may ask for.
    pub limits: Limits,
}

/// Reads a model from a file, which [`Buffer::map`] maps.
pub fn parse_file(path: impl AsRef<Path>, options: &ParserOptions) -> Result<Network, Error> {
    parse(Buffer::map(path).map_err(Error::Io)?, options)
}

/// Reads a model from bytes, which the network's constants go on sharing.
pub fn parse(bytes: impl Into<Buffer>, options: &ParserOptions) -> Result<Network, Error> {
    let _span = tracing::debug_span!("parse").entered();
    let bytes = bytes.into();
    let model = Model::new(&bytes)?;
    let budget = ParseBudget::new(options.limits);
    let mut entries = signature::entries(&model, &budget)?;
    signature::reshape_inputs(&mut entries, &options.input_shapes)?;
    let operators = model.reachable_operators(entries.iter().map(|entry| entry.subgraph))?;
    if !options.stand_ins {
        layers::check_known(&model, &operators)?;
    }
    let translation = Translation::new(&model, &operators, &budget, options.seed)?;
    let mut network = Network::new(&entries[0].info.name, translation.graph(&entries[0])?);
    for entry in &entries[1..] {
        let added = network.add_signature(&entry.info.name, translation.graph(entry)?);
        added.map_err(|error| Error::Invalid(error.to_string()))?;
    }
    Ok(network)
}

/// The signatures of a model and their inputs, as [`parse`] would give them by default. It reads no operators.
pub fn describe(bytes: &Buffer) -> Result<Vec<SignatureInfo>, Error> {
    let entries = signature::entries(&Model::new(bytes)?, &ParseBudget::new(Limits::default()))?;
    Ok(entries.into_iter().map(|entry| entry.info).collect())
}

/// The name of every operator that the parser reads, builtin or custom.
pub fn operators() -> impl Iterator<Item = &'static str> {
    layers::names()
}
