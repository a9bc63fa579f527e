//! Reads TFLite (LiteRT) models into [`Network`]s.
//!
//! The file is verified first, and its weights stay where they are. Shapes are inferred from the inputs', and
//! the operators that compute shapes are evaluated: to constants, or to formulas over dynamic dimensions.
//!
//! ```
//! use ulna_tflite_parser::{ParseError, ParserOptions, parse};
//!
//! let refusal = parse(b"GIF89a, an image".to_vec(), &ParserOptions::default()).unwrap_err();
//! assert!(matches!(refusal, ParseError::Damaged(_)));
//! ```

#![warn(clippy::disallowed_methods)]

#[macro_use]
extern crate ulna_import;

mod blocks;
mod builder;
mod flexbuffer;
mod inputs;
mod layers;
mod model;
mod operator;
mod outline;
mod signature;
mod sparse;
mod survey;
mod tensors;
#[cfg(test)]
mod tests;
#[rustfmt::skip]
#[allow(unsafe_code, warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod tflite_generated;
mod unions;

use std::path::Path;

use tflite_generated as schema;
use ulna_core::{Buffer, Limits, Network};
pub use ulna_import::{DynamicDimensions, ModelData, ParseError, ParserOptions, SignatureInfo};

use crate::builder::Translation;
use crate::model::Model;
use ulna_import::{Format, ParseBudget};

/// What Ulna's stand-ins for LiteRT's interfaces need of the format. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::outline::{Outline, StoredSignature, StoredSubgraph, StoredTensor, outline};
    pub use crate::survey::{OperatorRefusal, survey};
    pub use crate::tensors::{data_type, strings};

    pub mod schema {
        pub use crate::tflite_generated::*;
    }
}

/// The TFLite format, for a loader.
pub const FORMAT: Format = Format {
    recognizes: |bytes| bytes.get(4..8) == Some(b"TFL3"),
    parse: |data, options| parse(data, options),
    describe,
    weight_bytes: |bytes, _| model::weight_bytes(bytes),
    has_external_data: false,
};

/// Reads a model from a [snapshot](Buffer::snapshot) of a file, which may then change.
pub fn parse_file(path: impl AsRef<Path>, options: &ParserOptions) -> Result<Network, ParseError> {
    parse(Buffer::snapshot(path).map_err(ParseError::Io)?, options)
}

/// Reads a model from bytes, which the network's constants go on sharing.
pub fn parse(data: impl Into<ModelData>, options: &ParserOptions) -> Result<Network, ParseError> {
    let _span = tracing::debug_span!("parse").entered();
    let bytes = data.into().bytes;
    let model = Model::new(&bytes, &options.buffers)?;
    let budget = ParseBudget::new(options.limits);
    let mut entries = signature::entries(&model, &budget)?;
    let chosen = entries.iter().position(|entry| Some(&entry.info.name) == options.signature.as_ref());
    let mut others = Vec::new();
    if let Some(chosen) = chosen {
        entries.swap(0, chosen);
        others = entries.split_off(1);
    }
    // A shape that is meant for another signature is no mistake.
    let mut shapes = options.input_shapes.clone();
    shapes.retain(|(name, _)| has_input(&entries, name) || !has_input(&others, name));
    signature::reshape_inputs(&mut entries, &shapes)?;
    let operators = model.reachable_operators(entries.iter().map(|entry| entry.subgraph))?;
    if !options.stand_ins {
        layers::check_known(&model, &operators)?;
    }
    let translation = Translation::new(&model, &operators, &budget, options.seed)?;
    let mut network = Network::new(&entries[0].info.name, translation.graph(&entries[0], options.dynamic)?);
    for entry in &entries[1..] {
        let added = network.add_signature(&entry.info.name, translation.graph(entry, options.dynamic)?);
        added.map_err(|error| ParseError::Damaged(error.to_string()))?;
    }
    model.metadata().for_each(|(name, bytes)| network.set_metadata(name, bytes));
    Ok(network)
}

fn has_input(entries: &[signature::Entry], name: &str) -> bool {
    entries.iter().flat_map(|entry| &entry.info.inputs).any(|input| input.name == name)
}

/// The signatures of a model and their inputs, as [`parse`] would give them by default. It reads no operators.
pub fn describe(bytes: &Buffer, limits: &Limits) -> Result<Vec<SignatureInfo>, ParseError> {
    let entries = signature::entries(&Model::new(bytes, &[])?, &ParseBudget::new(*limits))?;
    Ok(entries.into_iter().map(|entry| entry.info).collect())
}

/// The name of every operator that the parser reads, builtin or custom.
pub fn operators() -> impl Iterator<Item = &'static str> {
    layers::names()
}
