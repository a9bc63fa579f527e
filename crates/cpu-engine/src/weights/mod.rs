//! Constant weights: how they are read, how they are packed, and the model's cache of what has been packed.

mod blocks;
mod cache;
mod depthwise;
mod identity;
mod matrix;
mod trees;
mod view;
mod winograd;

pub use self::blocks::{BlockMatrix, BlockWeights};
pub use self::cache::WeightCache;
pub use self::depthwise::{DepthwiseFilter, PackedTaps};
pub use self::matrix::{Matrix, Order, PackedMatrices};
pub use self::trees::{PackedTrees, TreeTables};
pub use self::view::{IntegerLayer, Weights};
