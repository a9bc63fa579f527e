//! A tensor's elements as `f32`, `f64` or `i64`, whatever their stored type.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::{DataType, Encoding, Error, QuantParams, Tensor, TensorInfo};

impl Tensor {
    /// The values as `f32`: dequantized, widened or converted.
    /// Of complex numbers it gives both parts, one after the other, and of [objects](crate::Object) NaN.
    pub fn to_f32(&self) -> Vec<f32> {
        match self.data_type() {
            DataType::F32 | DataType::Complex64 => cast_slice(self.bytes()).to_vec(),
            DataType::F16 => cast_slice::<u8, f16>(self.bytes()).to_f32_vec(),
            DataType::BF16 => cast_slice::<u8, bf16>(self.bytes()).to_f32_vec(),
            DataType::F64 => cast_slice::<u8, f64>(self.bytes()).iter().map(|&value| value as f32).collect(),
            DataType::U64 => cast_slice::<u8, u64>(self.bytes()).iter().map(|&value| value as f32).collect(),
            DataType::String | DataType::Tensor | DataType::Map => vec![f32::NAN; self.elements()],
            DataType::I8 => self.dequantize_short::<i8>(),
            DataType::U8 => self.dequantize_short::<u8>(),
            DataType::I16 => self.dequantize_short::<i16>(),
            _ => {
                let stored = self.to_i64();
                let runs = stored.chunks(run_length(self.info())).zip(run_params(self.info()));
                runs.flat_map(|(run, params)| run.iter().map(move |&value| params.dequantize(value))).collect()
            }
        }
    }

    /// Like [`Self::to_f32`], but `f64` values and plain integers are not rounded to `f32`.
    pub fn to_f64(&self) -> Vec<f64> {
        match self.data_type() {
            DataType::F64 => cast_slice(self.bytes()).to_vec(),
            DataType::F32 => cast_slice::<u8, f32>(self.bytes()).iter().map(|&value| value.into()).collect(),
            DataType::U64 => cast_slice::<u8, u64>(self.bytes()).iter().map(|&value| value as f64).collect(),
            DataType::I32 | DataType::U32 | DataType::I64 if self.info().quantization().is_none() => {
                self.to_i64().into_iter().map(|value| value as f64).collect()
            }
            _ => self.to_f32().into_iter().map(f64::from).collect(),
        }
    }

    /// The stored numbers as integers, with no regard to quantization. Floats are truncated, and `u64`s wrap round.
    pub fn to_i64(&self) -> Vec<i64> {
        fn widen<T: Pod + Into<i64>>(bytes: &[u8]) -> Vec<i64> {
            cast_slice::<u8, T>(bytes).iter().map(|&value| value.into()).collect()
        }
        match self.data_type() {
            DataType::Bool => self.bytes().iter().map(|&byte| i64::from(byte != 0)).collect(),
            DataType::U8 => widen::<u8>(self.bytes()),
            DataType::I8 => widen::<i8>(self.bytes()),
            DataType::I16 => widen::<i16>(self.bytes()),
            DataType::I32 => widen::<i32>(self.bytes()),
            DataType::U16 => widen::<u16>(self.bytes()),
            DataType::U32 => widen::<u32>(self.bytes()),
            DataType::I64 | DataType::U64 => widen::<i64>(self.bytes()),
            _ => self.to_f64().into_iter().map(|float| float as i64).collect(),
        }
    }

