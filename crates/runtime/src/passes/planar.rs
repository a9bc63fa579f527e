//! Runs layers on channels-first tensors as they are, where transposing would cost more than the layer does.
//!
//! The rules see only the transposes that have not cancelled, such as those of a model's inputs and outputs.

use ulna_core::layers::{
    Activation, BatchMatMul, BinaryOperation, Clamp, Convolution2d, DataLayout, ElementwiseBinary, Pad, Pooling2d,
    Pooling3d, PoolingAlgorithm, Reshape, Stack, StridedSlice, Transpose, WeightedGather,
};
use ulna_core::{DataType, Dim, Graph, Layer, Node, NodeView, Shape, Size, ValueId};

use super::{Replacement, Rewriter, only_if};

/// With fewer channels than this, a pixel fills no vector.
const LEAST_CHANNELS: usize = 8;
/// Gathering an element costs about as much as transposing this many.
const GATHER_COST: usize = 2;
/// A filter bank has at least so many filters for each tap, so that writing out its windows is cheap beside its result.
const LEAST_FILTERS_PER_TAP: usize = 8;
/// With more taps, its multiplications take far longer than a transpose.
const MOST_TAPS: usize = 32;

/// The channels-first tensor of which a value is the transpose, if nothing else needs that transpose.
fn channels_first_source(rewriter: &Rewriter, value: ValueId) -> Option<ValueId> {
    let producer = rewriter.sole_producer(value)?;
    let expected = Layer::from(Transpose::to_channels_last(rewriter.info(value).rank()));
    only_if(*producer.layer() == expected && rewriter.info(value).data_type() == DataType::F32)?;
    Some(producer.inputs[0])
}

/// Transpose → Reshape → WeightedGather, as when an image is sampled at a few points, gathers from each channel's plane.
pub(super) fn sample_planes(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    only_if(matches!(&node.layer, Layer::WeightedGather(gather) if gather.axis == 1))?;
    let reshape = rewriter.sole_producer(node.inputs[0]).filter(|node| matches!(node.layer(), Layer::Reshape(_)))?;
    only_if(reshape.input(0).rank() > 3)?;
    let image = channels_first_source(rewriter, reshape.inputs[0])?;
    let [batch, pixels, channels] = (*reshape.output(0).dims()).try_into().ok()?;
    only_if(rewriter.info(image).dims()[..2] == [batch, channels])?;

    let table = rewriter.info(node.inputs[1]).dims();
    let is_narrow = channels.fixed().is_some_and(|channels| channels < LEAST_CHANNELS);
    let is_sparse = match [table[1], table[2], pixels].map(Size::fixed) {
        [Some(taps), Some(points), Some(pixels)] => taps.saturating_mul(points) < pixels / GATHER_COST,
        _ => false,
    };
    only_if(is_narrow || is_sparse)?;
    let planes = rewriter.add(node, Reshape::sized(vec![batch, channels, pixels]), &[image])?;
    let samples = rewriter.add(node, WeightedGather::new(2), &[planes, node.inputs[1], node.inputs[2]])?;
    rewriter.add_like(node, Transpose::to_channels_last(3), &[samples])
}

/// Transpose → Pooling3d becomes two pools of each channel's volume. The first takes its rows as the pixels of an image
/// whose height is the depth, and the second goes along the rows.
pub(super) fn pool_volumes(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::Pooling3d(layer) = &node.layer else { return None };
    only_if(layer.layout == DataLayout::ChannelsLast && layer.algorithm != PoolingAlgorithm::L2)?;
    // A window of only padding gives zero, which the second pool would take for a value.
    let padding = layer.padding.map(|ends| ends.map(Size::fixed));
    only_if((0..3).all(|axis| padding[axis].iter().all(|end| end.is_some_and(|end| end < layer.size[axis]))))?;
    let volumes = channels_first_source(rewriter, node.inputs[0])?;
    let shape = rewriter.info(volumes).fixed_shape()?;
    let result = rewriter.info(node.outputs[0]).fixed_shape()?;
    only_if(result.elements() > 0)?;

    let count = shape[0] * shape[1];
    let images = rewriter.add(node, Reshape::new(vec![count, shape[2], shape[3], shape[4]]), &[volumes])?;
    let rows = rewriter.add(node, along_axes(layer, [Some(0), Some(1)]), &[images])?;
    let lines = rewriter.add(node, Reshape::new(line_shape(layer, shape, result)), &[rows])?;
    let pooled = rewriter.add(node, along_axes(layer, [None, Some(2)]).clamp(layer.clamp), &[lines])?;
    let pooled = rewriter.add(node, Reshape::new([&shape[..2], &result[1..4]].concat()), &[pooled])?;
    rewriter.add_like(node, Transpose::to_channels_last(5), &[pooled])
}

/// The image of one channel that the second pool gets. Where its windows tile a row, a volume's rows are laid end to end.
fn line_shape(layer: &Pooling3d, input: Shape, result: Shape) -> Vec<usize> {
    let (count, rows, width) = (input[0] * input[1], result[1] * result[2], input[4]);
    let tiles = layer.padding[2] == [0; 2] && layer.size[2] == layer.stride[2] && width.is_multiple_of(layer.size[2]);
    if tiles { vec![count, 1, rows * width, 1] } else { vec![count, rows, width, 1] }
}

