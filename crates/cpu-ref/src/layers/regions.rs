use ulna_core::layers::RoiAlign;
use ulna_core::{Tensor, TensorInfo};

use super::indexing::checked;
use crate::Result;
use crate::values::from_floats;

/// The pixels that the samples of a bin blend along one axis, with their weights.
struct Taps {
    taps: Vec<(usize, f32)>,
    samples: usize,
}

pub fn roi_align(layer: &RoiAlign, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (values, shape) = (inputs[0].to_f32(), inputs[0].shape());
    let mut results = Vec::with_capacity(output.elements());
    for (region, image) in inputs[1].to_f32().chunks(4).zip(inputs[2].to_i64()) {
        let image = checked("image", image, shape[0])?;
        let taps = |axis: usize, bin| taps(layer, [region[1 - axis], region[3 - axis]], axis, bin, shape[axis + 1]);
        for (row, column) in (0..layer.size[0]).flat_map(|row| (0..layer.size[1]).map(move |column| (row, column))) {
            let (rows, columns) = (taps(0, row), taps(1, column));
            for channel in 0..shape[3] {
                let value = |y: usize, x: usize| values[((image * shape[1] + y) * shape[2] + x) * shape[3] + channel];
                let of_row = |&(y, height): &(usize, f32)| {
                    columns.taps.iter().map(move |&(x, width)| height * width * value(y, x))
                };
                let terms = rows.taps.iter().flat_map(of_row);
                results.push(match layer.max {
                    true => terms.reduce(f32::max).unwrap_or(0.0),
                    false => terms.sum::<f32>() / (rows.samples * columns.samples).max(1) as f32,
                });
            }
        }
    }
    from_floats(output, results)
}

fn taps(layer: &RoiAlign, ends: [f32; 2], axis: usize, bin: usize, extent: usize) -> Taps {
    let [start, end] = ends.map(|at| at * layer.scale - if layer.half_pixel_centers { 0.5 } else { 0.0 });
    let length = if layer.half_pixel_centers { end - start } else { (end - start).max(1.0) } / layer.size[axis] as f32;
    let samples = if layer.samples > 0 { layer.samples } else { (length.ceil() as usize).min(RoiAlign::MOST_SAMPLES) };
    let positions = (0..samples).map(|sample| start + (bin as f32 + (sample as f32 + 0.5) / samples as f32) * length);
    let (mut taps, mut is_cut) = (Vec::new(), false);
    for position in positions {
        if (-1.0..=extent as f32).contains(&position) {
            let position = position.clamp(0.0, (extent - 1) as f32);
            let first = (position as usize).min(extent - 1);
            taps.extend([(first, 1.0 - position.fract()), ((first + 1).min(extent - 1), position.fract())]);
        } else {
            is_cut = true;
        }
    }
    // Samples outside the image are zero.
    taps.extend(is_cut.then_some((0, 0.0)));
    Taps { taps, samples }
}
