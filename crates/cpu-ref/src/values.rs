//! From tensors to wide numbers and back.

use ndarray::{ArrayViewMut3, Axis};
use ulna_core::layers::Clamp;
use ulna_core::{DataType, Shape, Tensor, TensorInfo};

use crate::Result;

/// Whether a tensor holds floats or quantized numbers, and not plain integers or bools.
pub fn is_float_or_quantized(info: &TensorInfo) -> bool {
    info.data_type().is_float() || info.is_quantized()
}

/// The scale of a tensor that has a single one. Factors between scales are worked out in `f64`.
pub fn scale(info: &TensorInfo) -> f64 {
    info.quant_params().scale.into()
}

/// The stored integers minus their zero points, which kernels call centered values.
pub fn centered(tensor: &Tensor) -> Vec<i64> {
    let (info, mut values) = (tensor.info(), tensor.to_i64());
    let run = info.channel_axis().map_or(values.len(), |axis| info.shape().around(axis)[2]);
    for (channel, values) in values.chunks_mut(run.max(1)).enumerate() {
        let zero_point = i64::from(info.channel_quant_params(channel).zero_point);
        values.iter_mut().for_each(|value| *value = value.wrapping_sub(zero_point));
    }
    values
}

/// The inverse of [`centered`]. It saturates at the limits of the clamp and of the type.
pub fn from_centered(info: &TensorInfo, clamp: Clamp, values: impl IntoIterator<Item = i64>) -> Result<Tensor> {
    let zero_point = i64::from(info.quant_params().zero_point);
    let (least, greatest) = clamp.stored(info);
    from_integers(info, values.into_iter().map(|value| value.saturating_add(zero_point).clamp(least, greatest)))
}

/// Stores integers as they are. Those that do not fit wrap round.
pub fn from_integers(info: &TensorInfo, integers: impl IntoIterator<Item = i64>) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(info.clone())?;
    tensor.set_i64(&integers.into_iter().collect::<Vec<_>>())?;
    Ok(tensor)
}

/// Converts or quantizes floats to an encoding.
pub fn from_floats(info: &TensorInfo, floats: impl IntoIterator<Item = f32>) -> Result<Tensor> {
    Ok(Tensor::from_f32(info.clone(), &floats.into_iter().collect::<Vec<_>>())?)
}

/// The same for results in `f64`, which any other type rounds to `f32` first.
pub fn from_doubles(info: &TensorInfo, doubles: impl IntoIterator<Item = f64>) -> Result<Tensor> {
    if info.data_type() == DataType::F64 {
        return Ok(Tensor::new(info.clone(), &Vec::from_iter(doubles))?);
    }
    from_floats(info, doubles.into_iter().map(|value| value as f32))
}

/// What an integer becomes when it is stored in a type that may be too narrow.
pub fn wrap(value: i64, data_type: DataType) -> i64 {
    let (least, greatest) = data_type.limits();
    (value.wrapping_sub(least) & greatest.wrapping_sub(least)).wrapping_add(least)
}

/// Changes each line of values that runs along an axis.
pub fn map_lanes<T: Copy>(mut values: Vec<T>, shape: Shape, axis: usize, mut change: impl FnMut(&mut [T])) -> Vec<T> {
    let mut array = ArrayViewMut3::from_shape(shape.around(axis), &mut values).expect("the values fill the shape");
    for mut lane in array.lanes_mut(Axis(1)) {
        let mut line = lane.to_vec();
        change(&mut line);
        lane.iter_mut().zip(line).for_each(|(slot, value)| *slot = value);
    }
    values
}

/// The position of an axis that core has checked.
pub fn axis(shape: Shape, axis: i32) -> usize {
    shape.axis(axis).expect("a layer's axis was checked when it was added")
}
