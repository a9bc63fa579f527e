//! What parsers share: their options and errors, the description of a [`Format`], a graph in the making that folds
//! constants and shape arithmetic, the choice of dynamic [`InputAxes`], the [`Arguments`] of branches and loops, and a
//! budget for reading a file.
//!
//! Exporters compute shapes with ordinary operators. The [`Importer`] evaluates those as they are added: to constants
//! where all dimensions are fixed, and else to formulas over the dynamic ones, so that no backend ever runs them.
//! A [`Value`](value::Value) adds layers through an importer, so that a parser can write an operator as its formula.
//!
//! ```
//! use ulna_core::layers::{BinaryOperation, ElementwiseBinary};
//! use ulna_core::{DataType, Dim, Limits, TensorInfo};
//! use ulna_import::{Importer, ParseBudget};
//!
//! let budget = ParseBudget::new(Limits::default());
//! let mut importer = Importer::new(&budget);
//! let length = importer.graph.dimension("length", 1);
//! let shape = importer.write(&[2], &[Dim::from(length), Dim::from(8)], DataType::I32)?;
//! let doubled = importer.add("", ElementwiseBinary::new(BinaryOperation::Add).into(), &[shape, shape], &[])?[0];
//! let sizes = importer.numbers(doubled).and_then(|numbers| importer.sizes(numbers))?;
//! assert_eq!(importer.graph.describe(&TensorInfo::sized(sizes, DataType::F32)?), "float32[length*2,16]");
//! # Ok::<(), ulna_import::Reason>(())
//! ```

#![warn(clippy::disallowed_methods)]

/// Refuses the model as damaged, with the formatted reason, unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($reason)+).into());
        }
    };
}

/// Refuses the model as unsupported, with the formatted reason, unless the condition holds.
#[macro_export]
macro_rules! supported_if {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::unsupported!($($reason)+).into());
        }
    };
}

/// A formatted [`Reason`] for what the format allows, but Ulna does not support.
#[macro_export]
macro_rules! unsupported {
    ($($reason:tt)+) => {
        $crate::Reason { message: format!($($reason)+), cause: $crate::Cause::Unsupported }
    };
}

mod arithmetic;
mod axes;
mod budget;
pub mod builder;
mod data;
mod error;
mod format;
mod importer;
mod lookup;
mod measured;
mod numbers;
mod options;
mod reason;
mod shapes;
mod subgraph;
pub mod value;

pub use axes::{Axis, InputAxes};
pub use budget::ParseBudget;
pub use data::ModelData;
pub use error::ParseError;
pub use format::{Format, SignatureInfo};
pub use importer::{Importer, SMALL, is_small};
pub use lookup::SortedTable;
pub use options::{DynamicDimensions, ParserOptions};
pub use reason::{Cause, Reason, Result};
pub use subgraph::{Arguments, ChangingAxes, DerivedConstant};
