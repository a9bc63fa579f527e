//! Float layers with quantized weights. LiteRT quantizes their inputs as they come, and so does every method here.

use ulna_core::layers::Clamp;
use ulna_core::{DataType, Error, NodeView, ValueId};

use super::builder::Builder;
use super::method::{DynamicRange, GemmLayer};
use crate::gemm::Precision;
use crate::lowered::Operand;
use crate::operations::convolution::{Arithmetic, Convolution};
use crate::operations::dynamic::{Dequantization, DynamicDense, WeightColumns};
use crate::operations::fake_quantization::{FakeQuantizeImages, fake_quantize_rows, min_max};
use crate::weights::{PackedMatrices, WeightCache, Weights};

impl Builder<'_> {
    /// A layer's input for a multiplication in float. With quantized weights it has been through int8 and back.
    pub fn float_input(&mut self, node: NodeView<'_>, dynamic_range: DynamicRange) -> Operand {
        let input = self.floats(node.inputs[0]);
        self.fake_quantized(node, input, dynamic_range)
    }

    /// The same for an input that has been rearranged.
    pub fn fake_quantized(&mut self, node: NodeView<'_>, input: Operand, dynamic_range: DynamicRange) -> Operand {
        let kernels = self.kernels;
        match dynamic_range {
            _ if node.input(0).data_type() != DataType::F32 || !node.input(1).is_quantized() => input,
            DynamicRange::PerRow { length, asymmetric } => {
                self.emit::<f32>(fake_quantize_rows(kernels, length, asymmetric), &[input], input.len())
            }
            DynamicRange::PerImage => {
                let images = node.input(0).shape()[0];
                let inputs = [input, self.image_ranges(input, images)];
                self.emit::<f32>(FakeQuantizeImages { kernels, length: input.len() / images }, &inputs, input.len())
            }
        }
    }

    /// Multiplies in integers. Rows with parameters of their own are quantized as they come, and need never be whole.
    pub fn dynamic_range_gemm(
        &mut self,
        node: NodeView<'_>,
        layer: &GemmLayer<'_>,
        (residual, clamp): (Option<ValueId>, Clamp),
    ) -> Result<Operand, Error> {
        let (kernels, geometry, len) = (self.kernels, layer.geometry, node.output(0).elements());
        let weights = self.cache.gemm(kernels, layer.matrix(), Precision::I8)?;
        let sources = std::slice::from_ref(&layer.weights);
        let columns = self.cache.epilogue(node, &weights, |cache| weight_columns(cache, sources, &weights))?;
        let biases = self.float_biases(node, layer.weights, &weights)?;
        let dequantization = Dequantization { columns, biases, clamp };
        let input = self.stored(node.inputs[0]);
        if let DynamicRange::PerRow { asymmetric, .. } = layer.dynamic_range {
            let operation =
                DynamicDense::new(kernels, geometry, weights, dequantization, asymmetric, residual.is_some());
            let inputs = Vec::from_iter([input].into_iter().chain(residual.map(|value| self.floats(value))));
            return Ok(self.emit::<f32>(operation, &inputs, len));
        }
        let ranges = self.image_ranges(input, node.input(0).shape()[0]);
        let operation = Convolution::new(kernels, geometry, weights, Arithmetic::DynamicRange(dequantization));
        Ok(self.emit::<f32>(operation, &[input, ranges], len))
    }

    fn image_ranges(&mut self, input: Operand, images: usize) -> Operand {
        self.emit::<f32>(min_max(self.kernels, input.len() / images), &[input], 2 * images)
    }
}

/// For packed weights whose columns are the rows of some matrices, one after the other.
pub fn weight_columns(
    cache: &mut WeightCache,
    sources: &[Weights<'_>],
    packed: &PackedMatrices,
) -> Result<WeightColumns, Error> {
    let params = sources.iter().flat_map(|&source| (0..source.rows).map(move |row| source.params(row)));
    let (zero_points, scales) = params.map(|params| (params.zero_point as f32, params.scale)).unzip();
    Ok(WeightColumns {
        offsets: cache.columns(packed.integer_biases(0, |_| 0))?,
        sums: cache.columns(packed.column_sums.iter().map(|&sum| sum as f32).collect())?,
        zero_points: cache.columns(zero_points)?,
        scales: cache.columns(scales)?,
        has_zero_points: sources.iter().any(|source| source.common_zero_point() != Some(0)),
    })
}
