//! Distances between rows, as GEMMs: |x - y|² = |x|² - 2 x·y + |y|².

use ulna_core::DataType;
use ulna_core::layers::ReduceOperation;
use ulna_import::Result;

use super::attributes::filled;
use crate::operator::Op;
use crate::value::Value;

/// The terms of an exponent cancel, and leave an error of a few 1e-7 of their size. Larger ones need `f64`.
const LARGEST_F32_TERM: f64 = 256.0;

pub fn pairwise<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let is_squared = op.choice("metric", &[("sqeuclidean", true), ("euclidean", false)])?;
    let [left, right] = op.inputs()?;
    require!(left.rank() == 2 && right.rank() == 2, "{} and {} are not both matrices", left.info(), right.info());
    let left_squares = left.square()?.reduce(ReduceOperation::Sum, [1], true)?;
    let squares = left.matmul(right.mul(-2.0)?, true)?.add(left_squares)?.add(right.square()?.sum(1)?)?.max(0.0)?;
    if is_squared { Ok(squares) } else { squares.sqrt() }
}

/// `exp(-gamma |row - vector|²)` for each row of the input and each of some vectors.
pub fn radial_basis<'b>(input: Value<'b>, vectors: &[f32], features: usize, gamma: f64) -> Result<Value<'b>> {
    let (builder, count) = (input.builder, vectors.len() / features);
    // Measured from the vectors' mean, the terms are small.
    let mut center = vec![0.0; features];
    for (position, &value) in vectors.iter().enumerate() {
        center[position % features] += f64::from(value) / count as f64;
    }
    center.iter_mut().for_each(|mean| *mean = f64::from(*mean as f32));
    let centered =
        Vec::from_iter(vectors.iter().zip(center.iter().cycle()).map(|(&value, mean)| f64::from(value) - mean));
    let mut biases = Vec::new();
    for vector in centered.chunks(features) {
        biases.push(-gamma * vector.iter().map(|value| value * value).sum::<f64>());
    }
    let fits_f32 = biases.iter().all(|bias| bias.abs() <= LARGEST_F32_TERM);
    let data_type = if fits_f32 { DataType::F32 } else { DataType::F64 };

    let center = filled(builder, &[features], data_type, &|numbers| numbers.copy_from_slice(&center))?;
    let biases = filled(builder, &[count], data_type, &|numbers| numbers.copy_from_slice(&biases))?;
    let weights = filled(builder, &[count, features], data_type, &|numbers| {
        numbers.iter_mut().zip(&centered).for_each(|(weight, value)| *weight = 2.0 * gamma * value);
    })?;
    // The reshape keeps a single feature from being broadcast.
    let rows = input.reshape(dims![input.size(0)?, features])?.cast(data_type)?.sub(center)?;
    let own_terms = rows.square()?.reduce(ReduceOperation::Sum, [1], true)?.mul(gamma)?;
    rows.dense(weights, true, Some(biases))?.sub(own_terms)?.to_f32()?.exp()
}
