use ulna_core::layers::{Clamp, FakeQuantization, Quantize};
use ulna_core::semantics::fixed_point::Multiplier;
use ulna_core::{Complex, DataType, Object, Tensor, TensorInfo};

use super::strings;
use crate::Result;
use crate::values::{centered, from_doubles, from_floats, from_integers, scale};

pub fn cast(input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (from, to) = (input.data_type(), output.data_type());
    let floats = match from {
        _ if from == to => return Ok(input.clone().reinterpret(output.clone())?),
        _ if to == DataType::String => return strings::write(input, output),
        DataType::String => return strings::parse(input, output),
        DataType::Complex64 => input.values::<Complex>()?.iter().map(|z| z.re.into()).collect(),
        DataType::Tensor | DataType::Map => {
            return from_integers(
                output,
                input.objects().iter().map(|object| i64::from(!matches!(object, Object::Absent))),
            );
        }
        DataType::U64 if !to.is_integer() => input.to_f64(),
        _ if from.is_float() || from == DataType::BF16 => input.to_f64(),
        _ if to == DataType::Complex64 => input.to_i64().into_iter().map(|value| value as f64).collect(),
        _ => return from_integers(output, input.to_i64()),
    };
    let floats = floats.into_iter();
    let (least, greatest) = to.limits();
    match to {
        DataType::Complex64 => {
            Ok(Tensor::new(output.clone(), &floats.map(|re| Complex { re: re as f32, im: 0.0 }).collect::<Vec<_>>())?)
        }
        _ if to.is_float() || to == DataType::BF16 => from_doubles(output, floats),
        DataType::U64 => from_integers(output, floats.map(|value| value as u64 as i64)),
        DataType::Bool => from_integers(output, floats.map(|value| i64::from(value != 0.0))),
        _ => from_integers(output, floats.map(|value| (value as i64).clamp(least, greatest))),
    }
}

pub fn bitcast(input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let mut result = Tensor::zeros(output.clone())?;
    result.bytes_mut().copy_from_slice(input.bytes());
    Ok(result)
}

pub fn quantize(layer: &Quantize, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let run = output.channel_axis().map_or(output.elements(), |axis| output.shape().around(axis)[2]);
    let (least, greatest) = output.data_type().limits();
    if layer.ties_to_even && input.data_type().is_float() {
        let quantize = |(at, x)| output.channel_quant_params(at / run).quantize_to_even(x, output.data_type());
        return from_integers(output, input.to_f32().into_iter().enumerate().map(quantize));
    }
    if input.data_type().is_float() || output.channel_axis().is_some() && output.is_quantized() {
        return from_floats(output, input.to_f32());
    }
    // Integers stay integers, since an `f32` would lose the low bits of wide ones.
    let mut values = centered(input);
    for (channel, values) in values.chunks_mut(run).enumerate() {
        let params = output.channel_quant_params(channel);
        let rescale = Multiplier::new(scale(input.info()) / f64::from(params.scale));
        values
            .iter_mut()
            .for_each(|x| *x = (rescale.apply_unbounded(*x) + i64::from(params.zero_point)).clamp(least, greatest));
    }
    from_integers(output, values)
}

/// Runs a kernel that keeps its input's quantization, and then requantizes the result if the output's differs.
pub fn with_input_quantization(
    input: &Tensor,
    output: &TensorInfo,
    kernel: impl FnOnce(&TensorInfo) -> Result<Tensor>,
) -> Result<Tensor> {
    if !output.is_quantized() || input.info().quant_params() == output.quant_params() {
        return kernel(output);
    }
    from_floats(output, kernel(&input.info().with_shape(output.shape())?)?.to_f32())
}

pub fn fake_quantize(layer: &FakeQuantization, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let last = ((1 << layer.bits) - 1) as f32;
    let scale = (layer.max - layer.min) / last;
    let zero_point = (-layer.min / scale).clamp(0.0, last).round();
    let range = Clamp { min: -zero_point * scale, max: (last - zero_point) * scale };
    let round = |x| ((range.apply(x) - range.min) * (1.0 / scale)).round() * scale + range.min;
    from_floats(output, input.to_f32().into_iter().map(round))
}
