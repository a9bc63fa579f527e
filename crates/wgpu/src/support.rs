//! Which layers the backend takes.

use ulna_core::layers::{
    BinaryOperation, DataLayout, NormalizationChannel, NormalizationMethod, ReduceOperation, UnaryOperation,
};
use ulna_core::semantics::Rearrangement;
use ulna_core::{DataType, Layer, NodeView, Tensor, TensorInfo};

use crate::device::Gpu;
use crate::layout::Layout;
use crate::lower::{Blocking, Filter, Pool};
use crate::tuning::{MOST_REDUCED, MOST_TURNS};

type Verdict = Result<(), String>;

fn require(holds: bool, reason: &str) -> Verdict {
    if holds { Ok(()) } else { Err(reason.into()) }
}

fn tensors(node: NodeView<'_>) -> impl Iterator<Item = &TensorInfo> {
    node.input_infos().chain(node.output_infos())
}

pub fn check(node: NodeView<'_>, gpu: &Gpu) -> Verdict {
    require(tensors(node).all(|info| info.elements() > 0), "it has an empty tensor")?;
    require(node.layer().layout() != Some(DataLayout::ChannelsFirst), "its channels come first")?;
    if let Some(filter) = Filter::of(node) {
        [node.input(0), node.output(0)].into_iter().try_for_each(|info| storable(info, gpu))?;
        return weighted(node, &filter, gpu);
    }
    tensors(node).try_for_each(|info| storable(info, gpu))?;
    let (input, result) = (|| node.input(0), || node.output(0));
    match node.layer() {
        Layer::Activation(layer) if layer.as_clamp().is_some() => numbers(node),
        Layer::ElementwiseUnary(layer) => match layer.operation {
            UnaryOperation::LogicalNot => Ok(()),
            UnaryOperation::Abs | UnaryOperation::Neg | UnaryOperation::Sign => numbers(node),
            UnaryOperation::Real | UnaryOperation::Imaginary => Err("it has no complex numbers".into()),
            UnaryOperation::Exp
            | UnaryOperation::Sqrt
            | UnaryOperation::Rsqrt
            | UnaryOperation::Log
            | UnaryOperation::Sin
            | UnaryOperation::Cos
            | UnaryOperation::Ceil
            | UnaryOperation::Floor
            | UnaryOperation::Round => float_or_quantized(node),
            other => Err(format!("it has no kernel for {other:?}")),
        },
        Layer::ElementwiseBinary(layer) => {
            use BinaryOperation::*;
            match layer.operation {
                Add | Sub | Mul | Maximum | Minimum | SqDiff => numbers(node),
                FloorDiv | FloorMod => require(input().data_type() == DataType::F32, "it floors only floats"),
                Div | Power | Atan2 => float_or_quantized(node),
                other => Err(format!("it has no kernel for {other:?}")),
            }
        }
        Layer::Activation(_) | Layer::Dequantize(_) | Layer::Prelu(_) | Layer::Quantize(_) => float_or_quantized(node),
        Layer::LogicalBinary(_) => Ok(()),
        Layer::Comparison(_) => {
            // LiteRT compares bytes after rounding them to 256ths, which changes nothing only with one coarse scale.
            let exact = input().encoding() == node.input(1).encoding() && input().quant_params().scale >= 1.0 / 128.0;
            require(exact, "its operands' quantization parameters differ, or their scale is too small")?;
            no_int64(node)
        }
        Layer::Select(_) => {
            let same = node.input_infos().skip(1).all(|info| info.encoding() == result().encoding());
            require(
                same && result().quant_params().scale > 0.0,
                "its operands and its result are quantized differently",
            )?;
            no_int64(node)
        }
        Layer::Cast(_) => require(
            !result().is_quantized() && input().quant_params().scale > 0.0,
            "it does not cast to a quantized type",
        ),
        Layer::BatchMatMul(_) => {
            let largest_term = largest_lsbs(input()).saturating_mul(largest_lsbs(node.input(1)));
            require(!input().is_quantized() || largest_term <= i32::MAX.into(), "its int16 operands have zero points")?;
            short_loop(node.multiply_adds() as usize / result().elements() / 4).and(float_or_quantized(node))
        }
        Layer::Pooling2d(_) | Layer::Pooling3d(_) => {
            let pool = Pool::of(node);
            match pool.as_reduction(input().shape().rank()) {
                Some(_) => reducible(pool.windows.taps())?,
                None => short_loop(pool.windows.taps())?,
            }
            float_or_quantized(node)
        }
        Layer::Resize(_) => float_or_quantized(node),
        Layer::L2Normalization(_) => float_or_quantized(node).and(reducible(Layout::of(input(), false).channels)),
        Layer::Reduce(layer) => {
            require(layer.operation != ReduceOperation::Prod || !input().is_quantized(), "it multiplies only floats")?;
            reducible(input().elements() / result().elements())?;
            let logical = matches!(layer.operation, ReduceOperation::Any | ReduceOperation::All);
            if logical { Ok(()) } else { float_or_quantized(node) }
        }
        Layer::ArgMinMax(_) => {
            require(input().data_type().size() <= 2 || input().data_type().is_float(), "it searches no wide integers")?;
            reducible(input().elements() / result().elements())
        }
        Layer::Softmax(layer) => softmax(node, layer.axis),
        Layer::LogSoftmax(layer) => softmax(node, layer.axis),
        Layer::InstanceNormalization(_) => {
            float_or_quantized(node).and(reducible(input().shape()[1] * input().shape()[2]))
        }
        Layer::Normalization(layer) => {
            let plain =
                (layer.channel, layer.method) == (NormalizationChannel::Across, NormalizationMethod::LocalBrightness);
            require(plain, "it normalizes only brightness, across channels")?;
            float_or_quantized(node).and(short_loop(layer.size.min(input().shape()[3])))
        }
        Layer::Concat(layer) => require(layer.origins.is_none(), "it joins only along an axis").and(no_int64(node)),
        Layer::Stack(_) | Layer::Pad(_) | Layer::SpaceToBatchNd(_) => no_int64(node),
        Layer::Gather(_) | Layer::GatherNd(_) => Ok(()),
        other => require(Rearrangement::of(node, 0).is_some(), &format!("it has no kernel for {}", other.kind())),
    }
}

