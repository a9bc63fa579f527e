use ulna_core::layers::{Clamp, FakeQuantization};
use ulna_core::semantics::fixed_point::Multiplier;
use ulna_core::{Complex, DataType, Tensor, TensorInfo};

use crate::Result;
use crate::values::{from_integers, from_reals, from_steps, scale, steps};

pub fn cast(input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (from, to) = (input.data_type(), output.data_type());
    let reals = match from {
        _ if from == to => return Ok(input.clone().reinterpret(output.clone())?),
        DataType::Complex64 => input.values::<Complex>()?.iter().map(|z| z.re).collect(),
        DataType::F32 | DataType::F16 => input.to_f32(),
        _ if to == DataType::Complex64 => input.to_i64().into_iter().map(|value| value as f32).collect(),
        _ => return from_integers(output, input.to_i64()),
    };
    let reals = reals.into_iter();
    let (least, greatest) = to.limits();
    match to {
        DataType::Complex64 => {
            Ok(Tensor::new(output.clone(), &reals.map(|re| Complex { re, im: 0.0 }).collect::<Vec<_>>())?)
        }
        DataType::F32 | DataType::F16 => from_reals(output, reals),
        DataType::Bool => from_integers(output, reals.map(|real| i64::from(real != 0.0))),
        _ => from_integers(output, reals.map(|real| (real as i64).clamp(least, greatest))),
    }
}

pub fn quantize(input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    if input.data_type().is_float() || output.channel_axis().is_some() || !output.is_quantized() {
        return from_reals(output, input.to_f32());
    }
    let rescale = Multiplier::new(scale(input.info()) / scale(output));
    from_steps(output, Clamp::NONE, steps(input).into_iter().map(|steps| rescale.apply(steps)))
}

/// Runs a kernel that keeps its input's quantization, and then moves the result to its own if that is another.
pub fn on_input_grid(
    input: &Tensor,
    output: &TensorInfo,
    kernel: impl FnOnce(&TensorInfo) -> Result<Tensor>,
) -> Result<Tensor> {
    if !output.is_quantized() || input.info().quant_params() == output.quant_params() {
        return kernel(output);
    }
    from_reals(output, kernel(&input.info().with_shape(output.shape())?)?.to_f32())
}

pub fn fake_quantize(layer: &FakeQuantization, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let last = ((1 << layer.bits) - 1) as f32;
    let scale = (layer.max - layer.min) / last;
    let zero_point = (-layer.min / scale).clamp(0.0, last).round();
    let range = Clamp { min: -zero_point * scale, max: (last - zero_point) * scale };
    let round = |x| ((range.apply(x) - range.min) * (1.0 / scale)).round() * scale + range.min;
    from_reals(output, input.to_f32().into_iter().map(round))
}
