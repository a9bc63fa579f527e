//! Finds rotary embeddings, which turn the two halves of each row or its neighbours, in all of the row or at its start.

use std::ops::Range;

use ulna_core::layers::BinaryOperation::{Add, Mul, Sub};
use ulna_core::layers::{RotaryEmbedding, StridedSlice, UnaryOperation};
use ulna_core::{Layer, Node};

use super::formulas::Term;
use super::{Replacement, Rewriter, only_if};

pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let result = Term { graph: rewriter, value: *node.outputs.first()? };
    let of_halves = whole(result, source_of_halves).or_else(|| by_halves(result));
    let [x, cosines, sines] = of_halves.or_else(|| whole(result, source_of_neighbours))?;
    rewriter.on_failure("RotaryEmbedding: the cosines and sines differ in shape, or have no value for each pair");
    let (length, angles) = (x.dims().last()?.fixed()?, *cosines.dims().last()?);
    only_if(cosines.dims() == sines.dims())?;
    let is_by_halves = matches!(node.layer, Layer::Concat(_));
    only_if(angles == if is_by_halves { length / 2 } else { length })?;
    rewriter.add_like(
        node,
        RotaryEmbedding::new().interleaved(of_halves.is_none()),
        &[x.value, cosines.value, sines.value],
    )
}

/// `concat(rotary(x[..n]), x[n..])` becomes one layer that turns a part of each row.
pub(super) fn join_unturned_rest(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let result = Term { graph: rewriter, value: *node.outputs.first()? };
    only_if(joins_two(result))?;
    let front = result.operand(0);
    let Layer::RotaryEmbedding(layer) = front.layer()? else { return None };
    let ((x, turned), (source, rest)) = (columns_of(front.operand(0))?, columns_of(result.operand(1))?);
    let covers_row = turned.start == 0 && turned.end == rest.start && *x.dims().last()? == rest.end;
    only_if(x == source && covers_row && layer.width == 0 && !turned.is_empty())?;
    let (layer, operands) = (layer.clone().width(turned.end), [x, front.operand(1), front.operand(2)]);
    rewriter.add_like(node, layer, &operands.map(|operand| operand.value))
}

/// `x cos + turned sin`, where `source_of` leads from `turned` to `x`.
fn whole<'a>(result: Term<'a>, source_of: fn(Term<'a>) -> Option<Term<'a>>) -> Option<[Term<'a>; 3]> {
    result.either_way(Add).find_map(|[straight, crossed]| {
        let (x, sines) = crossed.either_way(Mul).find_map(|[turned, sines]| Some((source_of(turned)?, sines)))?;
        Some([x, factor_of(straight, x, None)?, sines])
    })
}

/// `concat(first cos - second sin, second cos + first sin)`
fn by_halves(result: Term<'_>) -> Option<[Term<'_>; 3]> {
    only_if(joins_two(result))?;
    let [straight, crossed] = result.operand(0).binary(Sub)?;
    let (x, cosines) = straight.either_way(Mul).find_map(|[first, cosines]| Some((half_of(first, 0)?, cosines)))?;
    let sines = factor_of(crossed, x, Some(1))?;
    let is_mirrored = result.operand(1).either_way(Add).any(|[straight, crossed]| {
        factor_of(straight, x, Some(1)) == Some(cosines) && factor_of(crossed, x, Some(0)) == Some(sines)
    });
    is_mirrored.then_some([x, cosines, sines])
}

/// What a product multiplies `x` by, or one of its halves.
fn factor_of<'a>(product: Term<'a>, x: Term<'_>, half: Option<usize>) -> Option<Term<'a>> {
    product.either_way(Mul).find_map(|[term, factor]| {
        let source = match half {
            Some(which) => half_of(term, which)?,
            None => term,
        };
        (source.value == x.value).then_some(factor)
    })
}

/// Whether it puts two values side by side, along the last axis.
fn joins_two(term: Term<'_>) -> bool {
    let Some((Layer::Concat(concat), node)) = term.layer().zip(term.node()) else { return false };
    let is_last = term.dims().axis(concat.axis) == term.rank().checked_sub(1);
    node.inputs.len() == 2 && concat.origins.is_none() && is_last
}

/// `x`, of `concat(-second half, first half)`.
fn source_of_halves(turned: Term<'_>) -> Option<Term<'_>> {
    only_if(joins_two(turned))?;
    let x = half_of(turned.operand(1), 0)?;
    (half_of(turned.operand(0).unary(UnaryOperation::Neg)?, 1)? == x).then_some(x)
}

/// `x`, of `stack(-x[1::2], x[::2])` with its last two axes merged.
fn source_of_neighbours(turned: Term<'_>) -> Option<Term<'_>> {
    let pairs = turned.without_reshapes();
    only_if(joins_two(pairs) && *pairs.dims().last()? == 2 && *pairs.operand(0).dims().last()? == 1)?;
    let negated = pairs.operand(0).without_reshapes().unary(UnaryOperation::Neg)?;
    let x = every_other_of(pairs.operand(1).without_reshapes(), 0)?;
    only_if(every_other_of(negated, 1)? == x)?;
    turned.graph.equal(&turned.dims(), &x.dims()).then_some(x)
}

/// The value of which this is the even columns, or the odd ones.
fn every_other_of(part: Term<'_>, first: usize) -> Option<Term<'_>> {
    let Layer::StridedSlice(slice) = part.layer()? else { return None };
    let (x, columns) = columns_of(part.operand(0))?;
    // The ONNX parser cuts out the columns from the first that it takes to the last, and then strides over all of those.
    let (rank, length) = (x.rank(), x.dims().last()?.fixed()?);
    let (zeros, strides, all) = (vec![0; rank], [vec![1; rank - 1], vec![2]].concat(), (1 << rank) - 1);
    only_if(*slice == StridedSlice::new(zeros.clone(), zeros, strides).begin_mask(all).end_mask(all))?;
    (length.is_multiple_of(2) && columns.start == first && columns.len() + 1 == length).then_some(x)
}

/// The value of which this is the first half, or the second, along the last axis.
fn half_of(half: Term<'_>, which: usize) -> Option<Term<'_>> {
    let (x, columns) = columns_of(half)?;
    (*x.dims().last()? == 2 * columns.len() && columns.start == which * columns.len()).then_some(x)
}

/// The value of which this is a part of each row, and that part.
fn columns_of(part: Term<'_>) -> Option<(Term<'_>, Range<usize>)> {
    let node = part.node()?;
    let slice = match node.layer() {
        Layer::Slice(slice) => slice,
        Layer::Splitter(layer) => &layer.views[node.outputs.iter().position(|&result| result == part.value)?],
        _ => return None,
    };
    let (shape, last) = (node.input(0).dims(), slice.size.len().checked_sub(1)?);
    only_if(slice.begin[..last].iter().all(|&start| start == 0) && slice.size[..last] == shape[..last])?;
    let first = slice.begin[last].fixed()?;
    Some((part.operand(0), first..first + slice.size[last].fixed()?))
}
