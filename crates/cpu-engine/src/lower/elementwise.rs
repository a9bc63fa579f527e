//! Functions of floats and of quantized numbers, whose operands may broadcast.

use smallvec::SmallVec;
use ulna_core::layers::{BinaryOperation, ElementwiseBinary};
use ulna_core::{Layer, NodeView, TensorInfo};

use super::builder::Builder;
use super::fusion::Fusion;
use crate::kernels::elementwise::{Function, QuantizedBinary};
use crate::lowered::Operand;
use crate::operations::broadcast::{Broadcast, SliceFunction};
use crate::operations::elementwise::Map;
use crate::quantization::{is_8_bit, requantization, signed_params};

impl Builder<'_> {
    pub fn elementwise(&mut self, node: NodeView<'_>, fusion: &Fusion) -> Operand {
        let kernels = self.kernels;
        if let Some(operation) = quantized_binary(node) {
            let inputs = [0, 1].map(|input| self.stored(node.inputs[input]));
            let function =
                SliceFunction::binary("binary i8", move |a, b, output| kernels.binary_i8(&operation, a, b, output));
            return self.broadcast(node, &inputs, function);
        }
        let inputs: SmallVec<[_; 2]> = node.inputs.iter().map(|&input| self.floats(input)).collect();
        let floats = match node.layer() {
            Layer::Activation(_) if fusion.silu => self.map(Function::Silu, inputs[0]),
            Layer::Activation(layer) => self.map(Function::Activation(layer.clone()), inputs[0]),
            Layer::ElementwiseUnary(layer) => self.map(Function::Unary(layer.operation), inputs[0]),
            &Layer::ElementwiseBinary(ElementwiseBinary { operation, clamp, .. }) => match constant_power(node) {
                Some(function) => self.map(function, inputs[0]),
                None => {
                    let function = SliceFunction::binary("binary f32", move |a, b, output| {
                        kernels.binary_f32(operation, clamp, a, b, output)
                    });
                    self.broadcast(node, &inputs, function)
                }
            },
            Layer::Prelu(_) => {
                let function =
                    SliceFunction::binary("PReLU f32", move |input, alpha, output| kernels.prelu(input, alpha, output));
                self.broadcast(node, &inputs, function)
            }
            _ => inputs[0],
        };
        self.quantize(floats, node.output(0))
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

/// The function of its first operand that a layer is, if it raises that to one constant power.
fn constant_power(node: NodeView<'_>) -> Option<Function> {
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
    let (a_zero, b_zero) = (a.zero_point as f32, b.zero_point as f32);
    let sum = |a: f32, b: f32| [a, b, -a * a_zero - b * b_zero];
    let factors = match layer.operation {
        BinaryOperation::Add => sum(a.scale / scale, b.scale / scale),
        BinaryOperation::Sub => sum(a.scale / scale, -b.scale / scale),
        BinaryOperation::Mul => [-a_zero, a.scale * b.scale / scale, -b_zero * a.scale * b.scale / scale],
        _ => return None,
    };
    let fits = is_8_bit(node.output(0)) && factors[..2].iter().all(|factor| factor.abs() <= 1024.0);
    fits.then(|| QuantizedBinary {
        product: layer.operation == BinaryOperation::Mul,
        factors,
        requantization: requantization(node.output(0), layer.clamp),
    })
}