/// A pool of images that has the windows of some of a volume's axes.
fn along_axes(layer: &Pooling3d, axes: [Option<usize>; 2]) -> Pooling2d {
    let mut pool =
        Pooling2d::new(layer.algorithm, [1; 2]).padding_method(layer.padding_method).rounding(layer.rounding);
    for (own, axis) in axes.into_iter().enumerate() {
        if let Some(axis) = axis {
            pool.size[own] = layer.size[axis];
            pool.stride[own] = layer.stride[axis];
            pool.padding[own] = layer.padding[axis];
        }
    }
    pool
}

/// The float convolution, of one channel by many short filters, whose result a layer transposes to channels first.
pub(super) fn transposed_filter_bank<'a>(graph: &'a Graph, node: &Node) -> Option<NodeView<'a>> {
    let Layer::Transpose(transpose) = &node.layer else { return None };
    let transposed = graph.info(node.inputs[0]).dims();
    let last = transposed.rank().checked_sub(1)?;
    only_if(last >= 2 && transpose.sources.iter().copied().eq([0, last].into_iter().chain(1..last)))?;
    let mut convolution = graph.producer(node.inputs[0])?;
    if matches!(convolution.layer(), Layer::Reshape(_)) {
        convolution = graph.producer(convolution.inputs[0])?;
    }
    only_if(matches!(convolution.layer(), Layer::Convolution2d(layer) if layer.layout == DataLayout::ChannelsLast))?;
    only_if(convolution.input_infos().all(|info| info.data_type() == DataType::F32))?;
    let result = convolution.output(0).dims();
    only_if([result[0], result[3]] == [transposed[0], transposed[last]])?;
    let filter = convolution.input(1).fixed_shape()?;
    let taps = filter[1] * filter[2];
    only_if(convolution.input(0).dims()[3] == 1 && taps <= MOST_TAPS && filter[0] >= LEAST_FILTERS_PER_TAP * taps)?;
    Some(convolution)
}

/// Such a filter bank and its transpose become one GEMM: the filters times the windows, which are its columns.
pub(super) fn filter_to_planes(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let convolution = Node::clone(&*transposed_filter_bank(rewriter, node)?);
    only_if(!rewriter.is_shared(node.inputs[0]) && !rewriter.is_shared(convolution.outputs[0]))?;
    let Layer::Convolution2d(layer) = &convolution.layer else { return None };
    let filter = rewriter.info(convolution.inputs[1]).fixed_shape()?;
    let windows = windows_as_columns(rewriter, &convolution, layer, [filter[1], filter[2]])?;
    let rows = Reshape::new(vec![1, filter[0], filter[1] * filter[2]]);
    let rows = rewriter.add(&convolution, rows, &[convolution.inputs[1]])?;
    let mut planes = rewriter.add(&convolution, BatchMatMul::new(), &[rows, windows])?;
    if let Some(&biases) = convolution.inputs.get(2) {
        let biases = rewriter.add(&convolution, Reshape::new(vec![filter[0], 1]), &[biases])?;
        planes = rewriter.add(&convolution, ElementwiseBinary::new(BinaryOperation::Add), &[planes, biases])?;
    }
    if layer.clamp != Clamp::NONE {
        planes = rewriter.add(&convolution, Activation::bounded_relu(layer.clamp.min, layer.clamp.max), &[planes])?;
    }
    let result = rewriter.info(node.outputs[0]).dims().to_vec();
    rewriter.add_like(node, Reshape::sized(result), &[planes])
}

/// What a convolution of one channel reads, as `[batch, taps, pixels of the result]`.
fn windows_as_columns(
    rewriter: &mut Rewriter,
    convolution: &Node,
    layer: &Convolution2d,
    size: [usize; 2],
) -> Option<ValueId> {
    let none = [0.into(); 2];
    let padding = Pad::sized(vec![none, layer.padding[0], layer.padding[1], none]);
    let padded = rewriter.add(convolution, padding, &[convolution.inputs[0]])?;
    let mut taps = Vec::new();
    for tap in 0..size[0] * size[1] {
        let mut slice = StridedSlice::new(vec![0], vec![0], vec![1]).end_mask(1);
        for (axis, position) in [tap / size[1], tap % size[1]].into_iter().enumerate() {
            let after = ((size[axis] - 1 - position) * layer.dilation[axis]) as i64;
            slice.begin.push((position * layer.dilation[axis]) as i64);
            slice.end.push(-after);
            slice.stride.push(layer.stride[axis] as i64);
            if after == 0 {
                slice.end_mask |= 2 << axis;
            }
        }
        taps.push(rewriter.add(convolution, slice, &[padded])?);
    }
    let stacked = rewriter.add(convolution, Stack::new(1), &taps)?;
    let result = rewriter.info(convolution.outputs[0]).dims();
    let pixels = rewriter.size(Dim::product(&result[1..3]))?;
    rewriter.add(convolution, Reshape::sized(vec![result[0], taps.len().into(), pixels]), &[stacked])
}
