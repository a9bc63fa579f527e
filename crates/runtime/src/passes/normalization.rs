//! Writes normalizations in plain layers, and folds a per-channel Mul or Add into the weights before it.

use ulna_core::layers::{
    BinaryOperation, Clamp, DataLayout, ElementwiseBinary, ElementwiseUnary, GroupNormalization, Reduce,
    ReduceOperation, Reshape, UnaryOperation,
};
use ulna_core::{DataType, Layer, Node, Tensor, ValueId};

use super::activations::clamp_mut;
use super::{Replacement, Rewriter, only_if};

/// Turns a float `BatchNormalization` with constant statistics into a Mul and an Add.
pub(super) fn expand_batch_normalization(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::BatchNormalization(layer) = &node.layer else { return None };
    only_if(layer.layout == DataLayout::ChannelsLast && is_f32(rewriter, node.inputs[0]))?;
    let statistic = |position: usize| rewriter.constant_value(node.inputs[position]).map(Tensor::to_f32);
    let mean = statistic(1)?;
    let variance = statistic(2)?;
    let beta = statistic(3)?;
    let gamma = statistic(4)?;
    let factors: Vec<_> = (0..mean.len()).map(|at| gamma[at] / (variance[at] + layer.epsilon).sqrt()).collect();
    let offsets: Vec<_> = (0..mean.len()).map(|at| beta[at] - mean[at] * factors[at]).collect();
    let factors = vector(rewriter, &factors)?;
    let offsets = vector(rewriter, &offsets)?;
    let scaled = rewriter.add(node, ElementwiseBinary::new(BinaryOperation::Mul), &[node.inputs[0], factors])?;
    rewriter.add_like(node, ElementwiseBinary::new(BinaryOperation::Add), &[scaled, offsets])
}

/// Instance normalization of a transposed tensor, as after a convolution, becomes plain layers. The transpose can pass those.
pub(super) fn expand_transposed_instance_normalization(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::GroupNormalization(layer) = &node.layer else { return None };
    only_if(rewriter.info(node.inputs[1]).fixed_elements() == Some(layer.groups))?;
    only_if(matches!(rewriter.producer(node.inputs[0])?.layer(), Layer::Transpose(_)))?;
    Some(vec![plain_group_normalization(rewriter, node, layer, &node.inputs)?])
}

/// Adds the formula of the layer, under the name of `like`. Only instance normalization may have dynamic sizes.
pub(super) fn plain_group_normalization(
    rewriter: &mut Rewriter,
    like: &Node,
    layer: &GroupNormalization,
    inputs: &[ValueId],
) -> Option<ValueId> {
    use BinaryOperation::{Add, Mul, Sub};
    let shape = rewriter.info(inputs[0]).dims();
    let channels = rewriter.info(inputs[1]).fixed_elements()?;
    let mut grouped = inputs[0];
    if channels != layer.groups {
        let [batch, _, plane] = shape.fixed()?.around(1);
        let sizes = vec![batch, layer.groups, channels / layer.groups * plane];
        grouped = rewriter.add(like, Reshape::new(sizes), &[grouped])?;
    }
    let axes = (2..rewriter.info(grouped).rank() as i32).collect();
    let mean_of_group = Reduce::new(ReduceOperation::Mean).axes(Some(axes)).keep_dims(true);
    let mean = rewriter.add(like, mean_of_group.clone(), &[grouped])?;
    let deviations = rewriter.add(like, ElementwiseBinary::new(Sub), &[grouped, mean])?;
    let squares = rewriter.add(like, ElementwiseBinary::new(Mul), &[deviations, deviations])?;
    let variance = rewriter.add(like, mean_of_group, &[squares])?;
    let epsilon = vector(rewriter, &[layer.epsilon])?;
    let variance = rewriter.add(like, ElementwiseBinary::new(Add), &[variance, epsilon])?;
    let factor = rewriter.add(like, ElementwiseUnary::new(UnaryOperation::Rsqrt), &[variance])?;
    let mut result = rewriter.add(like, ElementwiseBinary::new(Mul), &[deviations, factor])?;
    if channels != layer.groups {
        result = rewriter.add(like, Reshape::sized(shape.to_vec()), &[result])?;
    }
    let mut along_channels = vec![1; shape.rank()];
    along_channels[1] = channels;
    for (operation, operand) in [(Mul, inputs[1]), (Add, inputs[2])] {
        let operand = rewriter.add(like, Reshape::new(along_channels.clone()), &[operand])?;
        result = rewriter.add(like, ElementwiseBinary::new(operation), &[result, operand])?;
    }
    Some(result)
}

