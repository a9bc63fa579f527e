use ulna_core::layers::{
    BatchNormalization, Clamp, GroupNormalization, InstanceNormalization, L2Normalization, LogSoftmax, Normalization,
    NormalizationChannel, NormalizationMethod, Softmax,
};
use ulna_core::semantics::fixed_point::{Multiplier, Word32, shift_right};
use ulna_core::{DataType, QuantParams, Shape, Tensor, TensorInfo};

use crate::Result;
use crate::positions::by_axis;
use crate::values::{axis, centered, from_centered, from_doubles, from_floats, map_lanes};

/// Whether an 8-bit layer's result has the only quantization parameters for which LiteRT's integer kernel is made.
fn has_quant_params(input: &Tensor, output: &TensorInfo, scale: f32, zero_point: i64) -> bool {
    let params: QuantParams = output.quant_params();
    input.data_type().size() == 1
        && (params.scale / scale - 1.0).abs() < 1e-3
        && i64::from(params.zero_point) == zero_point
}

pub fn softmax(layer: &Softmax, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let shape = input.shape();
    let bits = 8 * output.data_type().size() as i32;
    let axis = axis(shape, layer.axis);
    if layer.beta > 0.0 && has_quant_params(input, output, 0.5f32.powi(bits), output.data_type().limits().0) {
        let results = map_lanes(centered(input), shape, axis, |lane| {
            // A long row's sum outgrows the 32 bits of a reciprocal's operand.
            let sum = exponents(lane, layer.beta, input.info().quant_params());
            let excess = (sum.max(1).ilog2() as i32 - 30).max(0);
            let inverse = Multiplier::reciprocal(sum >> excess).shifted(-excess);
            let share = |x| Word32::multiply(inverse.fraction, Word32::exp(x, EXPONENT_BITS));
            lane.iter_mut().for_each(|x| *x = shift_right(share(*x), SUM_BITS - inverse.exponent - bits));
        });
        return from_centered(output, Clamp::NONE, results);
    }
    from_doubles(output, log_shares(input, layer.beta, axis).into_iter().map(f64::exp))
}

pub fn log_softmax(layer: &LogSoftmax, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (shape, axis) = (input.shape(), axis(input.shape(), layer.axis));
    if layer.beta > 0.0 && has_quant_params(input, output, 1.0 / 16.0, output.data_type().limits().1) {
        let results = map_lanes(centered(input), shape, axis, |lane| {
            let sum = exponents(lane, layer.beta, input.info().quant_params()) as f64 / 2f64.powi(31 - SUM_BITS);
            let log = (sum.ln() * 2f64.powi(31 - EXPONENT_BITS)).round() as i64;
            lane.iter_mut().for_each(|x| *x = shift_right(*x - log, 31 - EXPONENT_BITS - 4));
        });
        return from_centered(output, Clamp::NONE, results);
    }
    from_doubles(output, log_shares(input, layer.beta, axis))
}

/// The integer bits of a fixed-point softmax's exponents, and of the sum of its powers.
const EXPONENT_BITS: i32 = 5;
const SUM_BITS: i32 = 12;

/// Turns centered values into exponents, the greatest of which is zero, and gives the sum of their powers.
fn exponents(lane: &mut [i64], beta: f32, params: QuantParams) -> i64 {
    let rescale = Multiplier::new(f64::from(beta) * f64::from(params.scale) * 2f64.powi(31 - EXPONENT_BITS));
    let greatest = lane.iter().copied().fold(i64::MIN, i64::max);
    // Beyond this distance an exponent would not fit, and its power counts as nothing.
    let radius = (31i64 << (31 - EXPONENT_BITS)) >> rescale.exponent.clamp(0, 63);
    lane.iter_mut()
        .for_each(|x| *x = if greatest - *x > radius { i32::MIN.into() } else { rescale.apply(*x - greatest) });
    lane.iter().map(|&x| shift_right(Word32::exp(x, EXPONENT_BITS), SUM_BITS)).sum()
}

fn log_shares(input: &Tensor, beta: f32, axis: usize) -> Vec<f64> {
    let scaled = input.to_f64().into_iter().map(|x| x * f64::from(beta)).collect();
    map_lanes(scaled, input.shape(), axis, |lane| {
        let greatest = lane.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let log = lane.iter().map(|x| (x - greatest).exp()).sum::<f64>().ln();
        lane.iter_mut().for_each(|x| *x = *x - greatest - log);
    })
}

