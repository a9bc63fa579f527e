//! Finds what ONNX Runtime's dynamic quantizer writes for a layer, and makes that one layer again.
//!
//! ```text
//! DynamicQuantize ─► IntegerMatMul or IntegerConvolution2d ─► [Add] ─► Cast ─► Mul
//!        │                                                      ▲               ▲
//!        │                       Div of a bias ─► Floor ─► Cast ┘               │
//!        │                             ▲                                        │
//!        └─ scale ─► Mul by the weights' scales ────────────────────────────────┘
//! ```

use ulna_core::layers::{
    BinaryOperation, Convolution2d, DepthwiseConvolution2d, ElementwiseBinary, FullyConnected, IntegerConvolution2d,
    Reshape, Transpose, UnaryOperation,
};
use ulna_core::{
    DataType, Encoding, Graph, Layer, Node, NodeView, QuantParams, Quantization, Tensor, TensorInfo, ValueId,
};

use super::movement::is_reshape_in_effect;
use super::normalization::vector;
use super::{Replacement, Rewriter, only_if};

pub(super) fn applies_to(graph: &Graph) -> bool {
    graph.nodes().any(|node| matches!(node.layer(), Layer::DynamicQuantize(_) | Layer::IntegerMatMul(_)))
}

/// Transpose → DynamicQuantize changes places. The transpose then moves a quarter of the bytes, and often cancels.
pub(super) fn quantize_before_transpose(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::DynamicQuantize(_) = node.layer else { return None };
    let transpose = Node::clone(&*rewriter.producer(node.inputs[0])?);
    only_if(matches!(transpose.layer, Layer::Transpose(_)))?;
    let mut results = rewriter.add_like(node, node.layer.clone(), &transpose.inputs)?;
    results[0] = rewriter.add(&transpose, transpose.layer.clone(), &results[..1])?;
    Some(results)
}

/// An integer GEMM reads a transposed right operand where it lies. So tied weights are never transposed.
pub(super) fn read_transposed(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::IntegerMatMul(layer) = &node.layer else { return None };
    let producer = rewriter.producer(node.inputs[1])?;
    let Layer::Transpose(transpose) = producer.layer() else { return None };
    let rank = transpose.sources.len();
    only_if(transpose.sources.iter().copied().eq((0..rank - 2).chain([rank - 1, rank - 2])))?;
    let mut inputs = node.inputs.clone();
    inputs[1] = producer.inputs[0];
    rewriter.add_like(node, layer.clone().transpose_y(!layer.transpose_y), &inputs)
}

/// The whole pattern, with constant weights, becomes a float layer with quantized weights.
pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let scaled = ScaledGemm::ending_in(rewriter, node)?;
    let (gemm, channels) = (&scaled.gemm, scaled.channels);
    let (views, bytes) = views_of(rewriter, gemm.inputs[0]);
    let quantize = Node::clone(&*rewriter.producer(bytes)?);
    only_if(matches!(&quantize.layer, Layer::DynamicQuantize(layer) if layer.fusible))?;
    only_if(bytes == quantize.outputs[0] && before_reshapes(rewriter, gemm.inputs[2]) == quantize.outputs[2])?;
    rewriter.constant_value(gemm.inputs[1])?;

    let scales = weight_scales(rewriter, scaled.scales, quantize.outputs[1])?;
    let params = weight_params(&scales, &rewriter.constant_value(gemm.inputs[3])?.to_i64())?;
    let mut bias = None;
    if let Some(integers) = scaled.bias {
        let (floats, unit) = float_bias(rewriter, integers, channels)?;
        only_if(weight_scales(rewriter, unit, quantize.outputs[1])? == scales)?;
        bias = Some(vector(rewriter, &floats)?);
    }

    let (layer, stored, axis) = match &gemm.layer {
        Layer::IntegerConvolution2d(layer) => float_convolution(rewriter, gemm, layer)?,
        Layer::IntegerMatMul(layer) if rewriter.info(gemm.inputs[1]).rank() == 2 => {
            let dense = FullyConnected::new().inputs_first(!layer.transpose_y).keep_dims(true);
            (dense.into(), gemm.inputs[1], usize::from(!layer.transpose_y))
        }
        _ => return None,
    };
    let stored = rewriter.constant_value(stored)?;
    let quantization = Quantization::per_channel(if params.len() == 1 { 0 } else { axis }, params);
    let info = TensorInfo::new(stored.info().fixed_shape()?, Encoding::with(stored.data_type(), quantization)).ok()?;
    let weights = stored.clone().reinterpret(info).ok()?;

    let mut input = quantize.inputs[0];
    for view in views.iter().rev() {
        input = rewriter.add(view, view.layer.clone(), &[input])?;
    }
    let mut operands = vec![input, rewriter.constant(weights)];
    operands.extend(bias);
    let result = rewriter.add(gemm, layer, &operands)?;
    in_shape_of(rewriter, node, result)
}

