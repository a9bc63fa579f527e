//! Layers on bools and plain integers, such as an attention mask is made with.

use ulna_core::NodeView;
use ulna_core::layers::LogicalBinaryOperation;

use super::builder::Builder;
use super::method::Logic;
use crate::lowered::Operand;
use crate::operations::broadcast::SliceFunction;

impl Builder<'_> {
    pub fn logic(&mut self, node: NodeView<'_>, logic: Logic) -> Operand {
        let kernels = self.kernels;
        let inputs: Vec<_> = node.inputs.iter().map(|&input| self.stored(input)).collect();
        let function = match logic {
            Logic::CompareF32(operation) => SliceFunction::binary("comparison f32", move |a, b, output| {
                kernels.compare_f32(operation, a, b, output)
            }),
            Logic::CompareI32(operation) => SliceFunction::binary("comparison i32", move |a, b, output| {
                kernels.compare_i32(operation, a, b, output)
            }),
            Logic::BinaryI32(operation) => {
                SliceFunction::binary("binary i32", move |a, b, output| kernels.binary_i32(operation, a, b, output))
            }
            Logic::Binary(operation) => {
                let count = if operation == LogicalBinaryOperation::LogicalAnd { 2 } else { 1 };
                SliceFunction::binary("logic", move |a, b, output| kernels.at_least(count, a, b, output))
            }
            Logic::Select => SliceFunction::select(kernels, inputs[1].element_type()),
            Logic::Not => return self.convert_each("logic", inputs[0], |flag: u8| u8::from(flag == 0)),
        };
        self.broadcast(node, &inputs, function)
    }
}
