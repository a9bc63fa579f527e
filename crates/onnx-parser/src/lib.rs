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

#![warn(clippy::disallowed_methods)]

#[macro_use]
extern crate ulna_import;

/// A list of sizes and numbers of any type, as [`Dim`](ulna_core::Dim)s.
macro_rules! dims {
    ($($size:expr),* $(,)?) => { vec![$(ulna_core::Dim::from($size)),*] };
}

mod census;
mod external;
mod inputs;
mod item;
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
mod stand_in;
mod tensors;
#[cfg(test)]
mod tests;
mod types;

use std::path::Path;

use onnx_generated as schema;
pub use ports::{DeclaredPort, DeclaredSize, Description};
use ulna_core::{Buffer, FileAccess, Limits, Network};
use ulna_import::{Cause, Format, ParseBudget, builder, value};
pub use ulna_import::{DynamicDimensions, ModelData, ParseError, ParserOptions, SignatureInfo};

use crate::model::Model;

/// The ONNX format, for a loader.
pub const FORMAT: Format = Format {
    // The format has no magic number, but its version comes first.
    recognizes: |bytes| bytes.first() == Some(&0x08) && !matches!(bytes.get(4..8), Some(b"TFL3" | b"ORTM")),
    parse: |data, options| parse(data, options),
    describe: |bytes, limits| Ok(vec![describe(bytes, limits)?.signature()?]),
    weight_bytes: |bytes, limits| Some(describe(bytes, limits).ok()?.weight_bytes),
    has_external_data: true,
};

/// Reads a model from a [snapshot](Buffer::snapshot) of a file, which may then change.
pub fn parse_file(path: impl AsRef<Path>, options: &ParserOptions) -> Result<Network, ParseError> {
    parse(ModelData::open(path, FileAccess::Snapshot).map_err(ParseError::Io)?, options)
}

/// Reads a model from bytes. Its constants go on sharing them, where they are aligned for their type.
pub fn parse(data: impl Into<ModelData>, options: &ParserOptions) -> Result<Network, ParseError> {
    let _span = tracing::debug_span!("parse").entered();
    let budget = ParseBudget::new(options.limits);
    let mut model = Model::decode(data.into(), &budget)?;
    model.feed_initializers(&options.fed_initializers)?;
    model.simplify();
    let unknown = model.check_operators().err();
    if !options.stand_ins
        && let Some(unknown) = unknown
    {
        return Err(unknown);
    }
    model.open_external_data();
    let description = Description::of(&model)?;
    let graph = inputs::translate(&model, &description, options, &budget).map_err(|reason| match unknown {
        // The whole list is of more use than the first operator that cannot become a stand-in.
        Some(unknown) if reason.cause == Cause::Unsupported => reason.within(format_args!("{unknown}; with stand-ins")),
        _ => reason,
    })?;
    let mut network = Network::from(graph);
    description.metadata.into_iter().for_each(|(name, bytes)| network.set_metadata(name, bytes));
    Ok(network)
}

/// What a model declares of itself. It reads no operators.
pub fn describe(bytes: &Buffer, limits: &Limits) -> Result<Description, ParseError> {
    Ok(Description::of(&Model::decode(bytes.clone().into(), &ParseBudget::new(*limits))?)?)
}

/// The domain and the name of every operator that the parser reads. The standard domain is empty.
pub fn operators() -> impl Iterator<Item = (&'static str, &'static str)> {
    layers::names()
}
