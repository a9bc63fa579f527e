use super::operands::{float_or_quantized, info};
use super::{Clamp, Infer, Inferred, Operands};
use crate::DataType;
use crate::dynamic::agree;

descriptor! {
    /// Converts stored numbers to the type given to [`Graph::add_as`](crate::Graph::add_as), with no regard to
    /// quantization. Floats are truncated and saturate, and integers wrap round.
    ///
    /// Numbers are written as strings and read from them. A tensor or a map becomes the bool that tells whether it is present.
    Cast {;}
}

impl Infer for Cast {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let target = operands.encodings.first().ok_or("the result's type must be given")?;
        let is_defined = match (input.data_type(), target.data_type) {
            (from, to) if from == to => true,
            (DataType::Tensor | DataType::Map, to) => to == DataType::Bool,
            (_, DataType::Tensor | DataType::Map) => false,
            (DataType::String, DataType::Complex64) | (DataType::Complex64, DataType::String) => false,
            _ => true,
        };
        require!(is_defined, "{input} cannot be cast to {}", target.data_type);
        Ok(vec![info(input.dims(), target.clone())?])
    }
}

descriptor! {
    /// Reads the same bytes as the type given to [`Graph::add_as`](crate::Graph::add_as). Going to a narrower type adds
    /// a last axis for the parts of each element, and going to a wider one takes that axis away.
    Bitcast {;}
}

impl Infer for Bitcast {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let target = operands.encodings.first().ok_or("the result's type must be given")?;
        let (from, to) = (input.data_type(), target.data_type);
        require!(to != DataType::Bool || from == to, "the bytes of {input} need not be bools");
        let mut dims = input.dims().to_vec();
        if from.size() > to.size() {
            dims.push((from.size() / to.size()).into());
        } else if from.size() < to.size() {
            require!(
                dims.pop().is_some_and(|last| agree(last, to.size() / from.size())),
                "the last axis of {input} is not one {to}"
            );
        }
        Ok(vec![info(dims, target.clone())?])
    }
}

descriptor! {
    /// Rounds floats, or quantized numbers, to the encoding given to [`Graph::add_as`](crate::Graph::add_as).
    Quantize {;
        /// Whether a float halfway between two integers goes to the even one, as in ONNX. If not, it goes away from zero.
        1 => ties_to_even: bool = false,
        /// Whether the optimizer may compute the layer before it in
        /// integers, if that layer's operands are dequantized. That can change a result by one LSB.
        2 => fusible: bool = false,
    }
}

impl Infer for Quantize {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let target = operands.encodings.first().filter(|encoding| encoding.quantization.is_some());
        let result = info(input.dims(), target.ok_or("the result's quantization must be given")?.clone())?;
        let params = result.quantization().map_or(&[][..], |quantization| quantization.params());
        require!(params.iter().all(|params| params.scale > 0.0), "{result} has a quantization scale of zero");
        if input.data_type() != DataType::I32 || input.quantization().is_none() {
            float_or_quantized(input)?;
        }
        Ok(vec![result])
    }
}

descriptor! {
    /// Gives the `f32` numbers that a quantized or `f16` tensor stands for.
    Dequantize {;}
}

impl Infer for Dequantize {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        require!(input.quantization().is_some() || input.data_type().is_float(), "{input} is not quantized");
        Ok(vec![info(input.dims(), DataType::F32)?])
    }
}

descriptor! {
    /// Rounds floats to the evenly spaced values that a quantization of a range would have, and keeps them floats.
    /// The range is shifted so that zero is one of those values.
    FakeQuantization {;
        /// The least value.
        1 => min: f32 = -6.0,
        /// The greatest value.
        2 => max: f32 = 6.0,
        /// The bits of the imagined integers.
        3 => bits: u32 = 8,
    }
}

impl Infer for FakeQuantization {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        Clamp { min: self.min, max: self.max }.check()?;
        require!(input.data_type().is_float(), "input must be float, but is {input}");
        require!((2..=16).contains(&self.bits) && self.min < self.max, "it needs 2 to 16 bits and a range");
        operands.float_or_quantized(input.dims(), input)
    }
}
