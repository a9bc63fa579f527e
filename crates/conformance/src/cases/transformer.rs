//! The fused layers of transformers.

use ulna_core::DataType;
use ulna_core::layers::*;

use super::{FLOAT, Kind};
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("Attention", FLOAT, 72, attention),
    ("LayerNormalization", FLOAT, 16, layer_normalization),
    ("GroupNormalization", FLOAT, 16, group_normalization),
    ("RotaryEmbedding", FLOAT, 12, rotary_embedding),
];

fn attention(s: &Sketch) {
    let (batch, groups, size) = (s.int(1..=2), s.int(1..=2), s.channels());
    let (heads, queries, keys) = (groups * s.int(1..=3), s.pick(&[1, 1, 2, 7, 25, 50]), s.channels());
    // Tasks share the queries of so long a prompt.
    let [size, queries, keys] = if s.one_in(12) { [8, 390, 70] } else { [size, queries, keys] };
    let layer = Attention::new(1.0 / size as f32).nan_as_zero(!s.one_in(4));
    let layer = layer.queries_by_position(s.one_in(2)).keys_by_position(s.one_in(2)).values_by_position(s.one_in(2));
    let layer = if s.one_in(2) { layer.causal(true).window(s.pick(&[0, 0, 1, 20])) } else { layer };
    // With a window, a bias can hide all keys that a query has left.
    let layer = if layer.window > 0 { layer.nan_as_zero(true) } else { layer };
    let or_one = |size| s.pick(&[size, size, 1]);
    let sizes =
        [[batch, heads, queries, size], [or_one(batch), groups, keys, size], [batch, groups, keys, s.channels()]];
    let operand = |at: usize| s.feed(s.numbers(layer.sizes(at, &sizes[at]), DataType::F32, [-2.0, 2.0]));
    let mut operands = Vec::from([0, 1, 2].map(operand));
    if !s.one_in(4) {
        let mut bias = s.numbers([batch, heads, queries, keys].map(or_one), DataType::F32, [-2.0, 2.0]);
        let (length, masked) = (bias.shape()[3], s.pick(&[f32::NEG_INFINITY, f32::MIN]));
        for row in bias.values_mut::<f32>().expect("they are floats").chunks_mut(length) {
            row[s.int(usize::from(!layer.nan_as_zero)..=length)..].fill(masked);
        }
        operands.push(s.feed(bias));
    }
    if layer.causal {
        // A query that lies before all keys sees none.
        let least = if layer.nan_as_zero { -2.0 } else { 0.0 };
        operands.push(s.feed_or_constant(s.numbers([or_one(batch)], DataType::I32, [least, keys as f32])));
    }
    s.add(layer, &operands);
}

fn layer_normalization(s: &Sketch) {
    let dims = s.dims(1..=3);
    let row = || s.feed_or_constant(s.numbers(&dims[dims.len() - 1..], DataType::F32, [-2.0, 2.0]));
    let mut operands = vec![s.input(&dims), row()];
    operands.extend(s.one_in(2).then(row));
    s.add(LayerNormalization::new().centered(s.one_in(2)).epsilon(0.01), &operands);
}

fn group_normalization(s: &Sketch) {
    let groups = s.int(1..=4);
    let channels = groups * s.int(1..=3);
    // The longest planes are summed in several blocks.
    let plane = if s.one_in(6) { vec![5000] } else { s.dims(1..=2) };
    let x = s.input([vec![s.int(1..=2), channels], plane].concat());
    let [scale, bias] = [(); 2].map(|()| s.feed_or_constant(s.numbers([channels], DataType::F32, [-2.0, 2.0])));
    s.add(GroupNormalization::new(groups).epsilon(0.01), &[x, scale, bias]);
}

fn rotary_embedding(s: &Sketch) {
    let (dims, length) = ([s.int(1..=3), s.int(1..=4)], 2 * s.channels());
    let [rows, angles] =
        [length, length / s.int(1..=2)].map(|length| [s.pick(&[dims[0], 1]), s.pick(&[dims[1], dims[1], 1]), length]);
    s.add(RotaryEmbedding::new(), &[s.input(rows), s.input(angles), s.input(angles)]);
}
