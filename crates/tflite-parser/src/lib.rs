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

pub use signature::{InputInfo, SignatureInfo};
use tflite_generated as schema;
use ulna_core::{Buffer, Limits, Network};
pub use ulna_import::ParseError;

use crate::builder::Translation;
use crate::model::Model;
use ulna_import::ParseBudget;

/// What Ulna's stand-ins for LiteRT's interfaces need of the format. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::model::weight_bytes;
    pub use crate::outline::{Outline, StoredSignature, StoredSubgraph, StoredTensor, outline};
    pub use crate::signature::input_info;
    pub use crate::survey::{Refusal, survey};
    pub use crate::tensors::data_type;

    pub mod schema {
        pub use crate::tflite_generated::*;
    }
}

/// How a model is read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ParserOptions {
    /// Whether unknown operators become [`StandIn`](ulna_core::layers::StandIn) layers. If not, they are an error.
    pub stand_ins: bool,
    /// Other shapes for inputs, by name. Each goes to the inputs of that name whose dynamic dimensions allow it. If there
    /// are none, it resizes the first.
    pub input_shapes: Vec<(String, Vec<usize>)>,
    /// Which dimensions of the inputs stay dynamic.
    pub dynamic: DynamicDimensions,
    /// The only signature to read, if the model has it.
    pub signature: Option<String>,
    /// The seed of all random operators. Without one, each has the seed that the file gives it, or else a new one
    /// every time the file is read.
    pub seed: Option<u64>,
    /// How much the model may ask for.
    pub limits: Limits,
    /// If there are any, these are the file's buffers from number 1 on. A delegate's weights lie outside what it parses.
    pub buffers: Vec<Buffer>,
}

/// Which dimensions of the inputs are [dynamic](ulna_core::Graph::dimension) in the network. The others have the sizes
/// in the file, or those among the options. So has one that an operator needs to be fixed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DynamicDimensions {
    /// None. Shapes that depend on the data are dynamic all the same.
    #[default]
    None,
    /// Those that the file declares so. They are named `d0`, `d1` and so on.
    Declared,
    /// Also those that the options resize, which have no names.
    DeclaredAndResized,
}

/// Reads a model from a [snapshot](Buffer::snapshot) of a file, which may then change.
pub fn parse_file(path: impl AsRef<Path>, options: &ParserOptions) -> Result<Network, ParseError> {
    parse(Buffer::snapshot(path).map_err(ParseError::Io)?, options)
}

/// Reads a model from bytes, which the network's constants go on sharing.
pub fn parse(bytes: impl Into<Buffer>, options: &ParserOptions) -> Result<Network, ParseError> {
    let _span = tracing::debug_span!("parse").entered();
    let bytes = bytes.into();
    let model = Model::new(&bytes, &options.buffers)?;
    let budget = ParseBudget::new(options.limits);
    let mut entries = signature::entries(&model, &budget)?;
    let chosen = entries.iter().position(|entry| Some(&entry.info.name) == options.signature.as_ref());
    let others = chosen.map(|chosen| {
        entries.swap(0, chosen);
        entries.split_off(1)
    });
    // A shape that is meant for another signature is no mistake.
    let has = |entries: &[signature::Entry], name: &String| {
        entries.iter().flat_map(|entry| &entry.info.inputs).any(|input| input.name == *name)
    };
    let mut shapes = options.input_shapes.clone();
    shapes.retain(|(name, _)| has(&entries, name) || !has(others.as_deref().unwrap_or_default(), name));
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

/// The signatures of a model and their inputs, as [`parse`] would give them by default. It reads no operators.
pub fn describe(bytes: &Buffer) -> Result<Vec<SignatureInfo>, ParseError> {
    let entries = signature::entries(&Model::new(bytes, &[])?, &ParseBudget::new(Limits::default()))?;
    Ok(entries.into_iter().map(|entry| entry.info).collect())
}

/// The name of every operator that the parser reads, builtin or custom.
pub fn operators() -> impl Iterator<Item = &'static str> {
    layers::names()
}
