//! The fused layers of transformers.

use ulna_core::layers::*;
use ulna_core::{DataType, Tensor, ValueId};

use super::{FLOAT, Kind};
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("Attention", FLOAT, 160, attention),
    ("LayerNormalization", FLOAT, 16, layer_normalization),
    ("GroupNormalization", FLOAT, 16, group_normalization),
    ("RotaryEmbedding", FLOAT, 32, rotary_embedding),
];

fn attention(s: &Sketch) {
    let (batch, groups) = (s.int(1..=2), s.int(1..=2));
    let [size, queries, keys] = match s.int(0..=11) {
        // Tasks share the queries of so long a prompt, and the keys of so long a cache.
        0 => [8, 390, 70],
        1 => [16, 110, 230],
        2 | 3 => [s.pick(&[5, 16]), s.int(1..=2), s.pick(&[520, 1030])],
        _ => [s.channels(), s.pick(&[1, 1, 2, 7, 25, 50]), s.channels()],
    };
    let heads = groups * s.int(1..=4);
    // With the greater scale, the greatest score of a row outweighs most others.
    let layer = Attention::new(s.pick(&[1.0, 1.0, 8.0]) / size as f32).nan_as_zero(!s.one_in(4));
    let layer = layer.queries_by_position(s.one_in(2)).keys_by_position(s.one_in(2)).values_by_position(s.one_in(2));
    let layer = layer.soft_cap(s.pick(&[0.0, 0.0, 0.5]));
    let layer =
        if s.one_in(2) { layer.causal(true).window(s.pick(&[0, 0, 1, 20])).hidden_bias(s.one_in(2)) } else { layer };
    // With a window, a bias can hide all keys that a query has left.
    let layer = if layer.window > 0 { layer.nan_as_zero(true) } else { layer };
    let or_one = |size| s.pick(&[size, size, 1]);
    let value_size = if keys > 200 { size } else { s.channels() };
    let mut operands = vec![
        s.feed(s.numbers(layer.sizes(0, &[batch, heads, queries, size]), DataType::F32, [-2.0, 2.0])),
        cached(s, layer.sizes(1, &[or_one(batch), groups, keys, size])),
        cached(s, layer.sizes(2, &[batch, groups, keys, value_size])),
    ];
    if layer.hidden_bias || !s.one_in(4) {
        let shape = [or_one(batch), s.pick(&[heads, 1]), s.pick(&[queries, 1]), or_one(keys)];
        operands.push(s.feed(padding_bias(s, shape, layer.nan_as_zero)));
    }
    if layer.hidden_bias {
        let span = s.pick(&[[f32::MIN; 2], [f32::MIN; 2], [-2.0, 2.0]]);
        operands.push(s.feed(s.numbers([or_one(batch), 1, 1, or_one(keys)], DataType::F32, span)));
    }
    if layer.causal {
        // A query that lies before all keys sees none.
        let least = if layer.nan_as_zero { -2.0 } else { 0.0 };
        operands.push(s.feed_or_constant(s.numbers([or_one(batch)], DataType::I32, [least, keys as f32])));
    }
    s.add(layer, &operands);
}

/// Keys or values, which may be a slice of a larger tensor, and may be stored in `f16`.
fn cached(s: &Sketch, shape: [usize; 4]) -> ValueId {
    let (data_type, mut whole) = (s.pick(&[DataType::F32, DataType::F32, DataType::F16]), shape);
    let (axis, margin) = (s.int(1..=3), s.pick(&[0, 3]));
    whole[axis] += margin;
    let mut value = s.feed(s.numbers(whole, data_type, [-2.0, 2.0]));
    if margin > 0 {
        let mut begin = vec![0; 4];
        begin[axis] = s.int(0..=margin);
        value = s.add(Slice::new(begin, shape.to_vec()), &[value]);
    }
    if data_type == DataType::F16 { s.add_as(Cast::new(), &[value], DataType::F32) } else { value }
}

/// A bias whose rows mask some keys at their ends.
fn padding_bias(s: &Sketch, shape: [usize; 4], may_mask_all: bool) -> Tensor {
    let mut bias = s.numbers(shape, DataType::F32, [-2.0, 2.0]);
    let (length, masked) = (shape[3], s.pick(&[f32::NEG_INFINITY, f32::MIN]));
    for row in bias.values_mut::<f32>().expect("they are floats").chunks_mut(length) {
        row[s.int(usize::from(!may_mask_all)..=length)..].fill(masked);
        if may_mask_all && s.one_in(2) {
            row[..s.int(0..=length / 2)].fill(masked);
        }
    }
    bias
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
    let (dims, turned, kept) = ([s.int(1..=3), s.int(1..=4)], 2 * s.channels(), s.pick(&[0, 0, 3, 16]));
    let layer = RotaryEmbedding::new().interleaved(s.one_in(2)).width(if kept > 0 { turned } else { 0 });
    let [rows, angles] = [turned + kept, turned / s.int(1..=2)]
        .map(|length| [s.pick(&[dims[0], 1]), s.pick(&[dims[1], dims[1], 1]), length]);
    s.add(layer, &[s.input(rows), s.input(angles), s.input(angles)]);
}
