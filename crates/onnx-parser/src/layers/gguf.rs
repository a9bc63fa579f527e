//! DequantizePacked: GGUF's blocks of quantized weights.

use ulna_core::layers::Bitcast;
use ulna_core::{DataType, Dim, Tensor};
use ulna_import::Result;

use super::blocks::unpack;
use crate::operator::{Op, missing};
use crate::tensors;
use crate::value::{Value, concat};

/// What the codes of IQ4_NL stand for.
const NONLINEAR_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the floats with a sign, two bits of exponent and one of mantissa.
const DOUBLED_FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// Gives a row of floats for each block.
type Decoder = for<'b> fn(Blocks<'b>) -> Result<Value<'b>>;

/// The bytes of one block, and how to decode it.
fn format(name: &str) -> Result<(usize, Decoder)> {
    Ok(match name {
        "gguf:q4_0" => (18, |blocks| blocks.nibbles(2)?.sub(8)?.mul(blocks.half(0)?)),
        "gguf:q4_1" => (20, |blocks| blocks.nibbles(4)?.mul(blocks.half(0)?)?.add(blocks.half(2)?)),
        "gguf:q5_0" => (22, |blocks| blocks.five_bits(2)?.sub(16)?.mul(blocks.half(0)?)),
        "gguf:q5_1" => (24, |blocks| blocks.five_bits(4)?.mul(blocks.half(0)?)?.add(blocks.half(2)?)),
        "gguf:q8_0" => (34, |blocks| blocks.signed(2, 32)?.mul(blocks.half(0)?)),
        "gguf:q8_1" => (36, |blocks| blocks.signed(4, 32)?.mul(blocks.half(0)?)),
        "gguf:q2_k" => (84, q2_k),
        "gguf:q3_k" => (110, q3_k),
        "gguf:q4_k" => (144, |blocks| with_six_bit_scales(blocks, blocks.fields(16, 128, 4, 32)?)),
        "gguf:q5_k" => (176, q5_k),
        "gguf:q6_k" => (210, q6_k),
        "gguf:q8_k" => (292, |blocks| blocks.signed(4, 256)?.mul(blocks.float(0, DataType::F32)?)),
        "gguf:iq4_nl" => (18, nonlinear),
        "gguf:mxfp4" => (17, microscaled),
        _ => return Err(unsupported!("the format {name:?} is not supported")),
    })
}

pub fn dequantize<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    require!(x.data_type() == DataType::U8, "{} is no list of bytes", x.info());
    let (bytes, decode) = format(&op.text("format")?.ok_or_else(|| missing("format"))?)?;
    let numbers = decode(Blocks(x.reshape(dims![x.size(0)? / bytes, bytes])?))?;
    let mut shape = Vec::new();
    for &size in op.integers("shape")?.ok_or_else(|| missing("shape"))? {
        shape.push(Dim::from(tensors::size(size)?));
    }
    let row = shape.last().ok_or("its shape is empty")?.clone();
    require!((row % numbers.size(1)?).fixed() == Some(0), "its rows are not whole blocks");
    numbers.reshape(shape)?.cast(op.data_type("output_dtype")?.unwrap_or(DataType::F32))
}

/// `[blocks, bytes]`. Its methods read what lies at an offset of each block, as `F32`.
#[derive(Clone, Copy)]
struct Blocks<'b>(Value<'b>);

impl<'b> Blocks<'b> {
    fn float(self, offset: usize, stored: DataType) -> Result<Value<'b>> {
        self.0.slice(1, offset, stored.size())?.apply_as(Bitcast::new(), stored)?.to_f32()?.unsqueeze(1)
    }

    fn half(self, offset: usize) -> Result<Value<'b>> {
        self.float(offset, DataType::F16)
    }

    fn signed(self, offset: usize, count: usize) -> Result<Value<'b>> {
        self.0.slice(1, offset, count)?.apply_as(Bitcast::new(), DataType::I8)?.to_f32()
    }

    /// The numbers in some bytes. Each run of bytes holds consecutive numbers in its lowest bits, then in the next bits.
    fn fields(self, offset: usize, bytes: usize, bits: usize, run: usize) -> Result<Value<'b>> {
        let per_byte = 8 / bits;
        let by_byte = unpack(self.0.slice(1, offset, bytes)?, bits, &(bytes * per_byte).into())?;
        by_byte.split_axis(1, dims![bytes / run, run, per_byte])?.transpose([0, 1, 3, 2])?.merge_axes(1..4)
    }

    /// 32 numbers of four bits.
    fn nibbles(self, offset: usize) -> Result<Value<'b>> {
        self.fields(offset, 16, 4, 16)
    }

    /// 32 numbers whose fifth bits come before their nibbles.
    fn five_bits(self, offset: usize) -> Result<Value<'b>> {
        self.fields(offset, 4, 1, 1)?.mul(16)?.add(self.nibbles(offset + 4)?)
    }
}