/// Any other IntegerMatMul → Cast → Mul applies its scales itself, to the accumulators.
pub(super) fn fold_scales(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let ScaledGemm { gemm, scales, bias: None, .. } = ScaledGemm::ending_in(rewriter, node)? else {
        return None;
    };
    only_if(matches!(gemm.layer, Layer::IntegerMatMul(_)))?;
    let mut operands = gemm.inputs.clone();
    let count = rewriter.info(scales).fixed_elements()?;
    operands.push(rewriter.add(node, Reshape::new(vec![count]), &[scales])?);
    let result = rewriter.add(&gemm, gemm.layer.clone(), &operands)?;
    in_shape_of(rewriter, node, result)
}

/// An integer GEMM, perhaps with a bias, that is cast to `f32` and multiplied by scales.
struct ScaledGemm {
    gemm: Node,
    /// The length of its last axis.
    channels: Option<usize>,
    /// One, or one for each channel.
    scales: ValueId,
    /// Likewise, as integers.
    bias: Option<ValueId>,
}

impl ScaledGemm {
    fn ending_in(rewriter: &Rewriter, node: &Node) -> Option<Self> {
        only_if(is_plain(&node.layer, BinaryOperation::Mul))?;
        (0..2).find_map(|side| Self::of(rewriter, node.inputs[side], node.inputs[1 - side]))
    }

    fn of(rewriter: &Rewriter, floats: ValueId, scales: ValueId) -> Option<Self> {
        let cast = rewriter.sole_producer(floats)?;
        only_if(matches!(cast.layer(), Layer::Cast(_)) && cast.output(0).data_type() == DataType::F32)?;
        let sums = rewriter.sole_producer(cast.inputs[0])?;
        let (accumulators, bias) = match sums.inputs[..] {
            _ if !is_plain(sums.layer(), BinaryOperation::Add) => (cast.inputs[0], None),
            [left, right] if integer_gemm(rewriter, left).is_some() => (left, Some(right)),
            [left, right] => (right, Some(left)),
            _ => return None,
        };
        let gemm = integer_gemm(rewriter, accumulators)?;
        let channels = gemm.output(0).dims().last()?.fixed();
        only_if(is_per_channel(rewriter.info(scales), channels))?;
        only_if(bias.is_none_or(|bias| is_per_channel(rewriter.info(bias), channels)))?;
        Some(Self { gemm: Node::clone(&gemm), channels, scales, bias })
    }
}

/// Whether an operand is one number, or one for each channel along its last axis.
fn is_per_channel(info: &TensorInfo, channels: Option<usize>) -> bool {
    match info.fixed_elements() {
        Some(1) => true,
        Some(count) => channels == Some(count) && info.dims().last() == Some(&count.into()),
        None => false,
    }
}

/// The integer GEMM that gives a value, perhaps through a reshape that keeps its channels.
fn integer_gemm(rewriter: &Rewriter, value: ValueId) -> Option<NodeView<'_>> {
    let mut node = rewriter.sole_producer(value)?;
    if matches!(node.layer(), Layer::Reshape(_)) {
        only_if(node.input(0).dims().last() == node.output(0).dims().last())?;
        node = rewriter.sole_producer(node.inputs[0])?;
    }
    only_if(matches!(node.layer(), Layer::IntegerMatMul(_) | Layer::IntegerConvolution2d(_)))?;
    only_if(node.output(0).data_type() == DataType::I32)?;
    Some(node)
}

fn is_plain(layer: &Layer, operation: BinaryOperation) -> bool {
    matches!(layer, Layer::ElementwiseBinary(binary) if *binary == ElementwiseBinary::new(operation))
}

