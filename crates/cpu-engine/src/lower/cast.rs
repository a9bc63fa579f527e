//! Casts between stored types.

use half::slice::HalfFloatSliceExt;
use ulna_core::{DataType, NodeView, QuantParams, f16};

use super::{Lowering, Operand};
use crate::kernels::elementwise::each;
use crate::operations::weights::signed;

impl Lowering<'_> {
    /// All but those between int32 and int64 go through float.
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
            _ => self.dequantize(stored, signed(QuantParams::UNIT, from)),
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

    pub(super) fn convert_each<I: bytemuck::Pod, O: bytemuck::Pod>(
        &mut self,
        name: &'static str,
        input: Operand,
        function: impl Fn(I) -> O + Send + Sync + 'static,
    ) -> Operand {
        self.convert(name, input, move |input, output| each(input, output, &function))
    }
}
