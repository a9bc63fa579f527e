//! Conversions between stored types.
//!
//! A quantized layer that has no 8-bit kernel is lowered *through float*: dequantize, compute, quantize. The scheduler
//! chains those three, so the floats never leave the cache.

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use ulna_core::layers::Clamp;
use ulna_core::{DataType, QuantParams, TensorInfo, ValueId, f16};

use super::builder::Builder;
use crate::Requantization;
use crate::element::{ElementType, Scalar};
use crate::gemm::Activation;
use crate::kernels::NO_HALVES;
use crate::kernels::elementwise::{Scaling, each};
use crate::lowered::Operand;
use crate::operations::elementwise::Map;
use crate::quantization::{is_8_bit, requantization, signed_params};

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

    pub fn convert_each<I: Scalar, O: Scalar>(
        &mut self,
        name: &'static str,
        input: Operand,
        function: impl Fn(I) -> O + Send + Sync + 'static,
    ) -> Operand {
        self.convert(name, input, move |input, output| each(input, output, &function))
    }
}
