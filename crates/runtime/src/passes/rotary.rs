//! Finds the rotary embedding that turns the two halves of each row.

use ulna_core::layers::BinaryOperation::{Add, Mul, Sub};
use ulna_core::layers::{RotaryEmbedding, UnaryOperation};
use ulna_core::{Layer, Node};

use super::formulas::Term;
use super::{Replacement, Rewriter, only_if};

pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let result = Term { graph: rewriter, value: *node.outputs.first()? };
    let [x, cosines, sines] = whole(result).or_else(|| by_halves(result))?;
    rewriter.on_failure("RotaryEmbedding: the cosines and sines differ in shape, or have no value for each pair");
    let (length, angles) = (x.dims().last()?.fixed()?, *cosines.dims().last()?);
    only_if(cosines.dims() == sines.dims())?;
    let is_by_halves = matches!(node.layer, Layer::Concat(_));
    only_if(angles == if is_by_halves { length / 2 } else { length })?;
    rewriter.add_like(node, RotaryEmbedding::new(), &[x.value, cosines.value, sines.value])
}

/// `x cos + concat(-second, first) sin`
fn whole(result: Term<'_>) -> Option<[Term<'_>; 3]> {
    result.either_way(Add).find_map(|[straight, crossed]| {
        let (x, sines) = crossed.either_way(Mul).find_map(|[turned, sines]| Some((source_of(turned)?, sines)))?;
        Some([x, factor_of(straight, x, None)?, sines])
    })
}

/// `concat(first cos - second sin, second cos + first sin)`
fn by_halves(result: Term<'_>) -> Option<[Term<'_>; 3]> {
    only_if(joins_halves(result))?;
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

fn joins_halves(term: Term<'_>) -> bool {
    let Some((Layer::Concat(concat), node)) = term.layer().zip(term.node()) else { return false };
    let is_last = term.dims().axis(concat.axis) == term.rank().checked_sub(1);
    node.inputs.len() == 2 && concat.origins.is_none() && is_last
}

fn source_of(turned: Term<'_>) -> Option<Term<'_>> {
    only_if(joins_halves(turned))?;
    let x = half_of(turned.operand(1), 0)?;
    (half_of(turned.operand(0).unary(UnaryOperation::Neg)?, 1)? == x).then_some(x)
}

/// The value of which this is the first half, or the second, along the last axis.
fn half_of(half: Term<'_>, which: usize) -> Option<Term<'_>> {
    let node = half.node()?;
    let slice = match node.layer() {
        Layer::Slice(slice) => slice,
        Layer::Splitter(layer) => &layer.views[node.outputs.iter().position(|&result| result == half.value)?],
        _ => return None,
    };
    let (shape, last) = (node.input(0).dims(), slice.size.len().checked_sub(1)?);
    let length = shape[last].fixed()?;
    let is_half = [slice.begin[last], slice.size[last]] == [which * length / 2, length / 2];
    let is_whole = slice.begin[..last].iter().all(|&start| start == 0) && slice.size[..last] == shape[..last];
    (is_half && is_whole && length.is_multiple_of(2)).then(|| half.operand(0))
}
