use ulna_core::{Error, f16};

use super::geometry::Geometry;
use super::panels::Panels;
use super::weights::{Quantized, Weights, total};
use crate::Kernels;
use crate::memory::{Allocator, Block};

/// Packed weights, which the layers of an unrolled loop share.
pub struct Filter {
    pub panels: Panels,
    pub groups: usize,
    pub packed: Block,
    /// For weights with a zero point: a panel that holds only that, and so gives what it adds to each row's sums.
    pub zero_points: Option<(Panels, Block)>,
}

impl Filter {
    /// The segments of a window, and the elements in each.
    pub fn segments(geometry: &Geometry, groups: usize) -> (usize, usize) {
        let Geometry { y, x, channels, .. } = geometry;
        if groups == 1 && x.dilation == 1 { (y.size, x.size * channels) } else { (y.size * x.size, channels / groups) }
    }

    /// `column` writes an output channel's weights, and gives its bias and its slope. With `half`, the product is in
    /// `f16` where the processor has that.
    pub fn float(
        kernels: &dyn Kernels,
        allocator: &mut Allocator,
        geometry: &Geometry,
        groups: usize,
        half: bool,
        mut column: impl FnMut(usize, &mut [f32]) -> [f32; 2],
    ) -> Result<Self, Error> {
        let (segments, depth) = Self::segments(geometry, groups);
        let columns = geometry.output_channels / groups;
        let narrow = half.then(|| Panels::half(kernels, columns, segments, depth)).flatten();
        let panels = narrow.unwrap_or_else(|| Panels::float(kernels, columns, segments, depth));
        let mut packed = allocator.take(groups * panels.bytes())?;
        let mut reals = Vec::new();
        for (group, packed) in packed.chunks_exact_mut(panels.bytes()).enumerate() {
            if panels.input_size() == 4 {
                panels.pack_floats(packed, |index, weights| column(group * columns + index, weights));
                continue;
            }
            panels.pack_floats(packed, |index, weights: &mut [f16]| {
                reals.resize(weights.len(), 0.0);
                let header = column(group * columns + index, &mut reals);
                kernels.narrow(&reals, weights);
                header
            });
        }
        Ok(Self { panels, groups, packed, zero_points: None })
    }

    /// Weights without a zero point, for inputs whose grid is known only in a run. It also gives each column's sum.
    pub fn dynamic(
        kernels: &dyn Kernels,
        allocator: &mut Allocator,
        geometry: &Geometry,
        weights: Weights<'_>,
    ) -> Result<(Self, Vec<f32>), Error> {
        let (segments, depth) = Self::segments(geometry, 1);
        let panels = Panels::integer(kernels, weights.rows, segments, depth);
        let mut packed = allocator.take(panels.bytes())?;
        let mut totals = vec![0.0; weights.rows];
        panels.pack_integers(&mut packed, |column, integers| {
            weights.integers(column, integers);
            totals[column] = total(integers) as f32;
            [0; 2]
        });
        Ok((Self { panels, groups: 1, packed, zero_points: None }, totals))
    }

    pub fn integer(
        kernels: &dyn Kernels,
        allocator: &mut Allocator,
        geometry: &Geometry,
        groups: usize,
        layer: &Quantized<'_>,
    ) -> Result<Self, Error> {
        let (segments, depth) = Self::segments(geometry, groups);
        let columns = geometry.output_channels / groups;
        let panels = Panels::integer(kernels, columns, segments, depth);
        let mut packed = allocator.take(groups * panels.bytes())?;
        for (group, packed) in packed.chunks_exact_mut(panels.bytes()).enumerate() {
            panels.pack_integers(packed, |index, weights| {
                let row = group * columns + index;
                layer.weights.integers(row, weights);
                [layer.bias(row, weights), kernels.encoded_scale(layer.scale(row))]
            });
        }
        let mut zero_points = None;
        let zero_point = layer.weights.grid(0).zero_point;
        if zero_point != 0 {
            let panel = Panels::integer(kernels, kernels.lanes(), segments, depth);
            let mut packed = allocator.take(panel.bytes())?;
            panel.pack_integers(&mut packed, |_, weights| {
                weights.fill(zero_point as i8);
                [0; 2]
            });
            zero_points = Some((panel, packed));
        }
        Ok(Self { panels, groups, packed, zero_points })
    }
}
