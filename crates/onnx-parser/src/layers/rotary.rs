//! Rotary position embeddings.

use ulna_core::DataType;
use ulna_core::layers::RotaryEmbedding;
use ulna_import::Result;

use super::indexing::positions_from;
use crate::operator::Op;
use crate::value::{Value, concat, stack};

/// Turns the first pairs along the last of four axes by angles, given as cosines and sines. The two of a pair are
/// neighbours if they are interleaved, and else lie in two halves.
pub fn rotate<'b>(x: Value<'b>, [cosines, sines]: [Value<'b>; 2], is_interleaved: bool) -> Result<Value<'b>> {
    let (pairs, [.., size]) = (cosines.size(-1)?, x.sizes::<4>()?);
    let (turned, rest) = (pairs.clone() * 2, size - pairs.clone() * 2);
    // The layer's width is a plain number, and 0 stands for the whole row.
    let width = match (turned.fixed(), rest.fixed()) {
        (_, Some(0)) => Some(0),
        (Some(width @ 1..), Some(1..)) => usize::try_from(width).ok(),
        _ => None,
    };
    if let Some(width) = width
        && x.float_type() == DataType::F32
    {
        let layer = RotaryEmbedding::new().interleaved(is_interleaved).width(width);
        return x.builder.layer(layer, &[x.to_f32()?, cosines.to_f32()?, sines.to_f32()?])?.cast(x.data_type());
    }
    let front = x.slice(3, 0, &turned)?;
    let mut parts = if is_interleaved {
        let neighbours = front.split_axis(3, dims![pairs, 2])?;
        let rotated = rotate_pairs([neighbours.index(4, 0)?, neighbours.index(4, 1)?], cosines, sines)?;
        vec![stack(&rotated, 4)?.merge_axes(3..5)?]
    } else {
        rotate_pairs(front.chunks(3)?, cosines, sines)?.to_vec()
    };
    if rest.fixed() != Some(0) {
        parts.push(x.slice(3, turned, rest)?);
    }
    concat(&parts, 3)
}

/// The formula in plain layers, for what a `RotaryEmbedding` does not take: `f64`, and a part of dynamic length.
fn rotate_pairs<'b>([first, second]: [Value<'b>; 2], cosines: Value<'b>, sines: Value<'b>) -> Result<[Value<'b>; 2]> {
    Ok([first.mul(cosines)?.sub(second.mul(sines)?)?, second.mul(cosines)?.add(first.mul(sines)?)?])
}

/// The input is `[batch, heads, length, size]`, or has its heads merged. The angles are `[batch, length, pairs]`.
fn embed<'b>(op: &Op<'b>, [cosines, sines]: [Value<'b>; 2]) -> Result<Value<'b>> {
    let (x, heads, width) = (op.input(0)?, op.integer("num_heads", 0)?, op.integer("rotary_embedding_dim", 0)?);
    let pairs = if width > 0 { (width / 2).into() } else { cosines.size(-1)? };
    let (by_head, head_axis) = if x.rank() == 3 {
        let size = if heads > 0 { x.size(2)? / heads } else { pairs.clone() * 2 };
        (x.split_axis(2, vec![x.size(2)? / &size, size])?, 2)
    } else {
        (x, 1)
    };
    let arranged = |angles: Value<'b>| angles.slice(2, 0, &pairs)?.unsqueeze(head_axis);
    rotate(by_head, [arranged(cosines)?, arranged(sines)?], op.flag("interleaved", false)?)?.reshape(x.dims())
}

pub fn standard<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [_, cosines, sines] = op.inputs()?;
    match op.optional(3)? {
        Some(positions) => embed(op, [cosines.gather(0, positions)?, sines.gather(0, positions)?]),
        None => embed(op, [cosines, sines]),
    }
}

pub fn microsoft<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    op.require_unset(&["is_packed_batching"])?;
    supported_if!(op.float("scale", 1.0)? == 1.0, "attribute \"scale\" is supported only as 1");
    let [x, given, cosines, sines] = op.inputs()?;
    // One number is the position of the first token.
    let positions = if given.rank() < 2 { positions_from(given.scalar()?, x.size(-2)?)? } else { given };
    embed(op, [cosines.gather(0, positions)?, sines.gather(0, positions)?])
}
