//! The choices that depend on the processor: which vectors a layer gets, and which algorithm a GEMM.

use ulna_core::{BackendOptions, DataType, NodeView, TensorInfo};

use super::integer::Integer;
use super::method::{GemmLayer, Method};
use crate::floats::F16_STRETCH;
use crate::gemm::Precision;
use crate::operations::geometry::Geometry;
use crate::operations::winograd;
use crate::quantization::{is_8_bit, signed_params};
use crate::weights::{IntegerLayer, Weights};
use crate::{HalfKernels, Kernels};

/// With a longer K, an accumulator of products of bytes could leave 32 bits.
pub const LONGEST_INTEGER_K: usize = (1 << 17) - 1;

/// How a convolution or a dense layer with constant weights is computed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    /// In float, with weights and input dequantized where they are not.
    Float(Precision),
    /// In `f32` likewise, with tiles of this side.
    Winograd {
        tile: usize,
    },
    Integer,
    /// In integers, to which a float input is quantized as it comes.
    DynamicRange,
}

#[derive(Clone, Copy)]
pub struct Choices {
    widest: &'static dyn Kernels,
    /// The kernels in `f16`, if they may be used.
    pub halves: Option<&'static dyn HalfKernels>,
    allow_winograd: bool,
}

impl Choices {
    pub fn new(widest: &'static dyn Kernels, options: &BackendOptions) -> Self {
        let halves = if options.allow_f16 { widest.halves() } else { None };
        Self { widest, halves, allow_winograd: !options.no_winograd }
    }

    /// Kernels with shorter vectors, if there are any and the layer's loops cannot fill one of the widest.
    pub fn kernels(self, node: NodeView<'_>, method: &Method<'_>) -> &'static dyn Kernels {
        let last = |info: &TensorInfo| info.shape().last().copied().unwrap_or(1);
        self.for_width(match method {
            Method::Gemm(layer) => return self.for_gemm(layer),
            Method::NarrowConvolution(layer) => layer.geometry.laid_flat().x.size * layer.n(),
            Method::BatchMatMul(_) | Method::Convolution3d(..) | Method::DenseOfData(_) | Method::Depthwise(..) => {
                last(node.output(0))
            }
            Method::Integer(Integer::MatMul(_) | Integer::Convolution(_)) => last(node.output(0)),
            Method::ArgMinMax(_)
            | Method::Normalize { .. }
            | Method::Pooling(_)
            | Method::Pooling3d(_)
            | Method::Reduce { .. }
            | Method::Resize(_) => last(node.input(0)),
            // Their loops take four vectors at a time.
            Method::Elementwise => node.output(0).elements() / 4,
            _ => usize::MAX,
        })
    }

    /// Where long vectors are no faster than short ones, those that waste fewer lanes win.
    fn for_gemm(self, layer: &GemmLayer<'_>) -> &'static dyn Kernels {
        let (n, is_float) = (layer.n(), layer.weights.tensor.data_type().is_float());
        if let Some(narrower) = self.widest.narrower()
            && is_float
            && n < self.widest.least_wide_gemm()
            && 8 * n.next_multiple_of(narrower.lanes()) <= 7 * n.next_multiple_of(self.widest.lanes())
        {
            return narrower;
        }
        self.for_width(n)
    }

    fn for_width(self, width: usize) -> &'static dyn Kernels {
        match self.widest.narrower() {
            Some(narrower) if width < self.widest.lanes() => narrower,
            _ => self.widest,
        }
    }

    pub fn algorithm(self, node: NodeView<'_>, layer: &GemmLayer<'_>) -> Algorithm {
        match node.input(0).data_type() {
            DataType::F32 => {
                if suits_dynamic_range(layer) {
                    return self.winograd_for_bytes(layer).unwrap_or(Algorithm::DynamicRange);
                }
                let f16 = self.halves.is_some() && suits_f16(node, layer);
                let (precision, speed) = if f16 { (Precision::F16, 2.0) } else { (Precision::F32, 1.0) };
                self.winograd(layer, speed).unwrap_or(Algorithm::Float(precision))
            }
            // Winograd's errors would be several LSBs of int16.
            DataType::I16 => Algorithm::Float(Precision::F32),
            _ => self
                .winograd_for_bytes(layer)
                .or_else(|| integer_layer(node, layer.weights).map(|_| Algorithm::Integer))
                .unwrap_or(Algorithm::Float(Precision::F32)),
        }
    }

    /// Winograd's method, if it may be used and beats a GEMM that is `rival` times as fast as one in `f32`.
    fn winograd(self, layer: &GemmLayer<'_>, rival: f32) -> Option<Algorithm> {
        if !self.allow_winograd {
            return None;
        }
        Some(Algorithm::Winograd { tile: winograd_tile(self.for_gemm(layer), layer, rival)? })
    }

    /// Only without a dot product can Winograd's method in float beat a GEMM in 8 bits. The margin allows for the
    /// conversions, and for weights that grow sixteenfold. Its errors are thousandths of an 8-bit LSB.
    fn winograd_for_bytes(self, layer: &GemmLayer<'_>) -> Option<Algorithm> {
        let gain = self.for_gemm(layer).integer_gain();
        if gain < 2.0 { self.winograd(layer, 1.25 * gain) } else { None }
    }
}

