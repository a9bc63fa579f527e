//! Layers on bools and plain integers, such as an attention mask is made with, and casts.

use half::slice::HalfFloatSliceExt;
use ulna_core::layers::LogicalBinaryOperation;
use ulna_core::{DataType, Grid, Layer, NodeView, TensorInfo, f16};

use super::{Lowering, Operand};
use crate::kernels::elementwise::each;
use crate::operations::broadcast::of_pairs;
use crate::operations::weights::signed;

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

    /// All but those between two types of integer go through float.
    pub(super) fn cast(&mut self, node: NodeView<'_>) -> Operand {
        const NAME: &str = "cast";
        let stored = self.stored(node.inputs[0]);
        let (from, to) = (node.input(0).data_type(), node.output(0).data_type());
        let floats = match (from, to) {
            _ if from == to => return stored,
            (DataType::I32, DataType::I64) => return self.widen_to_i64(stored),
            (DataType::I64, DataType::I32) => return self.convert_each(NAME, stored, |value: i64| value as i32),
            (DataType::Bool, _) => self.convert_each(NAME, stored, |flag: u8| f32::from(flag.min(1))),
            (DataType::I32, _) => self.convert_each(NAME, stored, |value: i32| value as f32),
            (DataType::I64, _) => self.convert_each(NAME, stored, |value: i64| value as f32),
            (DataType::F16, _) => self.convert(NAME, stored, <[f16]>::convert_to_f32_slice),
            _ => self.dequantize(stored, signed(Grid::UNIT, from)),
        };
        match to {
            DataType::Bool => self.convert_each(NAME, floats, |real: f32| u8::from(real != 0.0)),
            DataType::U8 => self.convert_each(NAME, floats, |real: f32| real as u8 ^ 0x80),
            DataType::I32 => self.convert_each(NAME, floats, |real: f32| real as i32),
            DataType::I64 => self.convert_each(NAME, floats, |real: f32| real as i64),
            _ => floats,
        }
    }

    pub(super) fn widen_to_i64(&mut self, input: Operand) -> Operand {
        self.convert_each("widen to int64", input, |value: i32| i64::from(value))
    }

    fn convert_each<I: bytemuck::Pod, O: bytemuck::Pod>(
        &mut self,
        name: &'static str,
        input: Operand,
        function: impl Fn(I) -> O + Send + Sync + 'static,
    ) -> Operand {
        self.convert(name, input, move |input, output| each(input, output, &function))
    }
}
