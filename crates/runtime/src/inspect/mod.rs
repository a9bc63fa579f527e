//! Tells where a graph's layers run, and where the results of two backends part.

mod difference;
mod divergence;
mod explanation;

pub use self::difference::Difference;
pub use self::divergence::{Divergence, LayerDifference, Tolerance, compare};
pub use self::explanation::{Explanation, Placement, explain};
