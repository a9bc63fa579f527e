//! Moves a selection of rows before the layers that treat each row alike, so that the other rows are not computed.
//!
//! A language model's caller wants the logits of the last token, and a classifier reads only the first token. Either
//! selection moves up through the head, the last feed-forward block and its residuals, as far as the last attention.

use std::collections::{BTreeMap, HashMap};

use ulna_core::layers::{LogSoftmax, Slice, Softmax, StridedSlice};
use ulna_core::{Graph, Layer, Node, NodeView, ValueId};

use super::{Replacement, Rewriter, only_if};

pub(super) fn applies_to(graph: &Graph) -> bool {
    graph.nodes().any(|node| {
        selects_few_rows(graph, &node) && graph.producer(node.inputs[0]).is_some_and(|before| is_row_wise(before))
    })
}

/// Dense → Slice becomes Slice → Dense.
pub(super) fn select_first(rewriter: &mut Rewriter, selection: &Node) -> Replacement {
    only_if(selects_few_rows(rewriter, selection))?;
    let region = region_before(rewriter, selection.inputs[0]);
    only_if(region.iter().any(|member| is_dense(&member.node.layer)))?;

    let mut selected = HashMap::new();
    for Member { node, row_operands } in region.iter().rev() {
        let mut inputs = node.inputs.to_vec();
        for &operand in row_operands {
            let whole = inputs[operand];
            inputs[operand] = match selected.get(&whole) {
                Some(&rows) => rows,
                None => select(rewriter, selection, whole)?,
            };
            selected.insert(whole, inputs[operand]);
        }
        let mut layer = node.layer.clone();
        // The selection may change the rank.
        if let Layer::Softmax(Softmax { axis, .. }) | Layer::LogSoftmax(LogSoftmax { axis, .. }) = &mut layer {
            *axis = -1;
        }
        selected.insert(node.outputs[0], rewriter.add_like(node, layer, &inputs)?[0]);
    }
    Some(vec![selected[&selection.inputs[0]]])
}

/// Whether a layer takes whole rows of its first operand, and is not known to take over half of them.
fn selects_few_rows(graph: &Graph, node: &Node) -> bool {
    let Some(input) = node.inputs.first().map(|&input| graph.info(input)).filter(|input| input.rank() > 1) else {
        return false;
    };
    let (dims, last) = (input.dims(), input.rank() - 1);
    let keeps_rows = match &node.layer {
        Layer::Slice(slice) => slice.begin[last] == 0 && slice.size[last] == dims[last],
        Layer::StridedSlice(slice) => keeps_axis(slice, last),
        // More indices might repeat rows.
        Layer::Gather(gather) => {
            let is_single = graph.info(node.inputs[1]).fixed_elements() == Some(1);
            is_single && gather.batch_dims == 0 && dims.axis(gather.axis) != Some(last)
        }
        _ => return false,
    };
    let result = graph.info(node.outputs[0]);
    let takes_many = input.fixed_elements().zip(result.fixed_elements()).is_some_and(|(all, taken)| taken > all / 2);
    keeps_rows && !takes_many && input.encoding() == result.encoding()
}

fn keeps_axis(slice: &StridedSlice, axis: usize) -> bool {
    let whole_axes = slice.begin_mask & slice.end_mask & !slice.shrink_axis_mask;
    let is_whole = slice.stride.get(axis).is_none_or(|&stride| stride == 1 && whole_axes >> axis & 1 == 1);
    is_whole && slice.ellipsis_mask == 0 && slice.new_axis_mask == 0
}

/// The rows that a selection takes, of another value. Its rows may have another length.
fn select(rewriter: &mut Rewriter, selection: &Node, value: ValueId) -> Option<ValueId> {
    let mut layer = selection.layer.clone();
    if let Layer::Slice(Slice { size, .. }) = &mut layer {
        *size.last_mut()? = *rewriter.info(value).dims().last()?;
    }
    rewriter.add(selection, layer, &[&[value], &selection.inputs[1..]].concat())
}

/// A layer that will compute only the selected rows.
struct Member {
    node: Node,
    /// The positions of the operands that have a row for each of its own.
    row_operands: Vec<usize>,
}

/// The row-wise layers whose results lead to nothing but a value that has one reader. The last comes first.
fn region_before(rewriter: &Rewriter, value: ValueId) -> Vec<Member> {
    // For each layer that may belong to it, how many of its readers do. Those all come later, and so are counted first.
    let mut candidates = BTreeMap::new();
    candidates.extend(rewriter.producer(value).map(|node| (node.index(), 1)));
    let mut region = Vec::new();
    while let Some((index, readers)) = candidates.pop_last() {
        let node = rewriter.node(index);
        if !is_row_wise(node) || readers != rewriter.readers(node.outputs[0]) {
            continue;
        }
        let Some(row_operands) = row_operands(rewriter, node) else { continue };
        for producer in row_operands.iter().filter_map(|&operand| rewriter.producer(node.inputs[operand])) {
            *candidates.entry(producer.index()).or_default() += 1;
        }
        region.push(Member { node: Node::clone(&node), row_operands });
    }
    region
}

fn is_dense(layer: &Layer) -> bool {
    match layer {
        Layer::FullyConnected(layer) => layer.keep_dims,
        _ => matches!(layer, Layer::BlockFullyConnected(_)),
    }
}

/// Whether each row of a layer's result follows from the same row of its operands, and from what is the same for all rows.
fn is_row_wise(node: NodeView<'_>) -> bool {
    match node.layer() {
        Layer::Activation(_)
        | Layer::Cast(_)
        | Layer::ElementwiseBinary(_)
        | Layer::ElementwiseUnary(_)
        | Layer::LayerNormalization(_) => true,
        Layer::Softmax(layer) => is_last_axis(node, layer.axis),
        Layer::LogSoftmax(layer) => is_last_axis(node, layer.axis),
        other => is_dense(other),
    }
}

fn is_last_axis(node: NodeView<'_>, axis: i32) -> bool {
    node.input(0).dims().axis(axis).is_some_and(|axis| axis + 1 == node.input(0).rank())
}

/// `None` if an operand is broadcast along only some of the axes before the last.
fn row_operands(rewriter: &Rewriter, node: NodeView<'_>) -> Option<Vec<usize>> {
    if !matches!(node.layer(), Layer::ElementwiseBinary(_)) {
        return Some(vec![0]);
    }
    let result = node.output(0).dims();
    let (_, rows) = result.split_last()?;
    let mut operands = Vec::new();
    for operand in 0..2 {
        let dims = node.input(operand).dims();
        let own_rows = &dims[..dims.len().saturating_sub(1)];
        if rewriter.equal(own_rows, rows) {
            operands.push(operand);
        } else {
            only_if(own_rows.iter().all(|&size| size == 1))?;
        }
    }
    Some(operands)
}
