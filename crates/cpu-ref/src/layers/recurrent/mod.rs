//! Layers with a state, and the GEMVs that they compute at each timestep.

mod gru;
mod lstm;
mod svdf;

use std::cell::OnceCell;

pub use gru::{gru, rnn};
pub use lstm::lstm;
use ndarray::{Array2, aview1};
pub use svdf::svdf;
use ulna_core::Tensor;

use super::gemm::{DynamicRange, matrix};
use crate::values::{self, centered};

/// A matrix of weights that multiplies one vector after another.
struct Weights<'a> {
    tensor: &'a Tensor,
    /// The dequantized weights, once a layer that computes in float has asked for them.
    floats: OnceCell<Array2<f64>>,
}

impl<'a> Weights<'a> {
    fn new(tensor: &'a Tensor) -> Self {
        Self { tensor, floats: OnceCell::new() }
    }

    fn gemv_float(&self, vector: &[f32], asymmetric: bool) -> Vec<f32> {
        let size = (self.tensor.shape()[0], self.tensor.shape()[1]);
        let floats = self.floats.get_or_init(|| matrix(size.0, size.1, &self.tensor.to_f32()).mapv(f64::from));
        let vector = DynamicRange { run: vector.len(), asymmetric }.round(vector.to_vec(), self.tensor.info());
        floats.dot(&aview1(&vector)).into_iter().map(|sum| sum as f32).collect()
    }

    /// The vector holds centered 8-bit values. int8 weights are read where they are, as a streaming model comes here
    /// for every frame.
    fn gemv_integer(&self, vector: &[i64]) -> Vec<i64> {
        let Ok(stored) = self.tensor.values::<i8>() else {
            let dot = |row: &[i64]| row.iter().zip(vector).map(|(weight, x)| weight * x).sum();
            return centered(self.tensor).chunks(vector.len()).map(dot).collect();
        };
        let short: Vec<_> = vector.iter().map(|&x| x as i16).collect();
        let offset = i64::from(self.tensor.info().quant_params().zero_point) * vector.iter().sum::<i64>();
        // So many terms always fit a 32-bit accumulator, which the compiler can vectorize.
        const BLOCK: usize = 1 << 15;
        let dot = |(row, x): (&[i8], &[i16])| {
            row.iter().zip(x).map(|(&w, &x)| i32::from(w) * i32::from(x)).fold(0, i32::wrapping_add)
        };
        let row_sum = |row: &[i8]| row.chunks(BLOCK).zip(short.chunks(BLOCK)).map(dot).map(i64::from).sum::<i64>();
        stored.chunks(short.len()).map(|row| row_sum(row) - offset).collect()
    }
}

fn scale(tensor: &Tensor) -> f64 {
    values::scale(tensor.info())
}
