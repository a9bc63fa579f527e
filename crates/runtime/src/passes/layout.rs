//! Converts NCHW layers to NHWC, and moves transposes towards the outputs until they meet and cancel.

use ulna_core::layers::{DataLayout, LogSoftmax, Reshape, Slice, Softmax, Transpose};
use ulna_core::semantics::channels_last_twin;
use ulna_core::{Dims, Graph, Layer, Node, Size, ValueId};

use super::movement::keeps_order;
use super::{Replacement, Rewriter, only_if};

/// Wraps the channels-last twin of a layer in transposes.
pub(super) fn lower_channels_first(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let (twin, transposed) = channels_last_twin(&node.layer)?;
    let forth = Transpose::to_channels_last(rewriter.info(node.inputs[0]).rank());
    let mut inputs = node.inputs.clone();
    for input in &mut inputs[..transposed] {
        *input = rewriter.add(node, forth.clone(), &[*input])?;
    }
    let results = rewriter.add_like(node, twin, &inputs)?;
    rewriter.add_like(node, forth.inverse(), &results)
}

/// Applies a layer before the transpose of its operands rather than after it. That is done if it makes the transpose
/// dead, or takes it towards another.
pub(super) fn sink_transposes(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    only_if(!rewriter.sinking)?;
    let operands = &node.inputs[..spatial_operands(&node.layer, node.inputs.len())?];
    let rank = operands.iter().map(|&value| rewriter.info(value).rank()).max()?;
    let transpose = operands.iter().find_map(|&value| {
        let pays = rewriter.result_uses.reaches_transpose || !rewriter.is_shared(value);
        transpose_before(rewriter, value).filter(|transpose| pays && transpose.sources.len() == rank).cloned()
    })?;
    let back = transpose.inverse();
    only_if(operands.iter().all(|&value| is_free_to_transpose(rewriter, value, &back)))?;
    let (layer, after) = before_transpose(&node.layer, &transpose, rewriter.info(node.inputs[0]).dims())?;

    let mut inputs = node.inputs.clone();
    for input in inputs[..operands.len()].iter_mut() {
        if rewriter.info(*input).fixed_elements().is_none_or(|elements| elements > 1)
            || rewriter.info(*input).rank() == rank
        {
            let aligned =
                rewriter.add(node, Reshape::sized(with_rank(rewriter.info(*input).dims(), rank)), &[*input])?;
            *input = rewriter.add(node, back.clone(), &[aligned])?;
        }
    }
    rewriter.sinking = true;
    let results = rewriter.add_like(node, layer, &inputs);
    rewriter.sinking = false;
    results?.into_iter().map(|result| rewriter.add(node, after.clone(), &[result])).collect()
}

/// For each value, whether it reaches a transpose or a channels-first layer through layers that a transpose can pass.
pub(super) fn values_that_reach_a_transpose(graph: &Graph) -> Vec<bool> {
    let mut reaches = vec![false; graph.value_count()];
    for node in graph.nodes().rev() {
        // An instance normalization becomes layers that a transpose can pass.
        let passes = spatial_operands(node.layer(), node.inputs.len()).is_some()
            || matches!(node.layer(), Layer::DynamicQuantize(_) | Layer::GroupNormalization(_));
        if passes && node.outputs.iter().any(|value| reaches[value.index()])
            || matches!(node.layer(), Layer::Transpose(_) | Layer::Permute(_))
            || node.layer().layout() == Some(DataLayout::ChannelsFirst)
        {
            node.inputs.iter().for_each(|value| reaches[value.index()] = true);
        }
    }
    reaches
}

/// For a layer that a transpose can pass: how many of its leading operands have the transposed axes.
fn spatial_operands(layer: &Layer, operands: usize) -> Option<usize> {
    match layer {
        Layer::Gather(_) | Layer::Pad(_) | Layer::WeightedGather(_) => Some(1),
        Layer::ArgMinMax(_)
        | Layer::ChannelShuffle(_)
        | Layer::Concat(_)
        | Layer::LogSoftmax(_)
        | Layer::Reduce(_)
        | Layer::Slice(_)
        | Layer::Softmax(_)
        | Layer::Splitter(_)
        | Layer::StridedSlice(_)
        | Layer::Tile(_) => Some(operands),
        _ => is_elementwise(layer).then_some(operands),
    }
}

fn is_elementwise(layer: &Layer) -> bool {
    matches!(
        layer,
        Layer::Activation(_)
            | Layer::Cast(_)
            | Layer::Comparison(_)
            | Layer::Dequantize(_)
            | Layer::ElementwiseBinary(_)
            | Layer::ElementwiseUnary(_)
            | Layer::FakeQuantization(_)
            | Layer::LogicalBinary(_)
            | Layer::Prelu(_)
            | Layer::Quantize(_)
            | Layer::Select(_)
    )
}