/// Whether lowering would give a layer Winograd's method.
pub fn uses_winograd(kernels: &'static dyn Kernels, node: NodeView<'_>, options: &BackendOptions) -> bool {
    if !node.is_fixed() {
        return false;
    }
    let Ok(Method::Gemm(layer)) = Method::of(node) else { return false };
    matches!(Choices::new(kernels, options).algorithm(node, &layer), Algorithm::Winograd { .. })
}

/// The layer in integers, if the 8-bit kernels can compute it.
pub fn integer_layer<'a>(node: NodeView<'a>, weights: Weights<'a>) -> Option<IntegerLayer<'a>> {
    byte_layer(node, weights).filter(IntegerLayer::fits_integer_kernels)
}

/// The same for a depthwise filter, whose scales may reach 1 if there is a kernel for weights of 16 bits.
pub fn integer_filter<'a>(kernels: &dyn Kernels, node: NodeView<'a>, weights: Weights<'a>) -> Option<IntegerLayer<'a>> {
    let layer = byte_layer(node, weights)?;
    let fits = layer.fits_integer_kernels() || kernels.widened_depthwise().is_some() && layer.fits_with_multiplier();
    fits.then_some(layer)
}

fn byte_layer<'a>(node: NodeView<'a>, weights: Weights<'a>) -> Option<IntegerLayer<'a>> {
    let layer = IntegerLayer {
        weights,
        bias: node.constant(2),
        input: signed_params(node.input(0)),
        output_scale: node.output(0).quant_params().scale,
    };
    (is_8_bit(node.input(0)) && is_8_bit(weights.tensor.info())).then_some(layer)
}

/// Whether a float input can be quantized to meet the weights.
fn suits_dynamic_range(layer: &GemmLayer<'_>) -> bool {
    is_8_bit(layer.weights.tensor.info()) && layer.weights.k() <= LONGEST_INTEGER_K && layer.groups == 1
}

/// The best side of Winograd's tile, if the method applies and is clearly worth its larger weights. The GEMM that it
/// must beat is `rival` times as fast as one in `f32`.
fn winograd_tile(kernels: &dyn Kernels, layer: &GemmLayer<'_>, rival: f32) -> Option<usize> {
    let Geometry { y, x, channels, output_channels } = layer.geometry;
    let plain = [y, x].iter().all(|axis| (axis.size, axis.stride, axis.dilation) == (3, 1, 1));
    if !plain || layer.groups > 1 || channels.min(output_channels) < kernels.lanes() {
        return None;
    }
    let cost = |(tile, margin): (usize, f32)| winograd::cycles(kernels.lanes(), &layer.geometry, tile) * margin;
    let best = [(1, 1.0 / rival), (2, 1.15), (4, 1.25)].into_iter().min_by(|&a, &b| cost(a).total_cmp(&cost(b)))?;
    Some(best.0).filter(|&tile| tile > 1)
}

/// A small layer of one row, such as a network's head, would gain next to nothing, and no later sum evens out its error.
fn suits_f16(node: NodeView<'_>, layer: &GemmLayer<'_>) -> bool {
    const LEAST_MULTIPLY_ADDS: usize = 1 << 17;
    let k = layer.weights.k();
    k <= F16_STRETCH * F16_STRETCH && (node.output(0).elements() > layer.n() || k * layer.n() >= LEAST_MULTIPLY_ADDS)
}
