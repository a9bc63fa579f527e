use ulna_core::layers::{Activation, BinaryOperation, Clamp, ElementwiseBinary};
use ulna_core::{DataType, Layer, NodeView, TensorInfo};

use super::epilogue::Fusion;
use super::{Lowering, Operand, is_8_bit};
use crate::kernels::elementwise::{Function, QuantizedBinary, each};
use crate::operations::broadcast::{Broadcast, SliceFunction, of_pairs};
use crate::operations::elementwise::Map;
use crate::operations::weights::{narrowing, signed_params};

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, node: NodeView<'_>, fusion: &Fusion) -> Operand {
        if let Some(result) = self.tabulate(node, fusion) {
            return result;
        }
        let kernels = self.kernels;
        if let Some(operation) = quantized_binary(node) {
            let inputs = [0, 1].map(|input| self.stored(node.inputs[input]));
            let function = of_pairs(move |a, b, output| kernels.binary_i8(&operation, a, b, output));
            return self.broadcast("binary i8", node, &inputs, function, size_of::<i8>());
        }
        if matches!(node.layer(), Layer::Cast(_)) || node.input(0).data_type() == DataType::F16 {
            return self.cast(node);
        }
        let inputs: Vec<_> = node.inputs.iter().map(|&input| self.reals(input)).collect();
        let reals = match node.layer() {
            Layer::Activation(_) if fusion.silu => self.map(Function::Silu, inputs[0]),
            Layer::Activation(layer) => self.map(Function::Activation(layer.clone()), inputs[0]),
            Layer::ElementwiseUnary(layer) => self.map(Function::Unary(layer.operation), inputs[0]),
            &Layer::ElementwiseBinary(ElementwiseBinary { operation, clamp, .. }) => match constant_power(node) {
                Some(function) => self.map(function, inputs[0]),
                None => {
                    let function = of_pairs(move |a, b, output| kernels.binary_f32(operation, clamp, a, b, output));
                    self.broadcast("binary f32", node, &inputs, function, size_of::<f32>())
                }
            },
            Layer::Prelu(_) => {
                let function = of_pairs(move |input, alpha, output| kernels.prelu(input, alpha, output));
                self.broadcast("PReLU f32", node, &inputs, function, size_of::<f32>())
            }
            _ => inputs[0],
        };
        self.encode(reals, node.output(0))
    }

    /// Adds a function of a layer's operands, whose results have `element_size` bytes each.
    pub(super) fn broadcast(
        &mut self,
        name: &'static str,
        node: NodeView<'_>,
        inputs: &[Operand],
        function: SliceFunction,
        element_size: usize,
    ) -> Operand {
        let sizes = inputs.iter().map(|&input| self.element_size(input));
        let operands: Vec<_> = node.input_infos().map(TensorInfo::shape).zip(sizes).collect();
        let result = node.output(0).shape();
        let operation = Broadcast::new(self.kernels, name, &operands, result, function);
        self.emit_sized(operation, inputs, element_size, result.elements())
    }

    fn map(&mut self, function: Function, input: Operand) -> Operand {
        let kernels = self.kernels;
        let operation = Map::elements("function f32", 0.8, move |input, output| kernels.map(&function, input, output));
        self.emit::<f32>(operation, &[input], input.len)
    }

    /// Clamps numbers that are stored as `info` says.
    pub(super) fn clamp(&mut self, stored: Operand, info: &TensorInfo, clamp: Clamp) -> Operand {
        fn between<T: Ord + Copy>(min: T, max: T) -> impl Fn(&[T], &mut [T]) {
            move |input, output| each(input, output, |value| value.clamp(min, max))
        }
        match (info.data_type(), clamp.stored(info)) {
            _ if clamp == Clamp::NONE => stored,
            (DataType::F32, _) => {
                self.map(Function::Activation(Activation::bounded_relu(clamp.min, clamp.max)), stored)
            }
            (DataType::I16, (min, max)) => self.convert("clamp i16", stored, between(min as i16, max as i16)),
            _ => self.convert("clamp i8", stored, between(narrowing(info, clamp).min, narrowing(info, clamp).max)),
        }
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
        narrowing: narrowing(node.output(0), layer.clamp),
    })
}
