use ulna_core::layers::{Resize, ResizeMethod};
use ulna_core::semantics::Blend;
use ulna_core::semantics::fixed_point::shift_right;
use ulna_core::{DataType, Shape, Tensor, TensorInfo};

use super::conversion::with_input_quantization;
use crate::Result;
use crate::positions::{by_axis, take};
use crate::values::{from_floats, from_integers};

/// The fraction bits of the coordinates of signed integers.
const BITS: i32 = 10;

pub fn resize(layer: &Resize, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (from, to) = (input.shape(), output.shape());
    let blends = Blend::for_resize(layer, input.info());
    let in_float = |values: Vec<f32>| {
        blend(&values, from, &blends, |[a, b, c, d], y, x| {
            a * (1.0 - y) * (1.0 - x) + c * y * (1.0 - x) + b * (1.0 - y) * x + d * y * x
        })
    };
    with_input_quantization(input, output, |output| match output.data_type() {
        _ if layer.method == ResizeMethod::NearestNeighbor => {
            let pixels = by_axis(Shape::new(&from[..3])?, &to[..3], |axis, at| {
                Some(if axis == 0 { at } else { blends[axis - 1][at].first })
            });
            take(input, &pixels, output)
        }
        DataType::F32 | DataType::F16 => from_floats(output, in_float(input.to_f32())),
        DataType::I8 | DataType::I16 => {
            let results = blend(&input.to_i64(), from, &blends, |[a, b, c, d], y, x| {
                let [y, x] = [y, x].map(|weight| (weight * (1 << BITS) as f32) as i64);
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

/// Gives `mix` the four neighbours of each result, row by row, and the weights of the second row and column.
fn blend<T: Copy>(
    values: &[T],
    from: Shape,
    [rows, columns]: &[Vec<Blend>; 2],
    mix: impl Fn([T; 4], f32, f32) -> T,
) -> Vec<T> {
    let mut results = Vec::with_capacity(from[0] * rows.len() * columns.len() * from[3]);
    for image in values.chunks(from.around(0)[2]) {
        for y in rows {
            for x in columns {
                let corners = [(y.first, x.first), (y.first, x.second), (y.second, x.first), (y.second, x.second)];
                let starts = corners.map(|(row, column)| (row * from[2] + column) * from[3]);
                let corners_of = |channel: usize| starts.map(|start| image[start + channel]);
                results.extend((0..from[3]).map(|channel| mix(corners_of(channel), y.weight, x.weight)));
            }
        }
    }
    results
}
