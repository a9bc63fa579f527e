//! Float layers with 8-bit weights, where they multiply in integers.

use ulna_core::layers::{Clamp, Convolution2d};
use ulna_core::{DataType, Error, NodeView};

use super::convolution::{geometry, release_weights, weights, winograd_size_for_bytes};
use super::{Lowering, Operand, is_8_bit};
use crate::Kernels;
use crate::operations::convolution::Convolution;
use crate::operations::dynamic::{DynamicDense, SumScales, beats_float, extremes};
use crate::operations::filter::Filter;
use crate::operations::geometry::Geometry;
use crate::operations::weights::Weights;

/// Sums of more products of bytes could leave 32 bits.
const DEEPEST: usize = 1 << 16;

/// Whether a layer's float input can be quantized to meet its weights.
pub fn is_dynamic_range(node: NodeView<'_>, weights: Weights<'_>) -> bool {
    node.input(0).data_type() == DataType::F32
        && is_8_bit(node.input(1))
        && weights.depth() <= DEEPEST
        && (0..weights.rows).all(|row| weights.grid(row).zero_point == 0)
}

/// Whether a convolution does that. Otherwise its weights are widened to floats.
pub fn quantizes_its_input(kernels: &dyn Kernels, node: NodeView<'_>, layer: &Convolution2d) -> bool {
    let weights = weights(node, false);
    is_dynamic_range(node, weights)
        && node.input(1).shape()[3] == node.input(0).shape()[3]
        && beats_float(kernels, weights.depth(), weights.rows)
        && winograd_size_for_bytes(kernels, &geometry(node, layer)).is_none()
}

impl Lowering<'_> {
    /// Windows overlap, so they share their image's grid. Where there are none, each row has its own, and the input
    /// need never be whole.
    pub(super) fn dynamic_product(
        &mut self,
        node: NodeView<'_>,
        weights: Weights<'_>,
        geometry: Geometry,
        asymmetric: bool,
    ) -> Result<Operand, Error> {
        let (filter, totals) = Filter::dynamic(self.kernels, &mut self.allocator, &geometry, weights)?;
        let steps = (0..weights.rows).map(|column| weights.grid(column).scale).collect();
        let columns = [totals, steps, weights.real_biases(node.constant(2), 1.0)];
        let scales = SumScales::new(&mut self.allocator, columns, node.layer().clamp().unwrap_or(Clamp::NONE))?;
        release_weights(node);
        let input = self.stored(node.inputs[0]);
        let len = node.output(0).elements();
        self.credit.integer = true;
        if geometry.is_pointwise() {
            return Ok(self.emit::<f32>(
                DynamicDense::new(self.kernels, geometry, filter, scales, asymmetric),
                &[input],
                len,
            ));
        }
        let credit = std::mem::take(&mut self.credit);
        let images = node.input(0).shape()[0];
        let extremes = self.emit::<f32>(extremes(self.kernels, input.len / images), &[input], 2 * images);
        self.credit = credit;
        Ok(self.emit::<f32>(Convolution::dynamic(self.kernels, geometry, filter, scales), &[input, extremes], len))
    }
}
