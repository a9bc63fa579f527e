//! Conversions between stored types.
//!
//! A quantized layer that has no 8-bit kernel is lowered *through float*: dequantize, compute, quantize. The scheduler
//! chains those three, so the floats never leave the cache.

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use ulna_core::layers::Clamp;
use ulna_core::{DataType, NodeView, QuantParams, TensorInfo, ValueId, f16};

use super::builder::Builder;
use crate::Requantization;
use crate::element::{ElementType, Scalar};
use crate::gemm::Activation;
use crate::kernels::NO_HALVES;
use crate::kernels::elementwise::{Scaling, each};
use crate::lowered::Operand;
use crate::operations::elementwise::Map;
use crate::quantization::{is_8_bit, requantization, signed, signed_params};

impl Builder<'_> {
    /// A value, dequantized.
    pub fn floats(&mut self, value: ValueId) -> Operand {
        let stored = self.stored(value);
        self.dequantize(stored, signed_params(self.graph.info(value)))
    }

    /// `f32` stays as it is.
    pub fn dequantize(&mut self, input: Operand, params: QuantParams) -> Operand {
        let kernels = self.kernels;
        match input.element_type() {
            ElementType::F32 => input,
            ElementType::F16 => self.convert("f16 to f32", input, <[f16]>::convert_to_f32_slice),
            ElementType::I8 => {
                self.convert("dequantize i8", input, move |from, to| kernels.dequantize_i8(params, from, to))
            }
            ElementType::I16 => {
                self.convert("dequantize i16", input, move |from, to| kernels.dequantize_i16(params, from, to))
            }
            other => unreachable!("no method dequantizes {other:?}"),
        }
    }

    /// Rounds floats to a tensor's encoding.
    pub fn quantize(&mut self, floats: Operand, info: &TensorInfo) -> Operand {
        self.quantize_by(Scaling::Multiply, floats, info)
    }

    pub fn quantize_by(&mut self, scaling: Scaling, floats: Operand, info: &TensorInfo) -> Operand {
        let (kernels, params) = (self.kernels, signed_params(info));
        match ElementType::internal(info.data_type()) {
            ElementType::F32 => floats,
            ElementType::I16 => {
                self.convert("quantize i16", floats, move |from, to| kernels.quantize_i16(params, scaling, from, to))
            }
            ElementType::I8 => {
                let requantization = requantization(info, Clamp::NONE);
                self.convert("quantize i8", floats, move |from, to| {
                    kernels.quantize_i8(params.scale, scaling, requantization, from, to)
                })
            }
            other => unreachable!("no method quantizes to {other:?}"),
        }
    }

    /// Gives stored numbers of one encoding another of the same type.
    pub fn requantize(&mut self, value: ValueId, to: &TensorInfo) -> Operand {
        let (from, stored) = (self.graph.info(value), self.stored(value));
        if from.encoding() == to.encoding() || !from.is_quantized() || !to.is_quantized() {
            stored
        } else if is_8_bit(to) {
            let (from, to) = (signed_params(from), signed_params(to));
            let entry = |byte: usize| to.quantize(from.dequantize((byte as i8).into()), DataType::I8) as u8;
            self.look_up(stored, std::array::from_fn(entry))
        } else {
            let floats = self.floats(value);
            self.quantize(floats, to)
        }
    }

    /// Replaces each int8 by the entry of its bits.
    pub fn look_up(&mut self, source: Operand, table: [u8; 256]) -> Operand {
        if table.iter().copied().eq(0..=255) {
            return source;
        }
        let kernels = self.kernels;
        let function = move |from: &[i8], to: &mut [i8]| kernels.table(&table, cast_slice(from), cast_slice_mut(to));
        self.emit::<i8>(Map::elements("table i8", 0.4, function).into_conversion(), &[source], source.len())
    }

    /// Clamps numbers that are stored as `info` says.
    pub fn clamp(&mut self, stored: Operand, info: &TensorInfo, clamp: Clamp) -> Operand {
        fn between<T: Ord + Copy>(min: T, max: T) -> impl Fn(&[T], &mut [T]) {
            move |input, output| each(input, output, |value| value.clamp(min, max))
        }
        let kernels = self.kernels;
        match (stored.element_type(), clamp.stored(info)) {
            _ if clamp == Clamp::NONE => stored,
            (ElementType::F32, _) => self.activate(kernels.floats(), Activation::Clamp(clamp), stored),
            (ElementType::F16, _) => self.activate(self.halves.expect(NO_HALVES), Activation::Clamp(clamp), stored),
            (ElementType::I16, (min, max)) => self.convert("clamp i16", stored, between(min as i16, max as i16)),
            _ => {
                let Requantization { min, max, .. } = requantization(info, clamp);
                self.convert("clamp i8", stored, between(min, max))
            }
        }
    }

    /// Casts go through `f32`, unless that would round or saturate.
    pub fn cast(&mut self, node: NodeView<'_>) -> Operand {
        const NAME: &str = "cast";
        let stored = self.stored(node.inputs[0]);
        let (from, to) = (node.input(0).data_type(), node.output(0).data_type());
        let floats = match (from, to) {
            _ if from == to => return stored,
            (DataType::I32, DataType::I64) => return self.widen_to_i64(stored),
            (DataType::I64, DataType::I32) => return self.convert_each(NAME, stored, |value: i64| value as i32),
            (DataType::I32, DataType::I16) => return self.convert_each(NAME, stored, |value: i32| value as i16),
            (DataType::I32, DataType::I8) => return self.convert_each(NAME, stored, |value: i32| value as i8),
            (DataType::I32, DataType::U8) => return self.convert_each(NAME, stored, |value: i32| (value ^ 0x80) as i8),
            (DataType::F64, _) => return self.cast_from_f64(stored, to),
            (_, DataType::F64) => return self.cast_to_f64(stored),
            (DataType::Bool, _) => self.convert_each(NAME, stored, |flag: u8| f32::from(flag.min(1))),
            (DataType::I32, _) => self.convert_each(NAME, stored, |value: i32| value as f32),
            (DataType::I64, _) => self.convert_each(NAME, stored, |value: i64| value as f32),
            _ => self.dequantize(stored, signed(QuantParams::UNIT, from)),
        };
        match to {
            DataType::Bool => self.convert_each(NAME, floats, |value: f32| u8::from(value != 0.0)),
            DataType::F16 => self.convert(NAME, floats, |from, to: &mut [f16]| to.convert_from_f32_slice(from)),
            DataType::U8 => self.convert_each(NAME, floats, |value: f32| (value as u8 ^ 0x80) as i8),
            DataType::I32 => self.convert_each(NAME, floats, |value: f32| value as i32),
            DataType::I64 => self.convert_each(NAME, floats, |value: f32| value as i64),
            _ => floats,
        }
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

    pub fn widen_to_i64(&mut self, input: Operand) -> Operand {
        self.convert_each("widen to int64", input, |value: i32| i64::from(value))
    }

    pub fn convert_each<I: Scalar, O: Scalar>(
        &mut self,
        name: &'static str,
        input: Operand,
        function: impl Fn(I) -> O + Send + Sync + 'static,
    ) -> Operand {
        self.convert(name, input, move |input, output| each(input, output, &function))
    }
}
