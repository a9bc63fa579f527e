//! One timestep of a float LSTM or GRU, after its GEMMs. A gate's sum is what the input gives, `direct`, plus what the
//! state gives, `recurrent`.

use std::ops::Range;

use super::{math, read, write};
use crate::{MAX_LANES, Simd};

/// The ranges of the vectors that cover a length. The last may be short.
#[inline(always)]
fn vectors<S: Simd>(length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length).step_by(S::LANES).map(move |start| start..length.min(start + S::LANES))
}

/// The vector at the start of a slice, with zeros past its end.
#[inline(always)]
fn load<S: Simd>(s: S, values: &[f32]) -> S::Vector {
    if values.len() >= S::LANES {
        return read(s, values);
    }
    let mut padded = [0.0; MAX_LANES];
    padded[..values.len()].copy_from_slice(values);
    read(s, &padded)
}

/// Stores as many lanes as the slice has room for.
#[inline(always)]
fn store<S: Simd>(s: S, values: &mut [f32], vector: S::Vector) {
    if values.len() >= S::LANES {
        return write(s, values, vector);
    }
    let mut padded = [0.0; MAX_LANES];
    write(s, &mut padded, vector);
    values.copy_from_slice(&padded[..values.len()]);
}

#[inline(always)]
fn sum<S: Simd>(s: S, [direct, recurrent]: [&[f32]; 2], at: usize) -> S::Vector {
    s.add(load(s, &direct[at..]), load(s, &recurrent[at..]))
}

/// The sums are those of the input, forget, cell and output gates. The cell state stays within ±`limit`.
#[inline(always)]
pub fn lstm<S: Simd>(s: S, sums: [&[f32]; 2], limit: f32, cell: &mut [f32], hidden: &mut [f32]) {
    let units = cell.len();
    for lanes in vectors::<S>(units) {
        let at = lanes.start;
        let admitted = math::times_sigmoid(s, math::tanh(s, sum(s, sums, 2 * units + at)), sum(s, sums, at));
        let kept = math::times_sigmoid(s, load(s, &cell[at..]), sum(s, sums, units + at));
        let next = s.clamp(s.add(kept, admitted), -limit, limit);
        store(s, &mut cell[lanes.clone()], next);
        store(s, &mut hidden[lanes], math::times_sigmoid(s, math::tanh(s, next), sum(s, sums, 3 * units + at)));
    }
}

/// Multiplies values by a gate.
#[inline(always)]
pub fn apply_gate<S: Simd>(s: S, sums: [&[f32]; 2], values: &[f32], output: &mut [f32]) {
    for lanes in vectors::<S>(output.len()) {
        let gated = math::times_sigmoid(s, load(s, &values[lanes.start..]), sum(s, sums, lanes.start));
        store(s, &mut output[lanes], gated);
    }
}

/// Moves a GRU's state towards its candidate, given the sums of that and of the update gate.
#[inline(always)]
pub fn gru<S: Simd>(s: S, update: [&[f32]; 2], candidate: [&[f32]; 2], state: &mut [f32]) {
    for lanes in vectors::<S>(state.len()) {
        let at = lanes.start;
        let proposed = math::tanh(s, sum(s, candidate, at));
        let kept = math::times_sigmoid(s, s.sub(load(s, &state[at..]), proposed), sum(s, update, at));
        store(s, &mut state[lanes], s.add(proposed, kept));
    }
}
