use ndarray::NdFloat;
use ulna_core::layers::RoiAlign;
use ulna_core::{DataType, Tensor, TensorInfo};

use super::indexing::checked;
use crate::Result;
use crate::values::{from_doubles, from_floats};

/// The pixels that the samples of a bin blend along one axis, with their weights.
struct Taps<T> {
    taps: Vec<(usize, T)>,
    samples: usize,
}

/// The number of samples in a bin depends on how its length is rounded, so that is done in the tensor's own precision.
pub fn roi_align(layer: &RoiAlign, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    if output.data_type() == DataType::F64 {
        return from_doubles(output, pool_regions(layer, inputs, Tensor::to_f64)?);
    }
    from_floats(output, pool_regions(layer, inputs, Tensor::to_f32)?)
}

fn pool_regions<T: NdFloat>(layer: &RoiAlign, inputs: &[&Tensor], read: fn(&Tensor) -> Vec<T>) -> Result<Vec<T>> {
    let (values, shape) = (read(inputs[0]), inputs[0].shape());
    let mut results = Vec::new();
    for (region, image) in read(inputs[1]).chunks(4).zip(inputs[2].to_i64()) {
        let image = checked("image", image, shape[0])?;
        let taps = |axis: usize, bin| taps(layer, [region[1 - axis], region[3 - axis]], axis, bin, shape[axis + 1]);
        for (row, column) in (0..layer.size[0]).flat_map(|row| (0..layer.size[1]).map(move |column| (row, column))) {
            let (rows, columns) = (taps(0, row), taps(1, column));
            for channel in 0..shape[3] {
                let value = |y: usize, x: usize| values[((image * shape[1] + y) * shape[2] + x) * shape[3] + channel];
                let of_row = |&(y, height): &(usize, T)| {
                    columns.taps.iter().map(move |&(x, width)| height * width * value(y, x))
                };
                let terms = rows.taps.iter().flat_map(of_row);
                results.push(match layer.max {
                    true => terms.reduce(T::max).unwrap_or(T::zero()),
                    false => terms.fold(T::zero(), T::add) / float((rows.samples * columns.samples).max(1) as f64),
                });
            }
        }
    }
    Ok(results)
}

fn taps<T: NdFloat>(layer: &RoiAlign, ends: [T; 2], axis: usize, bin: usize, extent: usize) -> Taps<T> {
    let offset = if layer.half_pixel_centers { 0.5 } else { 0.0 };
    let [start, end] = ends.map(|at| at * float(layer.scale.into()) - float(offset));
    let whole = if layer.half_pixel_centers { end - start } else { (end - start).max(T::one()) };
    let length = whole / float(layer.size[axis] as f64);
    let samples = match layer.samples {
        0 => length.ceil().min(float(RoiAlign::MOST_SAMPLES as f64)).to_usize().unwrap_or(0),
        samples => samples,
    };
    let (mut taps, mut is_cut) = (Vec::new(), false);
    for sample in 0..samples {
        let within_bin = float::<T>(sample as f64 + 0.5) / float(samples as f64);
        let position = start + (float::<T>(bin as f64) + within_bin) * length;
        if (-T::one()..=float(extent as f64)).contains(&position) {
            let position = position.clamp(T::zero(), float((extent - 1) as f64));
            let first = position.to_usize().unwrap_or(0).min(extent - 1);
            taps.extend([(first, T::one() - position.fract()), ((first + 1).min(extent - 1), position.fract())]);
        } else {
            is_cut = true;
        }
    }
    // Samples outside the image are zero.
    taps.extend(is_cut.then_some((0, T::zero())));
    Taps { taps, samples }
}

fn float<T: NdFloat>(number: f64) -> T {
    T::from(number).expect("any float converts to any other")
}
