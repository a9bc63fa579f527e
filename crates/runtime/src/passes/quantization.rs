//! Dequantize → layer → Quantize becomes that layer in integers, where the `Quantize` allows it.

use ulna_core::layers::{BinaryOperation, Dequantize, PoolingAlgorithm, ReduceOperation};
use ulna_core::{Dims, Encoding, Graph, Layer, Node, Quantization, Size, Tensor, TensorInfo, ValueId};

use super::{Replacement, Rewriter, only_if};

/// Half of an accumulator's range; the products have the rest.
const GREATEST_BIAS: f64 = (1 << 30) as f64;

pub(super) fn applies_to(graph: &Graph) -> bool {
    graph.nodes().any(|node| matches!(node.layer(), Layer::Quantize(layer) if layer.fusible))
}

/// Dequantize → Reshape or Transpose changes places, so that the next layer finds the `Dequantize`.
pub(super) fn move_integers(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    only_if(matches!(node.layer, Layer::Reshape(_) | Layer::Transpose(_)))?;
    let source = bytes_behind(rewriter, node.inputs[0])?;
    let encodings = match &node.layer {
        Layer::Reshape(reshape) => vec![reshaped_encoding(rewriter.info(source), &reshape.shape)?],
        _ => Vec::new(),
    };
    let moved = rewriter.add_as(node, node.layer.clone(), &[source], &encodings)?;
    rewriter.add_like(node, Dequantize::new(), &moved)
}

/// Scales for each channel follow their axis, if the new shape keeps it whole.
fn reshaped_encoding(info: &TensorInfo, shape: &[Size]) -> Option<Encoding> {
    let Some(axis) = info.channel_axis() else { return Some(info.encoding().clone()) };
    let (old, new) = (info.fixed_shape()?, Dims::new(shape).ok()?.fixed()?);
    let axis = (0..new.rank()).find(|&candidate| new.around(candidate) == old.around(axis))?;
    Some(Encoding::with(info.data_type(), Quantization::per_channel(axis, info.quantization()?.params().to_vec())))
}

pub(super) fn fold_pairs(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    only_if(matches!(&node.layer, Layer::Quantize(layer) if layer.fusible))?;
    let result = rewriter.info(node.outputs[0]).clone();
    only_if(result.data_type().size() == 1 && result.channel_axis().is_none())?;
    let float = Node::clone(&*rewriter.sole_producer(node.inputs[0])?);
    let commutes = match &float.layer {
        Layer::Activation(activation) => activation.as_clamp().is_some(),
        layer => matches!(layer, Layer::Reshape(_) | Layer::Transpose(_)),
    };
    if commutes {
        let quantized = rewriter.add_like(node, node.layer.clone(), &float.inputs)?;
        return rewriter.add(&float, float.layer.clone(), &quantized).map(|result| vec![result]);
    }

    let count = if float.layer.has_weights() { 2 } else { float.inputs.len() };
    let mut operands: Vec<_> =
        float.inputs[..count].iter().map(|&value| bytes_behind(rewriter, value)).collect::<Option<_>>()?;
    only_if(match &float.layer {
        Layer::ElementwiseBinary(layer) => {
            matches!(layer.operation, BinaryOperation::Add | BinaryOperation::Sub | BinaryOperation::Mul)
        }
        Layer::Pooling2d(layer) => {
            layer.algorithm == PoolingAlgorithm::Max && rewriter.info(operands[0]).encoding() == result.encoding()
        }
        Layer::Reduce(layer) => layer.operation == ReduceOperation::Mean,
        layer => matches!(layer, Layer::Concat(_)) || layer.has_weights(),
    })?;
    if let Some(&bias) = float.inputs.get(count) {
        let mut counts = bias_in_accumulators(rewriter, bias, [operands[0], operands[1]])?;
        if counts.iter().any(|count| count.abs() > GREATEST_BIAS) {
            let weights = coarsened(rewriter.constant_value(operands[1])?, &mut counts)?;
            operands[1] = rewriter.constant(weights);
        }
        let integers = Vec::from_iter(counts.iter().map(|count| count.round() as i32));
        operands.push(rewriter.constant(Tensor::from_values([integers.len()], &integers).ok()?));
    }
    rewriter.add_as(&float, float.layer.clone(), &operands, &[result.encoding().clone()])
}

/// The 8-bit tensor of which a value is the dequantization.
fn bytes_behind(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let dequantize = graph.producer(value).filter(|node| matches!(node.layer(), Layer::Dequantize(_)))?;
    (dequantize.input(0).data_type().size() == 1).then(|| dequantize.inputs[0])
}

/// A constant bias in the units of the accumulators.
fn bias_in_accumulators(graph: &Graph, bias: ValueId, [input, weights]: [ValueId; 2]) -> Option<Vec<f64>> {
    let dequantized = graph.producer(bias).filter(|node| matches!(node.layer(), Layer::Dequantize(_)));
    let floats = dequantized.map_or(graph.constant_value(bias), |node| node.constant(0))?.to_f32();
    let mut counts = Vec::with_capacity(floats.len());
    for (channel, value) in floats.into_iter().enumerate() {
        let unit = graph.info(input).quant_params().scale * graph.info(weights).channel_quant_params(channel).scale;
        counts.push(f64::from(value) / f64::from(unit));
    }
    counts.iter().all(|count| count.is_finite()).then_some(counts)
}

/// A dead channel has tiny weights, so its bias fills the accumulator. Weights with a larger scale leave room, and what
/// they lose is far below one LSB of a result that has room for that bias.
fn coarsened(weights: &Tensor, biases: &mut [f64]) -> Option<Tensor> {
    let (info, axis) = (weights.info(), weights.info().channel_axis()?);
    let (mut params, floats) = (info.quantization()?.params().to_vec(), weights.to_f32());
    for (params, bias) in params.iter_mut().zip(biases) {
        let factor = (bias.abs() / GREATEST_BIAS).ceil().max(1.0);
        (params.scale, *bias) = (params.scale * factor as f32, *bias / factor);
    }
    let encoding = Encoding::with(info.data_type(), Quantization::per_channel(axis, params));
    Tensor::from_f32(TensorInfo::new(weights.shape(), encoding).ok()?, &floats).ok()
}
