use crate::layers::{Resize, ResizeMethod};
use crate::{DataType, TensorInfo, ToFixed};

/// Where a [`Resize`] finds one row, or one column, of its result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blend {
    /// The input's row or column before it.
    pub first: usize,
    /// The one after it; for the nearest neighbour, the same as the first.
    pub second: usize,
    /// The weight of the second.
    pub weight: f32,
}

impl Blend {
    /// The blend for each row of the result, and that for each column. They are those of LiteRT's reference
    /// kernels, which depend on the type.
    pub fn for_resize(layer: &Resize, input: &TensorInfo) -> [Vec<Self>; 2] {
        Self::both_axes(layer, input, matches!(input.data_type(), DataType::I8 | DataType::I16))
    }

    /// The same for a fast backend: int8 gets the exact positions, as in XNNPACK. That has no int16 kernel, so for
    /// int16 LiteRT's only answer is the reference's, and it is kept.
    pub fn exact(layer: &Resize, input: &TensorInfo) -> [Vec<Self>; 2] {
        Self::both_axes(layer, input, input.data_type() == DataType::I16)
    }

    fn both_axes(layer: &Resize, input: &TensorInfo, fixed_point: bool) -> [Vec<Self>; 2] {
        let blend =
            if fixed_point && layer.method == ResizeMethod::Bilinear { Self::in_fixed_point } else { Self::in_float };
        let (dims, size) = (layer.layout.read(input).to_fixed(), layer.size.to_fixed());
        [0, 1].map(|axis| (0..size[axis]).map(|at| blend(layer, at, dims[axis + 1], size[axis])).collect())
    }

    /// The blend for a position along an axis that goes from `input` to `output` elements.
    fn in_float(layer: &Resize, position: usize, input: usize, output: usize) -> Self {
        let corner = usize::from(layer.align_corners && output > 1);
        let scale = (input - corner) as f32 / (output - corner) as f32;
        let centre = if layer.half_pixel_centers { 0.5 } else { 0.0 };
        let exact = (position as f32 + centre) * scale;
        let within = |at: f32| (at as usize).min(input - 1);
        if layer.method == ResizeMethod::NearestNeighbor {
            let nearest = within(if layer.align_corners { exact.round() } else { exact });
            return Self { first: nearest, second: nearest, weight: 0.0 };
        }
        let exact = exact - centre;
        let first = within(exact);
        Self { first, second: within(exact.ceil()), weight: exact - first as f32 }
    }

    /// The same with a stride that is rounded to 1/1024 of a pixel, so that its error adds up.
    fn in_fixed_point(layer: &Resize, position: usize, input: usize, output: usize) -> Self {
        let corner = usize::from(layer.align_corners && output > 1);
        let (from, to) = ((input - corner) as u64, (output - corner) as u64);
        let stride = (1024 * from + to / 2) / to;
        let start = position as u64 * stride;
        let exact = if layer.half_pixel_centers { (start + stride / 2).saturating_sub(512) } else { start };
        let within = |at: u64| at.min(input as u64 - 1) as usize;
        let weight = (exact % 1024) as f32 / 1024.0;
        Self { first: within(exact / 1024), second: within(exact.div_ceil(1024)), weight }
    }
}
