//! The attention operators that ONNX Runtime's optimizer writes.

use ulna_core::{DataType, Dim};
use ulna_import::Result;

use super::attention::{Attention, append, merge_heads, split_heads};
use super::indexing::{take_along, update_cache};
use super::quantization::Scales;
use crate::operator::Op;
use crate::value::{Value, concat, same, stack};

/// Attention with the attributes that these operators share. `past_length` of the keys are from earlier calls.
fn attend<'b>(
    op: &Op<'b>,
    tensors: [Value<'b>; 3],
    past_length: Dim,
    mask: Option<Value<'b>>,
    bias: Option<Value<'b>>,
) -> Result<Attention<'b>> {
    let [query, keys, values] = tensors;
    let mut attention = Attention::new(query, keys, values)?;
    attention.scale = op.optional_float("scale")?.filter(|&scale| scale != 0.0);
    let penalty = op.float("mask_filter_value", -10_000.0)?;
    match mask.map(|mask| (mask, mask.rank())) {
        Some((bounds, 1)) => attention.penalize_unless(is_within_bounds(bounds, keys)?, penalty)?,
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
    Ok(attention)
}

/// Which keys a mask of rank 1 leaves. It has the end of the keys for each entry of the batch. Their starts may follow,
/// or else `2 × batch + 2` offsets that only GPUs need.
fn is_within_bounds<'b>(bounds: Value<'b>, keys: Value<'b>) -> Result<Value<'b>> {
    let (batch, length) = (keys.size(0)?, bounds.size(0)?);
    let has_starts = keys.builder.settled(same(&length, batch.clone() * 2))?;
    let has_offsets = same(&length, batch.clone() * 3 + 2);
    // The reshape refuses any other length.
    let expected = batch.clone() + has_starts.clone() * &batch + has_offsets * (batch.clone() * 2 + 2);
    let bounds = bounds.reshape(vec![expected])?.cast(DataType::I32)?;
    let positions = keys.builder.iota(keys.size(2)?, DataType::I32)?;
    let is_before_end = positions.less(bounds.slice(0, 0, &batch)?.along(0, 4)?)?;
    if has_starts.fixed() == Some(0) {
        return Ok(is_before_end);
    }
    let starts = bounds.slice(0, has_starts.clone() * &batch, &batch)?.mul(has_starts)?;
    is_before_end.and(positions.at_least(starts.along(0, 4)?)?)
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
    let attention = attend(op, [split_heads(parts[0], heads)?, keys, values], past_length, mask, bias)?;
    let result = merge_heads(attention.apply()?)?;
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

/// The keys or the values of MultiHeadAttention, with those of earlier calls.
struct Cached<'b> {
    /// What the next call is given.
    present: Value<'b>,
    /// What this call attends to.
    visible: Value<'b>,
    past_length: Dim,
}

impl<'b> Cached<'b> {
    /// With `filled`, the past is a buffer in which only so many rows are in use.
    fn new(past: Option<Value<'b>>, new: Value<'b>, filled: Option<&Dim>, beams: Option<Value<'b>>) -> Result<Self> {
        let (Some(buffer), Some(filled)) = (past, filled) else {
            let (all, past_length) = (append(past, new)?, past.map_or(Ok(0.into()), |past| past.size(2))?);
            return Ok(Self { present: all, visible: all, past_length });
        };
        let present = update_cache(buffer, new, 2, new.builder.number(filled, DataType::I64)?, buffer.size(2)?)?;
        let mut visible = present.slice(2, 0, new.size(2)? + filled)?;
        if let Some(beams) = beams {
            // ONNX Runtime follows the beams only when it decodes one token.
            visible = follow_beams(visible, beams, same(new.size(2)?, 1) * filled)?;
        }
        Ok(Self { present, visible, past_length: filled.clone() })
    }
}

/// Takes each of the first `count` rows of a cache from the beam that `[batch, beams, positions]` names for it.
fn follow_beams<'b>(cache: Value<'b>, beams: Value<'b>, count: Dim) -> Result<Value<'b>> {
    let ([_, width, _], length) = (beams.sizes()?, cache.size(2)?);
    if width == 1 {
        return Ok(cache);
    }
    let own = cache.builder.iota(cache.size(0)?, DataType::I32)?.unsqueeze(1)?;
    let named = beams.cast(DataType::I32)?.merge_axes(0..2)?.slice(1, 0, &length)?;
    let is_past = cache.builder.iota(length, DataType::I32)?.less(count)?;
    let sources = own.sub(own.modulo(width)?)?.add(named)?.keep_if(is_past, own)?;
    take_along(cache, 0, sources.unsqueeze(1)?.unsqueeze(3)?)
}

pub fn multi_head<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let (filled, beams) = (op.optional(8)?.map(Value::number).transpose()?, op.optional(9)?);
    let keys = Cached::new(op.optional(6)?, biased_heads(op, 1)?, filled.as_ref(), beams)?;
    let values = Cached::new(op.optional(7)?, biased_heads(op, 2)?, filled.as_ref(), beams)?;
    let query = biased_heads(op, 0)?;
    let attention =
        attend(op, [query, keys.visible, values.visible], keys.past_length, op.optional(4)?, op.optional(5)?)?;
    if !op.wants(3) {
        return Ok(vec![merge_heads(attention.apply()?)?, keys.present, values.present]);
    }
    let attended = attention.with_scores()?;
    let scores = attended.biased.max(f32::MIN)?.cast(query.data_type())?;
    Ok(vec![merge_heads(attended.result)?, keys.present, values.present, scores])
}
