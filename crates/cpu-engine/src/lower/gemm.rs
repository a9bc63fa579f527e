//! Convolutions and dense layers with constant weights, by each [`Algorithm`].

use std::sync::Arc;

use ulna_core::layers::Clamp;
use ulna_core::{Error, NodeView, f16};

use super::algorithm::{Algorithm, integer_layer};
use super::builder::Builder;
use super::fusion::{Fusion, Slopes};
use super::halves::bounds_fit_f16;
use super::method::GemmLayer;
use crate::gemm::{Activation, Precision, RhsShape};
use crate::lowered::Operand;
use crate::memory::Vector;
use crate::operations::convolution::{Arithmetic, Convolution};
use crate::operations::geometry::Geometry;
use crate::operations::winograd::{Winograd, WinogradWeights};
use crate::quantization::requantization;
use crate::weights::{Matrix, Order, PackedMatrices};

impl Builder<'_> {
    pub fn gemm(
        &mut self,
        node: NodeView<'_>,
        layer: &GemmLayer<'_>,
        algorithm: Algorithm,
        fusion: &Fusion,
    ) -> Result<Operand, Error> {
        let clamp = || fusion.activation.as_clamp().expect("other activations are fused only into a float GEMM");
        let (kernels, residual, len) = (self.kernels, fusion.residual.is_some(), node.output(0).elements());
        let float_inputs = |builder: &mut Self| -> Vec<_> {
            let input = builder.float_input(node, layer.dynamic_range);
            [input].into_iter().chain(fusion.residual.map(|value| builder.floats(value))).collect()
        };
        let floats = match algorithm {
            Algorithm::Integer => return self.integer_gemm(node, layer, clamp()),
            Algorithm::DynamicRange => return self.dynamic_range_gemm(node, layer, (fusion.residual, clamp())),
            Algorithm::Winograd { tile } => {
                let points = self.cache.winograd(kernels, layer.weights, tile)?;
                let biases = self.float_biases(node, layer.weights, &points)?;
                let weights = WinogradWeights { points, biases, meets_outliers: !node.input(0).is_quantized() };
                let inputs = float_inputs(self);
                self.emit::<f32>(
                    Winograd::new(kernels, (layer.geometry, tile), weights, clamp(), residual),
                    &inputs,
                    len,
                )
            }
            Algorithm::Float(Precision::F16) if self.suits_f16(node, fusion) => {
                return self.half_gemm(node, layer, fusion);
            }
            Algorithm::Float(_) => {
                let precision = if self.suits_bf16(layer) { Precision::Bf16 } else { Precision::F32 };
                let weights = self.cache.gemm(kernels, layer.matrix(), precision)?;
                let biases = Some(self.float_biases(node, layer.weights, &weights)?.cast());
                let activation = fusion
                    .activation
                    .try_map(|slopes| self.cache.columns(slopes.for_channels(self.graph, layer.weights.rows)))?;
                let arithmetic = Arithmetic::Float { biases, residual, activation: activation.map(Vector::cast) };
                let inputs = float_inputs(self);
                self.emit::<f32>(Convolution::new(kernels, layer.geometry, weights, arithmetic), &inputs, len)
            }
        };
        Ok(self.quantize(floats, node.output(0)))
    }

    fn suits_f16(&mut self, node: NodeView<'_>, fusion: &Fusion) -> bool {
        self.halves_for(node).is_some()
            && fusion.residual.is_none_or(|residual| self.fits_f16(residual))
            && fusion.activation.as_clamp().is_none_or(bounds_fit_f16)
    }

    fn half_gemm(&mut self, node: NodeView<'_>, layer: &GemmLayer<'_>, fusion: &Fusion) -> Result<Operand, Error> {
        let weights = self.cache.gemm(self.kernels, layer.matrix(), Precision::F16)?;
        let biases = || layer.weights.float_biases(node.constant(2), 1.0);
        let biases = self.cache.epilogue(node, &weights, |cache| cache.half_columns(biases()))?;
        let slopes = |slopes: &Slopes| self.cache.half_columns(slopes.for_channels(self.graph, layer.weights.rows));
        let arithmetic = Arithmetic::Float {
            biases: Some(biases.cast()),
            residual: fusion.residual.is_some(),
            activation: fusion.activation.try_map(slopes)?.map(Vector::cast),
        };
        let inputs: Vec<_> =
            [node.inputs[0]].into_iter().chain(fusion.residual).map(|value| self.halved(value)).collect();
        let operation = Convolution::new(self.kernels, layer.geometry, weights, arithmetic);
        Ok(self.emit::<f16>(operation, &inputs, node.output(0).elements()))
    }

    /// Weights that do not stay in the cache are read twice as fast at half their size.
    fn suits_bf16(&mut self, layer: &GemmLayer<'_>) -> bool {
        const LEAST_WEIGHTS: usize = 1 << 16;
        let fits = layer.matrix().shape.k.is_multiple_of(2) && self.kernels.bf16_microkernels()[0].nr <= layer.n();
        fits && layer.weights.tensor.info().elements() >= LEAST_WEIGHTS && self.cache.fits_bf16(layer.weights.tensor)
    }

    /// A float GEMM with no epilogue.
    pub fn plain_gemm(&mut self, input: Operand, weights: Arc<PackedMatrices>) -> Operand {
        let RhsShape { n, k, .. } = weights.layout.shape();
        let m = input.len() / k;
        let arithmetic = Arithmetic::Float { biases: None, residual: false, activation: Activation::None };
        self.emit::<f32>(Convolution::new(self.kernels, Geometry::dense(m, k, n), weights, arithmetic), &[input], m * n)
    }

    fn integer_gemm(&mut self, node: NodeView<'_>, layer: &GemmLayer<'_>, clamp: Clamp) -> Result<Operand, Error> {
        let (kernels, matrix) = (self.kernels, layer.matrix());
        let numbers = integer_layer(node, layer.weights).expect("the algorithm is chosen only for such layers");
        let zero_point = numbers.input.zero_point;
        let weights = self.cache.gemm(kernels, matrix, Precision::I8)?;
        let mut zero_point_gemm = None;
        if layer.weights.params(0).zero_point != 0 {
            let shape = RhsShape { n: kernels.lanes(), ..matrix.shape };
            let matrix = Matrix { order: Order::ZeroPoint, groups: 1, shape, ..matrix };
            let weights = self.cache.gemm(kernels, matrix, Precision::I8)?;
            let biases = self.cache.columns(weights.integer_biases(zero_point, |_| 0))?;
            zero_point_gemm = Some((weights, biases));
        }
        let (biases, scales) = self.cache.epilogue(node, &weights, |cache| {
            let stored = numbers.biases();
            let scales = (0..layer.weights.rows).map(|row| kernels.encoded_scale(numbers.scale(row))).collect();
            Ok((cache.columns(weights.integer_biases(zero_point, |column| stored[column]))?, cache.columns(scales)?))
        })?;
        let arithmetic = Arithmetic::Integer {
            input_zero_point: zero_point as i8,
            biases,
            scales,
            requantization: requantization(node.output(0), clamp),
            zero_point_gemm,
        };
        let input = self.stored(node.inputs[0]);
        let operation = Convolution::new(kernels, layer.geometry, weights, arithmetic);
        Ok(self.emit::<i8>(operation, &[input], node.output(0).elements()))
    }
}
