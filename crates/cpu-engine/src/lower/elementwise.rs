//! Functions of floats and of quantized numbers, whose operands may broadcast.

use smallvec::SmallVec;
use ulna_core::layers::{ActivationFunction, BinaryOperation, Clamp, ElementwiseBinary};
use ulna_core::{Layer, NodeView, TensorInfo};

use super::builder::Builder;
use super::fusion::Fusion;
use super::halves::has_wide_range;
use crate::Float;
use crate::gemm::Activation;
use crate::kernels::elementwise::{Function, QuantizedBinary, Scaling, is_f32_only};
use crate::kernels::float::FloatKernels;
use crate::lowered::Operand;
use crate::operations::broadcast::{Broadcast, SliceFunction};
use crate::operations::elementwise::Map;
use crate::quantization::{is_8_bit, requantization, signed_params};

impl Builder<'_> {
    pub fn elementwise(&mut self, node: NodeView<'_>, fusion: &mut Fusion) -> Operand {
        let kernels = self.kernels;
        if let Some(operation) = quantized_binary(node) {
            let inputs = [0, 1].map(|input| self.stored(node.inputs[input]));
            let function =
                SliceFunction::binary("binary", move |a, b, output| kernels.binary_i8(&operation, a, b, output));
            return self.broadcast(node, &inputs, function);
        }
        if is_safe_in_f16(node)
            && let Some(halves) = self.following_halves(node, node.output(0).elements())
        {
            let inputs: SmallVec<[_; 2]> = node.inputs.iter().map(|&input| self.halved(input)).collect();
            return self.arithmetic(halves, node, &inputs);
        }
        if let Some(result) = self.expression(node, fusion) {
            return result;
        }
        let inputs: SmallVec<[_; 2]> = node.inputs.iter().map(|&input| self.floats(input)).collect();
        let floats = match (function_of_one(node, fusion), node.layer()) {
            (Some(function), _) => self.map(function, inputs[0]),
            (None, &Layer::ElementwiseBinary(ElementwiseBinary { operation, clamp, .. })) if is_f32_only(operation) => {
                let function = SliceFunction::binary("binary", move |a, b, to| kernels.binary_f32(operation, a, b, to));
                let floats = self.broadcast(node, &inputs, function);
                if clamp == Clamp::NONE {
                    floats
                } else {
                    self.activate(kernels.floats(), Activation::Clamp(clamp), floats)
                }
            }
            (None, _) => self.arithmetic(kernels.floats(), node, &inputs),
        };
        let scaling = if ties_to_even(node) { Scaling::Divide } else { Scaling::Multiply };
        self.quantize_by(scaling, floats, node.output(0))
    }

    /// The layers that have kernels for floats of either width.
    fn arithmetic<T: Float>(
        &mut self,
        kernels: &'static dyn FloatKernels<T>,
        node: NodeView<'_>,
        inputs: &[Operand],
    ) -> Operand {
        let function = match *node.layer() {
            Layer::ElementwiseBinary(ElementwiseBinary { operation, clamp, .. }) => {
                SliceFunction::binary("binary", move |a, b, output| kernels.binary(operation, clamp, a, b, output))
            }
            Layer::Prelu(_) => {
                SliceFunction::binary("PReLU", |input, alpha, output| kernels.prelu(input, alpha, output))
            }
            _ => {
                return plain_activation(node)
                    .map_or(inputs[0], |activation| self.activate(kernels, activation, inputs[0]));
            }
        };
        self.broadcast(node, inputs, function)
    }

    pub fn activate<T: Float>(
        &mut self,
        kernels: &'static dyn FloatKernels<T>,
        activation: Activation<f32>,
        input: Operand,
    ) -> Operand {
        let operation =
            Map::elements("activation", 0.3, move |input, output| kernels.activate(activation, input, output));
        self.emit::<T>(operation, &[input], input.len())
    }

    /// Adds a function of a layer's operands.
    pub fn broadcast(&mut self, node: NodeView<'_>, inputs: &[Operand], function: SliceFunction) -> Operand {
        let types = inputs.iter().map(|input| input.element_type());
        let operands: SmallVec<[_; 3]> = node.input_infos().map(TensorInfo::shape).zip(types).collect();
        let result = node.output(0).shape();
        self.emit_as(
            function.output,
            Broadcast::new(self.kernels, &operands, result, function),
            inputs,
            result.elements(),
        )
    }

    pub fn map(&mut self, function: Function, input: Operand) -> Operand {
        let kernels = self.kernels;
        let operation = Map::elements("function f32", 0.8, move |input, output| kernels.map(&function, input, output));
        self.emit::<f32>(operation, &[input], input.len())
    }
}

