//! Pseudorandom numbers. For a given seed they are LiteRT's, in the first run and in all later ones.

use std::f64::consts::TAU;

use ulna_core::layers::{Distribution, Random};
use ulna_core::{BackendError, Tensor, TensorInfo};

use crate::Result;
use crate::values::{from_floats, from_integers};

pub fn random(layer: &Random, inputs: &[&Tensor], outputs: &[&TensorInfo]) -> Result<Vec<Tensor>> {
    let (counter, count) = (inputs[0].to_i64()[0] as u64, outputs[0].elements());
    let blocks = (0..).map(|block| philox(layer.seed, counter.wrapping_add(block)));
    let pairs = blocks.flat_map(|[a, b, c, d]| [[a, b], [c, d]]);
    let (numbers, blocks_used) = match layer.distribution {
        Distribution::Uniform => (from_floats(outputs[0], pairs.flatten().map(unit).take(count))?, count.div_ceil(4)),
        Distribution::Normal => (from_floats(outputs[0], pairs.flat_map(box_muller).take(count))?, count.div_ceil(4)),
        // LiteRT sets aside far more blocks than it uses.
        Distribution::Categorical => {
            let reserved = (layer.shape[0].get() * layer.shape[1].get().div_ceil(4)).wrapping_mul(2048);
            (from_integers(outputs[0], categorical(inputs[1], layer.shape[1].get(), pairs)?)?, reserved)
        }
        _ => return Err(super::no_kernel()),
    };
    Ok(vec![numbers, from_integers(outputs[1], [counter.wrapping_add(blocks_used as u64) as i64])?])
}

/// One block of Philox 4×32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3").
fn philox([key, stream]: [i64; 2], counter: u64) -> [u32; 4] {
    const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
    const KEY_INCREMENTS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
    let halves = |word: u64| [word as u32, (word >> 32) as u32];
    let (key, [a, b], [c, d]) = (halves(key as u64), halves(counter), halves(stream as u64));
    (0..10).fold([a, b, c, d], |[a, b, c, d], round| {
        let key = [0, 1].map(|half| key[half].wrapping_add(KEY_INCREMENTS[half].wrapping_mul(round)));
        let [a_low, a_high] = halves(MULTIPLIERS[0] * u64::from(a));
        let [c_low, c_high] = halves(MULTIPLIERS[1] * u64::from(c));
        [c_high ^ b ^ key[0], c_low, a_high ^ d ^ key[1], a_low]
    })
}

/// The lowest 23 bits as a fraction.
fn unit(bits: u32) -> f32 {
    (bits % (1 << 23)) as f32 / (1 << 23) as f32
}

/// Two normal numbers from two uniform ones.
fn box_muller([radius, angle]: [u32; 2]) -> [f32; 2] {
    let radius = (-2.0 * unit(radius).max(1e-7).ln()).sqrt();
    let (sin, cos) = ((TAU * f64::from(unit(angle))) as f32).sin_cos();
    [radius * sin, radius * cos]
}

/// Looks up a fraction of 52 bits in each row's cumulative distribution.
fn categorical(logits: &Tensor, samples: usize, mut pairs: impl Iterator<Item = [u32; 2]>) -> Result<Vec<i64>> {
    let mut classes = Vec::new();
    for (position, row) in logits.values::<f32>()?.chunks(logits.shape()[1]).enumerate() {
        let max = row.iter().copied().filter(|logit| logit.is_finite()).reduce(f32::max);
        let max = max.ok_or_else(|| BackendError::new(format!("row {position} has no finite logit")))?;
        let mut total = 0.0;
        let accumulate = |&logit: &f32| {
            total += if logit.is_finite() { (f64::from(logit) - f64::from(max)).exp() } else { 0.0 };
            total
        };
        let cumulative: Vec<_> = row.iter().map(accumulate).collect();
        classes.extend(pairs.by_ref().take(samples).map(|[high, low]| {
            let fraction = (u64::from(high % (1 << 20)) << 32 | u64::from(low)) as f64 / (1u64 << 52) as f64;
            cumulative.partition_point(|&sum| sum <= fraction * total) as i64
        }));
    }
    Ok(classes)
}