fn transpose_before(rewriter: &Rewriter, value: ValueId) -> Option<&Transpose> {
    let producer = rewriter.producer(value)?;
    let Layer::Transpose(transpose) = producer.layer() else { return None };
    rewriter.keeps_encoding(&producer).then_some(transpose)
}

/// Whether transposing a value adds no work to a run.
fn is_free_to_transpose(rewriter: &Rewriter, value: ValueId, transpose: &Transpose) -> bool {
    rewriter.constant_value(value).is_some()
        || transpose_before(rewriter, value).is_some_and(|before| before.inverse() == *transpose)
        || rewriter.has_transpose(value, transpose)
        || keeps_order(transpose, &with_rank(rewriter.info(value).dims(), transpose.sources.len()))
}

/// The dimensions with ones before them, as broadcasting sees them.
fn with_rank(shape: Dims, rank: usize) -> Vec<Size> {
    [&vec![1.into(); rank - shape.rank()][..], &shape].concat()
}

/// The layer that does before a transpose what `layer` does after it, to an operand of `shape`; and the transpose that
/// must then follow.
fn before_transpose(layer: &Layer, transpose: &Transpose, shape: Dims) -> Option<(Layer, Transpose)> {
    let (sources, back) = (&transpose.sources, transpose.inverse());
    let source = |axis: i32| Some(sources[shape.axis(axis)?] as i32);
    let (mut layer, mut after) = (layer.clone(), transpose.clone());
    match &mut layer {
        Layer::ChannelShuffle(shuffle) => shuffle.axis = source(shuffle.axis)?,
        Layer::Concat(concat) => match &mut concat.origins {
            Some(origins) => origins.iter_mut().for_each(|origin| *origin = reordered(origin, &back)),
            None => concat.axis = source(concat.axis)?,
        },
        // With indices of another rank than 1, the transpose does not fit the result, and the rule gives up.
        Layer::Gather(gather) => {
            only_if(gather.batch_dims == 0)?;
            gather.axis = source(gather.axis)?;
        }
        Layer::WeightedGather(gather) => {
            only_if(sources[0] == 0)?;
            gather.axis = source(gather.axis)?;
        }
        Layer::Pad(pad) => pad.padding = reordered(&pad.padding, &back),
        Layer::Slice(slice) => *slice = reordered_slice(slice, &back),
        Layer::Splitter(splitter) => splitter.views.iter_mut().for_each(|view| *view = reordered_slice(view, &back)),
        Layer::StridedSlice(slice) => {
            let (spans, size) = slice.resolve(shape.fixed()?).ok()?;
            let plain = spans.iter().all(|span| span.step == 1) && spans.iter().map(|span| span.count).eq(size.clone());
            only_if(plain)?;
            let begin = spans.iter().map(|span| span.start).collect();
            layer = reordered_slice(&Slice::new(begin, size), &back).into();
        }
        Layer::Tile(tile) => tile.multiples = reordered(&tile.multiples, &back),
        // Kernels want these along the last axis.
        Layer::Softmax(Softmax { axis, .. }) | Layer::LogSoftmax(LogSoftmax { axis, .. }) => {
            *axis = source(*axis).filter(|&axis| axis as usize + 1 == shape.rank())?;
        }
        Layer::ArgMinMax(arg) => {
            arg.axis = source(arg.axis).filter(|&axis| axis as usize + 1 == shape.rank())?;
            after = without_axes(transpose, &[arg.axis]);
        }
        Layer::Reduce(reduce) => {
            let axes: Vec<_> = reduce.axes.as_ref()?.iter().map(|&axis| source(axis)).collect::<Option<_>>()?;
            // Elements must be combined in the same order: a quantized product rounds after each.
            let reduced = reduce.reduced(shape);
            only_if((0..shape.rank()).filter(|&axis| reduced[axis]).map(|axis| sources[axis]).is_sorted())?;
            if !reduce.keep_dims {
                after = without_axes(transpose, &axes);
            }
            reduce.axes = Some(axes);
        }
        other => only_if(is_elementwise(other))?,
    }
    Some((layer, after))
}

fn reordered<T: Copy>(list: &[T], transpose: &Transpose) -> Vec<T> {
    transpose.sources.iter().map(|&axis| list[axis]).collect()
}

fn reordered_slice(slice: &Slice, transpose: &Transpose) -> Slice {
    Slice::sized(reordered(&slice.begin, transpose), reordered(&slice.size, transpose))
}

/// What is left of a transpose when its operand loses some axes.
fn without_axes(transpose: &Transpose, lost: &[i32]) -> Transpose {
    let kept = |axis: &usize| !lost.contains(&(*axis as i32));
    Transpose::new(transpose.sources.iter().copied().filter(kept).map(|axis| (0..axis).filter(kept).count()).collect())
}