fn q2_k(blocks: Blocks<'_>) -> Result<Value<'_>> {
    let [scales, offsets] = blocks.nibbles(0)?.chunks(1)?;
    let (scales, offsets) = (scales.mul(blocks.half(80)?)?, offsets.mul(blocks.half(82)?)?);
    blocks.fields(16, 64, 2, 32)?.mul(scales.repeat(1, 16)?)?.sub(offsets.repeat(1, 16)?)
}

fn q3_k(blocks: Blocks<'_>) -> Result<Value<'_>> {
    let codes = blocks.fields(0, 32, 1, 32)?.mul(4)?.add(blocks.fields(32, 64, 2, 32)?)?.sub(4)?;
    let scales = blocks.fields(104, 4, 2, 4)?.mul(16)?.add(blocks.fields(96, 8, 4, 8)?)?.sub(32)?;
    codes.mul(scales.mul(blocks.half(108)?)?.repeat(1, 16)?)
}

fn q5_k(blocks: Blocks<'_>) -> Result<Value<'_>> {
    with_six_bit_scales(blocks, blocks.fields(16, 32, 1, 32)?.mul(16)?.add(blocks.fields(48, 128, 4, 32)?)?)
}

/// Q4_K and Q5_K have eight scales and eight offsets. The first four of each take the low six bits of a byte. The
/// last four have a nibble of their own, and the spare bits of those bytes.
fn with_six_bit_scales<'b>(blocks: Blocks<'b>, codes: Value<'b>) -> Result<Value<'b>> {
    let bytes = blocks.fields(4, 8, 8, 8)?;
    let [first_scales, first_offsets] = bytes.modulo(64)?.chunks(1)?;
    let [last_scales, last_offsets] = bytes.div(64)?.floor()?.mul(16)?.add(blocks.fields(12, 4, 4, 4)?)?.chunks(1)?;
    let scales = concat(&[first_scales, last_scales], 1)?.mul(blocks.half(0)?)?;
    let offsets = concat(&[first_offsets, last_offsets], 1)?.mul(blocks.half(2)?)?;
    codes.mul(scales.repeat(1, 32)?)?.sub(offsets.repeat(1, 32)?)
}

fn q6_k(blocks: Blocks<'_>) -> Result<Value<'_>> {
    let codes = blocks.fields(128, 64, 2, 32)?.mul(16)?.add(blocks.fields(0, 128, 4, 64)?)?.sub(32)?;
    codes.mul(blocks.signed(192, 16)?.mul(blocks.half(208)?)?.repeat(1, 16)?)
}

fn nonlinear(blocks: Blocks<'_>) -> Result<Value<'_>> {
    look_up(&NONLINEAR_LEVELS.map(f32::from), blocks.nibbles(2)?)?.mul(blocks.half(0)?)
}

/// The first byte is the exponent of the scale.
fn microscaled(blocks: Blocks<'_>) -> Result<Value<'_>> {
    let half_scales = Vec::from_iter((0..256).map(|exponent| 2_f64.powi(exponent - 128) as f32));
    look_up(&DOUBLED_FP4.map(f32::from), blocks.nibbles(1)?)?.mul(look_up(&half_scales, blocks.0.slice(1, 0, 1)?)?)
}

fn look_up<'b>(table: &[f32], codes: Value<'b>) -> Result<Value<'b>> {
    codes.builder.constant(Tensor::from_values([table.len()], table)?)?.gather(0, codes.cast(DataType::I32)?)
}
