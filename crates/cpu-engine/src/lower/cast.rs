//! Casts of stored numbers. They go through `i32` if the result is an integer, and else through `f32`.

use half::slice::HalfFloatSliceExt;
use ulna_core::layers::Clamp;
use ulna_core::{DataType, QuantParams, ValueId, f16};

use super::builder::Builder;
use crate::ElementType;
use crate::gemm::Activation;
use crate::lowered::Operand;
use crate::operations::elementwise::Cast;
use crate::quantization::signed;

const NAME: &str = "cast";

impl Builder<'_> {
    /// A value's stored numbers in another type.
    pub fn cast_value(&mut self, value: ValueId, to: DataType) -> Operand {
        let stored = self.stored(value);
        self.cast(stored, self.graph.info(value).data_type(), to)
    }

    /// Floats saturate, and integers wrap round.
    pub fn cast(&mut self, input: Operand, from: DataType, to: DataType) -> Operand {
        match (from, to) {
            _ if from == to => input,
            (DataType::F64, _) => self.cast_from_f64(input, to),
            (_, DataType::F64) => self.cast_to_f64(input),
            (_, DataType::F32 | DataType::F16 | DataType::Bool) => {
                let floats = self.cast_to_f32(input, from);
                match to {
                    DataType::Bool => self.vector_cast(floats, ElementType::U8),
                    DataType::F16 => self.convert(NAME, floats, |from, to: &mut [f16]| to.convert_from_f32_slice(from)),
                    _ => floats,
                }
            }
            (DataType::F32 | DataType::F16, DataType::I64) => {
                let floats = self.cast_to_f32(input, from);
                self.vector_cast(floats, ElementType::I64)
            }
            _ => {
                let integers = self.cast_to_i32(input, from, to);
                match to {
                    DataType::I8 => self.convert_each(NAME, integers, |value: i32| value as i8),
                    DataType::U8 => self.convert_each(NAME, integers, |value: i32| (value ^ 0x80) as i8),
                    DataType::I16 => self.convert_each(NAME, integers, |value: i32| value as i16),
                    _ => self.vector_cast(integers, ElementType::internal(to)),
                }
            }
        }
    }

    fn vector_cast(&mut self, input: Operand, to: ElementType) -> Operand {
        if input.element_type() == to {
            return input;
        }
        self.emit_as(to, Cast { kernels: self.kernels, to }, &[input], input.len())
    }

    fn cast_to_f32(&mut self, input: Operand, from: DataType) -> Operand {
        match from {
            DataType::Bool | DataType::I32 | DataType::I64 => self.vector_cast(input, ElementType::F32),
            _ => self.dequantize(input, signed(QuantParams::UNIT, from)),
        }
    }

    /// Floats saturate at the limits of the type that they will have at last.
    fn cast_to_i32(&mut self, input: Operand, from: DataType, last: DataType) -> Operand {
        if matches!(from, DataType::Bool | DataType::I32 | DataType::I64) {
            return self.vector_cast(input, ElementType::I32);
        }
        let mut floats = self.cast_to_f32(input, from);
        if from.is_float() && last.size() < 4 {
            let (min, max) = last.limits();
            let limits = Activation::Clamp(Clamp { min: min as f32, max: max as f32 });
            floats = self.activate(self.kernels.floats(), limits, floats);
        }
        self.vector_cast(floats, ElementType::I32)
    }

    fn cast_from_f64(&mut self, input: Operand, to: DataType) -> Operand {
        const NAME: &str = "cast from f64";
        let number = bytemuck::cast::<i64, f64>;
        match to {
            DataType::F32 => self.convert_each(NAME, input, move |bits| number(bits) as f32),
            DataType::I32 => self.convert_each(NAME, input, move |bits| number(bits) as i32),
            _ => self.convert_each(NAME, input, move |bits| number(bits) as i64),
        }
    }

    fn cast_to_f64(&mut self, input: Operand) -> Operand {
        const NAME: &str = "cast to f64";
        let bits = bytemuck::cast::<f64, i64>;
        match input.element_type() {
            ElementType::F32 => self.convert_each(NAME, input, move |value: f32| bits(value.into())),
            ElementType::I32 => self.convert_each(NAME, input, move |value: i32| bits(value.into())),
            _ => self.convert_each(NAME, input, move |value: i64| bits(value as f64)),
        }
    }
}