    /// Overwrites all values with `f32` ones, which are converted or quantized to the stored type.
    pub fn set_f32(&mut self, floats: &[f32]) -> Result<(), Error> {
        self.check_count(floats.len())?;
        match self.data_type() {
            DataType::F32 | DataType::Complex64 => self.set_values(floats)?,
            DataType::F16 => self.values_mut::<f16>()?.convert_from_f32_slice(floats),
            DataType::F64 => self.set_values(&Vec::from_iter(floats.iter().map(|&value| f64::from(value))))?,
            DataType::BF16 => self.values_mut::<bf16>()?.convert_from_f32_slice(floats),
            DataType::U64 => self.set_values(&Vec::from_iter(floats.iter().map(|&value| value.round() as u64)))?,
            DataType::String | DataType::Tensor | DataType::Map => self.check_type::<f32>()?,
            DataType::I8 | DataType::U8 => self.quantize_short(floats, |stored| stored as u8),
            DataType::I16 => self.quantize_short(floats, |stored| stored as u16),
            data_type => {
                let runs = floats.chunks(run_length(self.info())).zip(run_params(self.info()));
                let stored =
                    runs.flat_map(|(run, params)| run.iter().map(move |&float| params.quantize(float, data_type)));
                self.set_i64(&stored.collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }

    /// Like [`Self::set_f32`], with values that are rounded to `f32` first unless the stored type is `f64`.
    pub fn set_f64(&mut self, floats: &[f64]) -> Result<(), Error> {
        if self.data_type() == DataType::F64 {
            return self.set_values(floats);
        }
        self.set_f32(&Vec::from_iter(floats.iter().map(|&value| value as f32)))
    }

    /// Overwrites all stored numbers, with no regard to quantization. Integers that do not fit wrap round.
    pub fn set_i64(&mut self, integers: &[i64]) -> Result<(), Error> {
        fn narrow<T: Pod>(bytes: &mut [u8], integers: &[i64], convert: impl Fn(i64) -> T) {
            cast_slice_mut(bytes).iter_mut().zip(integers).for_each(|(slot, &value)| *slot = convert(value));
        }
        self.check_count(integers.len())?;
        match self.data_type() {
            DataType::Bool => narrow(self.bytes_mut(), integers, |value| u8::from(value != 0)),
            DataType::I8 | DataType::U8 => narrow(self.bytes_mut(), integers, |value| value as u8),
            DataType::I16 | DataType::U16 => narrow(self.bytes_mut(), integers, |value| value as i16),
            DataType::I32 | DataType::U32 => narrow(self.bytes_mut(), integers, |value| value as i32),
            DataType::I64 | DataType::U64 => narrow(self.bytes_mut(), integers, |value| value),
            DataType::F64 => narrow(self.bytes_mut(), integers, |value| value as f64),
            _ => self.set_f32(&integers.iter().map(|&value| value as f32).collect::<Vec<_>>())?,
        }
        Ok(())
    }

    /// A copy in another encoding: dequantized, and then converted or quantized again.
    pub fn encode(&self, encoding: impl Into<Encoding>) -> Result<Self, Error> {
        let info = TensorInfo::new(self.shape(), encoding)?;
        if info.data_type() == DataType::F64 {
            return Self::new(info, &self.to_f64());
        }
        Self::from_f32(info, &self.to_f32())
    }

    /// [`QuantParams::dequantize`] for each element of at most 16 bits, which an `f32` holds exactly.
    fn dequantize_short<T: Pod + Into<i32>>(&self) -> Vec<f32> {
        let mut floats = Vec::with_capacity(self.info().elements());
        for (run, params) in
            cast_slice::<u8, T>(self.bytes()).chunks(run_length(self.info())).zip(run_params(self.info()))
        {
            floats.extend(run.iter().map(|&stored| (stored.into() - params.zero_point) as f32 * params.scale));
        }
        floats
    }

    /// [`QuantParams::quantize`] for each element of at most 16 bits, in a form that compiles to vector
    /// instructions: programs do this before every run.
    fn quantize_short<T: Pod>(&mut self, floats: &[f32], narrow: impl Fn(i32) -> T) {
        let info = self.info().clone();
        let (least, greatest) = info.data_type().limits();
        let length = run_length(&info);
        let runs = cast_slice_mut::<u8, T>(self.bytes_mut()).chunks_mut(length).zip(floats.chunks(length));
        for ((slots, floats), QuantParams { scale, zero_point }) in runs.zip(run_params(&info)) {
            let [min, max] = [least, greatest].map(|limit| (limit - i64::from(zero_point)) as f32);
            for (slot, float) in slots.iter_mut().zip(floats) {
                *slot = narrow(round_short((float / scale).clamp(min, max)) + zero_point);
            }
        }
    }
}

/// `value.round() as i32` for a magnitude below 2²², without the call that this is on baseline x86-64.
fn round_short(value: f32) -> i32 {
    // Adding this leaves the nearest whole number in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0;
    // Setting the last bit moves a half away from zero, and no other number across one.
    let untied = if value.is_nan() { 0.0 } else { f32::from_bits(value.to_bits() | 1) };
    (untied + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32
}

/// How many consecutive elements share their quantization parameters.
fn run_length(info: &TensorInfo) -> usize {
    info.channel_axis().map_or(info.elements(), |axis| info.shape().around(axis)[2]).max(1)
}

/// The quantization parameters of each run of elements.
fn run_params(info: &TensorInfo) -> impl Iterator<Item = QuantParams> {
    info.quantization().map_or(&[QuantParams::UNIT][..], |quantization| quantization.params()).iter().copied().cycle()
}
