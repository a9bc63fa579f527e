//! How long layers take on a device of known rates.

use crate::Cost;

/// What a device does in a second.
///
/// ```
/// use ulna_core::layers::FullyConnected;
/// use ulna_core::{Bound, DataType, Graph, Rates, TensorInfo};
///
/// let mut graph = Graph::new();
/// let row = graph.input("row", TensorInfo::new([1, 1000], DataType::F32)?);
/// let weights = graph.input("weights", TensorInfo::new([1000, 1000], DataType::F32)?);
/// graph.add(FullyConnected::new(), &[row, weights])?;
/// let prediction = Rates::new(10e9, 40e9, 4e9).predict(graph.node(0).cost());
/// assert_eq!((prediction.bound, prediction.seconds), (Bound::Memory, 0.001002));
/// # Ok::<(), ulna_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rates {
    /// Multiply-adds of floats.
    pub float_multiply_adds: f64,
    /// Multiply-adds of 8-bit integers.
    pub integer_multiply_adds: f64,
    /// Bytes, read or written.
    pub bytes: f64,
}

/// The rate that decides a layer's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bound {
    /// That of multiply-adds.
    Compute,
    /// That of bytes.
    Memory,
}

/// How long a layer takes if nothing but one rate holds it back.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The time.
    pub seconds: f64,
    /// The rate that decides it.
    pub bound: Bound,
}

impl Rates {
    /// Rates per second, which must be positive.
    pub fn new(float_multiply_adds: f64, integer_multiply_adds: f64, bytes: f64) -> Self {
        Self { float_multiply_adds, integer_multiply_adds, bytes }
    }

    /// The longer of the time to compute and the time to move the bytes.
    pub fn predict(&self, cost: impl Into<Cost>) -> Prediction {
        let cost = cost.into();
        let rate = if cost.integer { self.integer_multiply_adds } else { self.float_multiply_adds };
        let computing = cost.multiply_adds as f64 / rate;
        let moving = cost.bytes as f64 / self.bytes;
        let bound = if computing > moving { Bound::Compute } else { Bound::Memory };
        Prediction { seconds: computing.max(moving), bound }
    }
}
