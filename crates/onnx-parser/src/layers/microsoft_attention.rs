//! The attention operators that ONNX Runtime's optimizer and model builder write.

use ulna_core::Dim;
use ulna_core::dynamic::dimensions_mut;
use ulna_import::Result;

use super::attention::{Attention, append, merge_heads, split_heads};
use super::indexing::{positions_from, update_cache};
use super::quantization::Scales;
use super::rotary::rotate;
use crate::operator::Op;
use crate::value::{Value, concat, stack};

/// Attention with the attributes that most of these operators share. The result has its heads merged. `past_length` of
/// the keys are from earlier calls.
fn attend<'b>(
    op: &Op<'b>,
    tensors: [Value<'b>; 3],
    past_length: Dim,
    mask: Option<Value<'b>>,
    bias: Option<Value<'b>>,
) -> Result<Value<'b>> {
    let [query, keys, values] = tensors;
    let mut attention = Attention::new(query, keys, values)?;
    attention.scale = op.optional_float("scale")?.filter(|&scale| scale != 0.0);
    let penalty = op.float("mask_filter_value", -10_000.0)?;
    match mask.map(|mask| (mask, mask.rank())) {
        Some((counts, 1)) => attention.limit_keys(counts.reshape(vec![query.size(0)?])?, penalty)?,
        Some((flags, 2)) => attention.penalize_unless(flags.greater(0)?.unsqueeze(1)?.unsqueeze(1)?, penalty)?,
        Some((flags, 3)) => attention.penalize_unless(flags.greater(0)?.unsqueeze(1)?, penalty)?,
        Some((other, _)) => return Err(unsupported!("the mask {} is not supported", other.info())),
        None => {}
    }
    if let Some(bias) = bias {
        attention.add_bias(bias)?;
    }
    if op.flag("unidirectional", false)? {
        attention.limit_to_past(past_length)?;
    }
    merge_heads(attention.apply()?)
}

/// Attention on the query, keys and values that lie side by side in one projection.
fn on_projection<'b>(
    op: &Op<'b>,
    all: Value<'b>,
    [mask, past, bias]: [Option<Value<'b>>; 3],
) -> Result<Vec<Value<'b>>> {
    op.require_unset(&["do_rotary", "past_present_share_buffer"])?;
    op.ignore(&["rotary_embedding_dim"]);
    let widths = match op.sizes("qkv_hidden_sizes", 3)? {
        Some(widths) => widths.into_iter().map(Dim::from).collect(),
        None => vec![all.size(2)? / 3; 3],
    };
    let (parts, heads) = (all.split(2, widths)?, op.count("num_heads", None)?);
    let mut keys = split_heads(parts[1], heads)?;
    let mut values = split_heads(parts[2], heads)?;
    let mut past_length = Dim::from(0);
    if let Some(past) = past {
        keys = concat(&[past.index(0, 0)?, keys], 2)?;
        values = concat(&[past.index(0, 1)?, values], 2)?;
        past_length = past.size(3)?;
    }
    let result = attend(op, [split_heads(parts[0], heads)?, keys, values], past_length, mask, bias)?;
    Ok(if op.wants(1) { vec![result, stack(&[keys, values], 0)?] } else { vec![result] })
}

pub fn projected<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let all = op.input(0)?.dense(op.input(1)?, false, op.optional(2)?)?;
    on_projection(op, all, [op.optional(3)?, op.optional(4)?, op.optional(5)?])
}

pub fn quantized<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let [x, weights, bias] = op.inputs()?;
    let x = Scales::read(op, [3, 6], 0)?.dequantize(x)?;
    let all = x.dense(Scales::read(op, [4, 7], 1)?.for_float_input(weights)?, false, Some(bias))?;
    on_projection(op, all, [op.optional(5)?, op.optional(8)?, None])
}