/// Whether a layer quantizes floats as ONNX defines it, to the bit.
pub fn ties_to_even(node: NodeView<'_>) -> bool {
    matches!(node.layer(), Layer::Quantize(layer) if layer.ties_to_even && !node.input(0).is_quantized())
}

/// The activation that a layer is, if an epilogue could have it.
fn plain_activation(node: NodeView<'_>) -> Option<Activation<f32>> {
    let Layer::Activation(layer) = node.layer() else { return None };
    match layer.function {
        ActivationFunction::HardSwish => Some(Activation::HardSwish),
        ActivationFunction::LeakyReLu => Some(Activation::Leaky(layer.a)),
        _ => layer.as_clamp().map(Activation::Clamp),
    }
}

fn is_safe_in_f16(node: NodeView<'_>) -> bool {
    use BinaryOperation::{Add, Maximum, Minimum, Mul, Sub};
    match node.layer() {
        Layer::ElementwiseBinary(layer) => {
            matches!(layer.operation, Add | Sub | Mul | Maximum | Minimum) && !has_wide_range(node)
        }
        Layer::Prelu(_) => true,
        _ => plain_activation(node).is_some(),
    }
}

/// Any other function of one operand, which is computed in `f32`.
fn function_of_one(node: NodeView<'_>, fusion: &Fusion) -> Option<Function> {
    match node.layer() {
        Layer::Activation(_) if fusion.silu => Some(Function::Silu),
        Layer::Activation(layer) if plain_activation(node).is_none() => Some(Function::Activation(layer.clone())),
        Layer::ElementwiseUnary(layer) => Some(Function::Unary(layer.operation)),
        Layer::ElementwiseBinary(_) => constant_power(node),
        _ => None,
    }
}

/// The function of its first operand that a layer is, if it raises that to one constant power.
pub fn constant_power(node: NodeView<'_>) -> Option<Function> {
    let plain = *node.layer() == ElementwiseBinary::new(BinaryOperation::Power).into();
    let exponent = node.constant(1).filter(|exponent| plain && exponent.info().elements() == 1)?;
    Function::power(exponent.to_f32()[0])
}

/// An 8-bit sum, difference or product, if its factors are small enough for the kernel.
fn quantized_binary(node: NodeView<'_>) -> Option<QuantizedBinary> {
    let Layer::ElementwiseBinary(layer) = node.layer() else { return None };
    let a = signed_params(node.input(0));
    let b = signed_params(node.input(1));
    let scale = node.output(0).quant_params().scale;
    let scales = match layer.operation {
        BinaryOperation::Add => [a.scale / scale, b.scale / scale],
        BinaryOperation::Sub => [a.scale / scale, -b.scale / scale],
        BinaryOperation::Mul => [1.0, a.scale * b.scale / scale],
        _ => return None,
    };
    let fits = is_8_bit(node.output(0)) && scales.iter().all(|scale| scale.abs() <= 1024.0);
    fits.then(|| QuantizedBinary {
        product: layer.operation == BinaryOperation::Mul,
        zero_points: [a.zero_point as i8, b.zero_point as i8],
        scales,
        requantization: requantization(node.output(0), layer.clamp),
    })
}