fn storable(info: &TensorInfo, gpu: &Gpu) -> Verdict {
    let per_channel = info.channel_axis().is_some();
    use DataType::{Bool, F32, I8, I16, I32, I64, U8};
    if per_channel || !matches!(info.data_type(), F32 | I8 | U8 | I16 | I32 | I64 | Bool) {
        return Err(format!(
            "it keeps no {info}{} on the device",
            if per_channel { " quantized per channel" } else { "" }
        ));
    }
    gpu.check_size(info, Layout::of(info, false).bytes())
}

fn weighted(node: NodeView<'_>, filter: &Filter, gpu: &Gpu) -> Verdict {
    let input = node.input(0).data_type();
    require(input != DataType::I16, "it has no 64-bit accumulators, which 16-bit layers need")?;
    for position in (1..node.inputs.len()).filter(|&position| node.constant(position).is_none()) {
        require(node.input(position).data_type() == DataType::F32, "its quantized weights are not constants")?;
        storable(node.input(position), gpu)?;
    }
    let blocking = Blocking::new(filter, gpu.tuning);
    short_loop(filter.windows.taps() * (blocking.k_slices + 1))?;
    gpu.check_size("its weights", blocking.weight_count().saturating_mul(input.size()))?;
    require(!node.input(0).is_quantized() || fits_32_bits(node, filter), "its accumulators could overflow 32 bits")
}

/// The greatest distance of a quantized tensor's numbers from their zero point.
fn largest_lsbs(info: &TensorInfo) -> i64 {
    let ((min, max), zero) = (info.data_type().limits(), i64::from(info.quant_params().zero_point));
    max.saturating_sub(zero).max(zero.saturating_sub(min))
}

/// Whether an 8-bit layer's accumulators, with their bias, stay within 32 bits for every input.
fn fits_32_bits(node: NodeView<'_>, filter: &Filter) -> bool {
    let weights = node.constant(1).expect("quantized weights are constants");
    let biases = node.constant(2).map(Tensor::to_i64).unwrap_or_default();
    let is_signed = weights.data_type() == DataType::I8;
    (0..filter.outputs).all(|output| {
        let bias = biases.get(output).map_or(0, |bias| bias.abs());
        let fits = |weight_sum: i64| weight_sum * largest_lsbs(node.input(0)) + bias <= i32::MAX.into();
        let zero = i64::from(weights.info().channel_quant_params(output).zero_point);
        let magnitude = |at: usize| {
            let byte = weights.bytes()[at];
            (if is_signed { i64::from(byte as i8) } else { i64::from(byte) } - zero).abs()
        };
        // Only a very long K, or a huge bias, needs a look at the weights.
        fits(255 * (weights.info().elements() / filter.outputs) as i64)
            || fits(filter.positions(output).map(magnitude).sum())
    })
}

fn softmax(node: NodeView<'_>, axis: i32) -> Verdict {
    let shape = node.input(0).shape();
    float_or_quantized(node).and(reducible(shape.axis(axis).map_or(0, |axis| shape[axis])))
}

fn float_or_quantized(node: NodeView<'_>) -> Verdict {
    match tensors(node).find(|info| info.data_type() != DataType::F32 && !info.is_quantized()) {
        Some(info) => Err(format!("it computes this with float32 and quantized numbers, not with {info}")),
        None => Ok(()),
    }
}

/// Requires floats, quantized numbers or 32-bit integers.
fn numbers(node: NodeView<'_>) -> Verdict {
    if node.input(0).data_type() == DataType::I32 { Ok(()) } else { float_or_quantized(node) }
}

fn no_int64(node: NodeView<'_>) -> Verdict {
    require(tensors(node).all(|info| info.data_type() != DataType::I64), "it has no kernel for 64-bit integers")
}

fn short_loop(turns: usize) -> Verdict {
    require(turns <= MOST_TURNS, "each of its results takes too long a loop for one thread")
}

fn reducible(elements: usize) -> Verdict {
    require(elements <= MOST_REDUCED, "it reduces too many elements to one")
}