/// The query, the keys or the values of MultiHeadAttention as `[batch, heads, length, size]`, with their part of the bias.
fn biased_heads<'b>(op: &Op<'b>, position: usize) -> Result<Value<'b>> {
    let (mut x, bias) = (op.input(position)?, op.optional(3)?);
    if position > 0 && x.rank() == 4 {
        return Ok(x);
    }
    if let Some(bias) = bias {
        let start = op.input(0)?.size(2)? * position;
        x = x.add(bias.slice(0, start, x.size(2)?)?)?;
    }
    split_heads(x, op.count("num_heads", None)?)
}

pub fn multi_head<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let past = op.optional(6)?;
    let keys = append(past, biased_heads(op, 1)?)?;
    let values = append(op.optional(7)?, biased_heads(op, 2)?)?;
    let past_length = match past {
        Some(past) => past.size(2)?,
        None => 0.into(),
    };
    let result = attend(op, [biased_heads(op, 0)?, keys, values], past_length, op.optional(4)?, op.optional(5)?)?;
    Ok(vec![result, keys, values])
}

/// The model builder leaves the size of a cache's heads dynamic, though only one fits.
fn default_to_head_size(cache: Value<'_>, rows: Value<'_>) {
    if let (Some(&declared), Some(size)) = (cache.shape().last(), rows.shape().last().and_then(|size| size.fixed())) {
        cache.builder.with(|importer| dimensions_mut(&mut importer.graph).set_defaults(&[declared], &[size]));
    }
}

pub fn group_query<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    op.require_unset(&["qk_output", "sliding_window_cache", "kv_cache_bit_width"])?;
    supported_if!(op.integer("smooth_softmax", 0)? <= 0, "attribute \"smooth_softmax\" is not supported");
    supported_if!(op.flag("causal", true)?, "attribute \"causal\" is supported only as 1");
    let (heads, groups) = (op.count("num_heads", None)?, op.count("kv_num_heads", None)?);
    let [mut query, mut keys, mut values] = match op.optional(1)? {
        Some(keys) => {
            [split_heads(op.input(0)?, heads)?, split_heads(keys, groups)?, split_heads(op.input(2)?, groups)?]
        }
        None => {
            let parts = split_heads(op.input(0)?, heads + 2 * groups)?.split(1, dims![heads, groups, groups])?;
            [parts[0], parts[1], parts[2]]
        }
    };
    // A first call may have prompts that are padded at the end.
    let (length, counts) = (query.size(2)?, op.input(5)?.flatten()?.add(1)?);
    let starts = counts.sub(&length)?.max(0)?;
    let positions = positions_from(starts, length)?;

    let (cosines, sines) = (op.optional(7)?, op.optional(8)?);
    let is_interleaved = op.flag("rotary_interleaved", false)?;
    let rows = op.optional(9)?.unwrap_or(positions);
    if op.flag("do_rotary", false)? {
        let (cosines, sines) = cosines.zip(sines).ok_or("it has no table of angles")?;
        let angles = [cosines.gather(0, rows)?.unsqueeze(1)?, sines.gather(0, rows)?.unsqueeze(1)?];
        query = rotate(query, angles, is_interleaved)?;
        keys = rotate(keys, angles, is_interleaved)?;
    }
    let total = op.input(6)?.number()?;
    for (position, new) in [(3, &mut keys), (4, &mut values)] {
        if let Some(past) = op.optional(position)? {
            default_to_head_size(past, *new);
            *new = update_cache(past, *new, 2, starts, past.size(2)?.max(&total))?;
        }
    }

    let mut attention = Attention::new(query, keys.slice(2, 0, &total)?, values.slice(2, 0, &total)?)?;
    attention.scale = op.optional_float("scale")?.filter(|&scale| scale != 0.0);
    attention.soft_cap = op.float("softcap", 0.0)?;
    if let Some(bias) = op.optional(10)? {
        attention.add_bias(bias.slice(3, 0, &total)?)?;
    }
    let window = op.integer("local_window_size", -1)?;
    let before = if window > 0 { Some(window - 1) } else { None };
    attention.limit_window(starts, [before, Some(0)])?;
    Ok(vec![merge_heads(attention.apply()?)?, keys, values])
}