pub fn l2(layer: &L2Normalization, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let shape = input.shape();
    let unsigned = output.data_type() == DataType::U8;
    if has_quant_params(input, output, 1.0 / 128.0, if unsigned { 128 } else { 0 }) {
        let results = map_lanes(centered(input), shape, shape.rank() - 1, |lane| {
            let inverse = Multiplier::inverse_root(lane.iter().map(|x| x * x).sum());
            lane.iter_mut()
                .for_each(|x| *x = if unsigned { inverse.apply(*x << 7) } else { inverse.shifted(7).apply(*x) });
        });
        return from_centered(output, Clamp::NONE, results);
    }
    let results = map_lanes(input.to_f32(), shape, shape.rank() - 1, |lane| {
        let squares = lane.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() as f32;
        let length = Clamp { min: layer.epsilon, ..Clamp::NONE }.apply(squares).sqrt();
        lane.iter_mut().for_each(|x| *x /= length);
    });
    from_floats(output, results)
}

pub fn local_response(layer: &Normalization, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let shape = input.shape();
    let values = input.to_f32();
    let radius = layer.size / 2;
    let strides = shape.strides();
    let across = layer.channel == NormalizationChannel::Across;
    let reach = if across { [0, 0, 0, radius] } else { [0, radius, radius, 0] };
    let normalize = |at: usize| {
        let centre: [usize; 4] = std::array::from_fn(|axis| at / strides[axis] % shape[axis]);
        let begin: [usize; 4] = std::array::from_fn(|axis| centre[axis].saturating_sub(reach[axis]));
        let size: [usize; 4] =
            std::array::from_fn(|axis| (centre[axis] + reach[axis] + 1).min(shape[axis]) - begin[axis]);
        let near: Vec<_> =
            by_axis(shape, &size, |axis, at| Some(begin[axis] + at)).into_iter().map(|at| values[at]).collect();
        let mean = if layer.method == NormalizationMethod::LocalContrast { mean_and_variance(&near).0 } else { 0.0 };
        let squares = near.iter().map(|x| f64::from(x - mean).powi(2)).sum::<f64>() as f32;
        (values[at] - mean) * (layer.k + layer.alpha * squares).powf(-layer.beta)
    };
    from_floats(output, (0..values.len()).map(normalize))
}

pub fn batch(layer: &BatchNormalization, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let [values, mean, variance, beta, gamma] = std::array::from_fn(|at| inputs[at].to_f64());
    let epsilon = f64::from(layer.epsilon);
    let normalize = |(x, at): (f64, usize)| gamma[at] * (x - mean[at]) / (variance[at] + epsilon).sqrt() + beta[at];
    from_doubles(output, values.into_iter().zip((0..mean.len()).cycle()).map(normalize))
}

pub fn instance(layer: &InstanceNormalization, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let shape = input.shape();
    let results = map_lanes(input.to_f32(), Shape::new([shape[0], shape[1] * shape[2], shape[3]])?, 1, |lane| {
        let (mean, variance) = mean_and_variance(lane);
        lane.iter_mut().for_each(|x| *x = layer.gamma * (*x - mean) / (variance + layer.epsilon).sqrt() + layer.beta);
    });
    from_floats(output, results)
}

pub fn mean_and_variance(values: &[f32]) -> (f32, f32) {
    let (values, count) = (values.iter().copied().map(f64::from), values.len() as f64);
    let mean = values.clone().sum::<f64>() / count;
    (mean as f32, (values.map(|x| (x - mean).powi(2)).sum::<f64>() / count) as f32)
}

pub fn group(layer: &GroupNormalization, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let [_, channels, plane] = output.shape().around(1);
    let (mut values, scales, biases) = (inputs[0].to_f64(), inputs[1].to_f64(), inputs[2].to_f64());
    for group in values.chunks_mut(channels / layer.groups * plane) {
        let mean = group.iter().sum::<f64>() / group.len() as f64;
        let variance = group.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / group.len() as f64;
        let deviation = (variance + f64::from(layer.epsilon)).sqrt();
        group.iter_mut().for_each(|x| *x = (*x - mean) / deviation);
    }
    for (plane, channel) in values.chunks_mut(plane).zip((0..channels).cycle()) {
        plane.iter_mut().for_each(|x| *x = *x * scales[channel] + biases[channel]);
    }
    from_doubles(output, values)
}
