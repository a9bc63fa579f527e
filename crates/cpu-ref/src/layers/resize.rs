use ulna_core::layers::{Resize, ResizeMethod};
use ulna_core::{DataType, Shape, Tensor, TensorInfo};

use super::conversion::on_input_grid;
use crate::Result;
use crate::fixed_point::shift_right;
use crate::positions::{by_axis, take};
use crate::values::{from_integers, from_reals};

/// The fraction bits of the coordinates of signed integers.
const BITS: i32 = 10;

pub fn resize(layer: &Resize, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (from, to) = (input.shape(), output.shape());
    let source = |axis: usize, at| layer.source(at, from[axis], to[axis]);
    let in_float = |values: Vec<f32>| {
        blend(&values, from, to, source, |[a, b, c, d], y, x| {
            a * (1.0 - y) * (1.0 - x) + c * y * (1.0 - x) + b * (1.0 - y) * x + d * y * x
        })
    };
    on_input_grid(input, output, |output| match output.data_type() {
        _ if layer.method == ResizeMethod::NearestNeighbor => {
            let pixels = by_axis(Shape::new(&from[..3])?, &to[..3], |axis, at| {
                Some(if axis == 0 { at } else { source(axis, at).0 })
            });
            take(input, &pixels, output)
        }
        DataType::F32 | DataType::F16 => from_reals(output, in_float(input.to_f32())),
        DataType::I8 | DataType::I16 => {
            let source = |axis: usize, at| fixed_source(layer, at, from[axis], to[axis]);
            let results = blend(&input.to_i64(), from, to, source, |[a, b, c, d], y, x| {
                let between = |first: i64, second: i64, weight: i64| first * ((1 << BITS) - weight) + second * weight;
                shift_right(between(between(a, b, x), between(c, d, x), y), 2 * BITS)
            });
            from_integers(output, results)
        }
        _ => {
            let results = in_float(input.to_i64().into_iter().map(|value| value as f32).collect());
            from_integers(output, results.into_iter().map(|value| (value + 0.5).floor() as i64))
        }
    })
}

/// [`Resize::source`] in fixed point.
fn fixed_source(layer: &Resize, position: usize, input: usize, output: usize) -> (usize, usize, i64) {
    let corner = usize::from(layer.align_corners && output > 1);
    let scale = ((((input - corner) << BITS) + (output - corner) / 2) / (output - corner)) as i64;
    let exact = position as i64 * scale + if layer.half_pixel_centers { scale / 2 - (1 << BITS) / 2 } else { 0 };
    let within = |at: i64| (at >> BITS).clamp(0, input as i64 - 1);
    (within(exact) as usize, within(exact + (1 << BITS) - 1) as usize, exact - (within(exact) << BITS))
}

/// Gives `mix` the four neighbours of each result, row by row, and the weights of the second row and column.
fn blend<T: Copy>(
    values: &[T],
    from: Shape,
    to: Shape,
    source: impl Fn(usize, usize) -> (usize, usize, T),
    mix: impl Fn([T; 4], T, T) -> T,
) -> Vec<T> {
    let mut results = Vec::with_capacity(to.elements());
    for image in values.chunks(from.around(0)[2]) {
        for (top, bottom, y) in (0..to[1]).map(|row| source(1, row)) {
            for (left, right, x) in (0..to[2]).map(|column| source(2, column)) {
                let corners = [(top, left), (top, right), (bottom, left), (bottom, right)];
                let starts = corners.map(|(row, column)| (row * from[2] + column) * from[3]);
                results.extend((0..from[3]).map(|channel| mix(starts.map(|start| image[start + channel]), y, x)));
            }
        }
    }
    results
}
