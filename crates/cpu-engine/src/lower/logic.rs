//! Layers on bools and plain integers, such as an attention mask is made with.

use ulna_core::layers::LogicalBinaryOperation;
use ulna_core::{DataType, Layer, NodeView, TensorInfo};

use super::{Lowering, Operand};
use crate::operations::broadcast::of_pairs;

/// Whether a tensor holds the plain `i32` that the engine computes with.
pub fn is_plain_i32(info: &TensorInfo) -> bool {
    info.data_type() == DataType::I32 && info.quantization().is_none()
}

impl Lowering<'_> {
    pub(super) fn logic(&mut self, node: NodeView<'_>) -> Operand {
        let kernels = self.kernels;
        let inputs: Vec<_> = node.inputs.iter().map(|&input| self.stored(input)).collect();
        let (name, function) = match node.layer().clone() {
            Layer::Comparison(layer) if is_plain_i32(node.input(0)) => {
                ("comparison i32", of_pairs(move |a, b, output| kernels.compare_i32(layer.operation, a, b, output)))
            }
            Layer::Comparison(layer) => {
                ("comparison f32", of_pairs(move |a, b, output| kernels.compare_f32(layer.operation, a, b, output)))
            }
            Layer::ElementwiseBinary(layer) => {
                ("binary i32", of_pairs(move |a, b, output| kernels.binary_i32(layer.operation, a, b, output)))
            }
            Layer::LogicalBinary(layer) => {
                let count = if layer.operation == LogicalBinaryOperation::LogicalAnd { 2 } else { 1 };
                ("logic", of_pairs(move |a, b, output| kernels.at_least(count, a, b, output)))
            }
            Layer::Select(_) => (
                "selection",
                Box::new(move |operands: [&[u8]; 3], output: &mut [u8]| kernels.select(operands, output)) as _,
            ),
            _ => return self.convert_each("logic", inputs[0], |flag: u8| u8::from(flag == 0)),
        };
        self.broadcast(name, node, &inputs, function, node.output(0).data_type().size())
    }
}