/// The reshapes and transposes that lead to a value, last first, and the value that they start from.
fn views_of(graph: &Graph, mut value: ValueId) -> (Vec<Node>, ValueId) {
    let mut views = Vec::new();
    while let Some(view) = graph.producer(value)
        && matches!(view.layer(), Layer::Reshape(_) | Layer::Transpose(_))
        && views.len() < MOST_VIEWS
    {
        views.push(Node::clone(&view));
        value = view.inputs[0];
    }
    (views, value)
}

/// Neighbouring views of one kind have been merged, so real graphs have few. It keeps the walk linear.
const MOST_VIEWS: usize = 6;

/// The value that has the same elements in the same order, before any views.
fn before_reshapes(graph: &Graph, mut value: ValueId) -> ValueId {
    for view in views_of(graph, value).0 {
        if !matches!(view.layer, Layer::Reshape(_)) && !is_reshape_in_effect(graph, &view) {
            break;
        }
        value = view.inputs[0];
    }
    value
}

/// The constant by which `input_scale` is multiplied to give `scales`.
fn weight_scales(rewriter: &Rewriter, scales: ValueId, input_scale: ValueId) -> Option<Vec<f32>> {
    let multiplication = rewriter.producer(before_reshapes(rewriter, scales))?;
    only_if(is_plain(multiplication.layer(), BinaryOperation::Mul))?;
    let (factor, constant) = rewriter.with_constant(&multiplication)?;
    only_if(before_reshapes(rewriter, factor) == input_scale)?;
    Some(constant.to_f32())
}

/// The parameters of each channel, or of all. Either list has one number, or one for each channel.
fn weight_params(scales: &[f32], zero_points: &[i64]) -> Option<Vec<QuantParams>> {
    only_if(scales.iter().all(|&scale| scale > 0.0) && !zero_points.is_empty())?;
    let pairs = scales.iter().cycle().zip(zero_points.iter().cycle()).take(scales.len().max(zero_points.len()));
    Some(pairs.map(|(&scale, &zero_point)| QuantParams { scale, zero_point: zero_point as i32 }).collect())
}

/// Of a constant bias that is rounded to the unit of the accumulators: its floats for each channel, and that unit.
fn float_bias(graph: &Graph, integers: ValueId, channels: Option<usize>) -> Option<(Vec<f32>, ValueId)> {
    let cast = graph.producer(before_reshapes(graph, integers))?;
    only_if(matches!(cast.layer(), Layer::Cast(_)))?;
    let rounding = graph.producer(cast.inputs[0])?;
    let Layer::ElementwiseUnary(unary) = rounding.layer() else { return None };
    only_if(matches!(unary.operation, UnaryOperation::Floor | UnaryOperation::Round))?;
    let division = graph.producer(rounding.inputs[0])?;
    only_if(is_plain(division.layer(), BinaryOperation::Div))?;
    let floats = division.constant(0).map(Tensor::to_f32)?;
    only_if(floats.len() == 1 || Some(floats.len()) == channels)?;
    Some((floats.repeat(channels? / floats.len().max(1)), division.inputs[1]))
}

/// The float layer for an integer convolution, with its filter and the axis of that filter's output channels.
fn float_convolution(
    rewriter: &mut Rewriter,
    gemm: &Node,
    layer: &IntegerConvolution2d,
) -> Option<(Layer, ValueId, usize)> {
    let IntegerConvolution2d { padding, stride, dilation, .. } = *layer;
    let [input, filter] = [gemm.inputs[0], gemm.inputs[1]];
    if rewriter.info(filter).dims()[3] != 1 || rewriter.info(input).dims()[3] == 1 {
        return Some((Convolution2d::new().padding(padding).stride(stride).dilation(dilation).into(), filter, 0));
    }
    let filter = rewriter.add(gemm, Transpose::new(vec![3, 1, 2, 0]), &[filter])?;
    Some((DepthwiseConvolution2d::new().padding(padding).stride(stride).dilation(dilation).into(), filter, 3))
}

fn in_shape_of(rewriter: &mut Rewriter, node: &Node, result: ValueId) -> Replacement {
    let shape = rewriter.info(node.outputs[0]).dims().to_vec();
    rewriter.add_like(node, Reshape::sized(shape), &[result])
}