/// Conv → Mul or Add by a constant, for each channel or for all, becomes one Conv. So does a float `FullyConnected`.
pub(super) fn fold_into_weights(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::ElementwiseBinary(_) = node.layer else { return None };
    let (operand, _) = rewriter.with_constant(node)?;
    fold_into(rewriter, node, operand)
}

/// `dense + (x + constant)` becomes `dense + x`, with the constant in the bias. TensorFlow leaves that sum in each
/// residual of a transformer, once it has folded a normalization's bias into the other readers.
pub(super) fn fold_from_residual(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    only_if(matches!(&node.layer, Layer::ElementwiseBinary(sum) if sum.operation == BinaryOperation::Add))?;
    let plain_sum = Layer::from(ElementwiseBinary::new(BinaryOperation::Add));
    (0..2).find_map(|side| {
        let shifted = rewriter.sole_producer(node.inputs[side]).filter(|inner| *inner.layer() == plain_sum)?;
        let (residual, _) = rewriter.with_constant(&shifted)?;
        only_if(is_f32(rewriter, residual) && rewriter.info(residual) == shifted.output(0))?;
        let dense = fold_into(rewriter, &Node::clone(&shifted), node.inputs[1 - side])?[0];
        rewriter.add_like(node, node.layer.clone(), &[dense, residual])
    })
}

/// The layer that makes `operand`, with the node's product or sum by a constant in its weights and bias.
fn fold_into(rewriter: &mut Rewriter, node: &Node, operand: ValueId) -> Replacement {
    let Layer::ElementwiseBinary(binary) = &node.layer else { return None };
    let scales = binary.operation == BinaryOperation::Mul;
    only_if(scales || binary.operation == BinaryOperation::Add)?;
    let (_, constant) = rewriter.with_constant(node)?;
    only_if(is_f32(rewriter, operand))?;
    let producer = rewriter.sole_producer(operand)?;
    let channel_axis = match producer.layer() {
        Layer::Convolution2d(_) | Layer::TransposeConvolution2d(_) => 0,
        Layer::DepthwiseConvolution2d(_) => 3,
        Layer::Convolution3d(_) => 4,
        Layer::FullyConnected(dense) => usize::from(dense.inputs_first),
        _ => return None,
    };
    let mut layer = producer.layer().clone();
    let channels_last = layer.layout().is_none_or(|layout| layout == DataLayout::ChannelsLast);
    only_if(channels_last && layer.clamp()? == Clamp::NONE)?;
    *clamp_mut(&mut layer)? = binary.clamp;

    let filter_shape = producer.input(1).fixed_shape()?;
    let [_, channels, run] = filter_shape.around(channel_axis);
    let count = constant.elements();
    only_if(count == 1 || constant.shape().last() == Some(&channels) && count == channels)?;
    let terms = constant.to_f32().repeat(channels / count);
    only_if(terms.iter().all(|term| term.is_finite()))?;
    let mut bias = if producer.inputs.len() > 2 { producer.constant(2)?.to_f32() } else { vec![0.0; channels] };
    bias.iter_mut().zip(&terms).for_each(|(bias, &term)| *bias = binary.operation.evaluate(*bias, term));

    let mut filter = None;
    if scales {
        rewriter.budget.hold(4 * filter_shape.elements() as u64, producer).ok()?;
        let stored = producer.constant(1)?;
        only_if(stored.data_type().is_float())?;
        let mut scaled = stored.encode(DataType::F32).ok()?;
        for (weights, factor) in scaled.values_mut::<f32>().ok()?.chunks_mut(run).zip(terms.iter().cycle()) {
            weights.iter_mut().for_each(|weight| *weight *= factor);
        }
        filter = Some(scaled);
    }
    let producer = Node::clone(&producer);
    let filter = filter.map_or(producer.inputs[1], |scaled| rewriter.constant(scaled));
    let bias = vector(rewriter, &bias)?;
    rewriter.add_like(&producer, layer, &[producer.inputs[0], filter, bias])
}

fn is_f32(rewriter: &Rewriter, value: ValueId) -> bool {
    rewriter.info(value).data_type() == DataType::F32
}

pub(super) fn vector(rewriter: &mut Rewriter, values: &[f32]) -> Option<ValueId> {
    rewriter.budget.hold(size_of_val(values) as u64, "a constant").ok()?;
    Some(rewriter.constant(Tensor::from_values([values.len()], values).ok()?))
}
