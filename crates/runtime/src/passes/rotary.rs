//! Finds the rotary embedding that turns the two halves of each row.

use ulna_core::layers::BinaryOperation::{Add, Mul};
use ulna_core::layers::{RotaryEmbedding, UnaryOperation};
use ulna_core::semantics::dynamic::is_dynamic;
use ulna_core::{Layer, Node};

use super::formulas::Term;
use super::{Replacement, Rewriter, only_if};

/// `x cos + concat(-second half, first half) sin`
pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::ElementwiseBinary(_) = node.layer else { return None };
    let operands =
        Term { graph: rewriter, value: node.outputs[0] }.either_way(Add).find_map(|[straight, crossed]| {
            let (x, sines) = crossed.either_way(Mul).find_map(|[turned, sines]| Some((source_of(turned)?, sines)))?;
            let [_, cosines] = straight.either_way(Mul).find(|&[same, _]| same == x)?;
            (cosines.shape() == sines.shape()).then_some([x.value, cosines.value, sines.value])
        })?;
    rewriter.add_like(node, RotaryEmbedding::new(), &operands)
}

fn source_of(turned: Term<'_>) -> Option<Term<'_>> {
    let Layer::Concat(concat) = turned.layer()? else { return None };
    let last = turned.shape().rank() - 1;
    only_if(
        turned.node()?.inputs.len() == 2 && concat.origins.is_none() && turned.shape().axis(concat.axis) == Some(last),
    )?;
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
    let (shape, last) = (node.input(0).shape(), slice.size.len().checked_sub(1)?);
    let is_half =
        !is_dynamic(shape[last]) && [slice.begin[last], slice.size[last]] == [which * shape[last] / 2, shape[last] / 2];
    let is_whole = slice.begin[..last].iter().all(|&start| start == 0) && slice.size[..last] == shape[..last];
    (is_half && is_whole && shape[last].is_multiple_of(2)).then(|| half.operand(0))
}
