//! Pack and Unpack: small codes in a stream of bits, with the lowest bit first.

use ulna_core::layers::BinaryOperation;
use ulna_core::{DataType, Dim, Tensor};
use ulna_import::Result;

use crate::operator::Op;
use crate::value::Value;

/// How a group of codes becomes one number: as its digits, with the lowest first.
struct Grouping {
    radix: i64,
    codes: usize,
    /// What that number takes in the stream.
    bits: usize,
}

impl Grouping {
    fn read(op: &Op<'_>) -> Result<Self> {
        if let Some(bits) = op.optional_integer("bits")? {
            require!((1..=8).contains(&bits), "attribute \"bits\" cannot be {bits}");
            return Ok(Self { radix: 1 << bits, codes: 1, bits: bits as usize });
        }
        let (radix, codes) = (op.required("radix")?, op.count("group_size", None)?);
        require!((2..=256).contains(&radix), "attribute \"radix\" cannot be {radix}");
        let range = radix.checked_pow(codes as u32).ok_or("a group of its codes does not fit an int64")?;
        Ok(Self { radix, codes, bits: (range - 1).ilog2() as usize + 1 })
    }

    fn groups(&self, count: &Dim) -> Dim {
        (count.clone() + (self.codes - 1)) / self.codes
    }
}

/// The value of each of some digits.
fn powers(x: Value<'_>, radix: i64, count: usize) -> Result<Value<'_>> {
    let powers = Vec::from_iter((0..count as u32).map(|digit| radix.pow(digit)));
    x.builder.constant(Tensor::from_values([count], &powers)?)
}

/// Replaces each `I64` along the last axis with so many digits.
fn to_digits(numbers: Value<'_>, radix: i64, count: usize) -> Result<Value<'_>> {
    let rank = numbers.rank();
    let shifted = numbers.unsqueeze(rank)?.binary(BinaryOperation::FloorDiv, powers(numbers, radix, count)?)?;
    shifted.modulo(radix)?.merge_axes(rank - 1..rank + 1)
}

/// The reverse, where the last number may lack its high digits.
fn from_digits(digits: Value<'_>, radix: i64, count: usize) -> Result<Value<'_>> {
    let (last, numbers) = (digits.axis(-1)?, (digits.size(-1)? + (count - 1)) / count);
    let grouped = digits.fit(last, numbers.clone() * count, 0.0)?.split_axis(last, dims![numbers, count])?;
    grouped.mul(powers(digits, radix, count)?)?.sum(last + 1)
}

fn word_bits(words: DataType) -> Result<usize> {
    require!(words.is_integer() && matches!(words.size(), 1 | 4), "codes cannot be packed in {words}");
    Ok(8 * words.size())
}

pub fn pack<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (x, grouping) = (op.input(0)?, Grouping::read(op)?);
    let (axis, last) = (op.axis(x, -1)?, x.axis(-1)?);
    let words = op.data_type("output_type")?.unwrap_or(DataType::U8);
    let groups = from_digits(x.move_axis(axis, last)?.cast(DataType::I64)?, grouping.radix, grouping.codes)?;
    let stream = to_digits(groups, 2, grouping.bits)?;
    from_digits(stream, 2, word_bits(words)?)?.cast(words)?.move_axis(last, axis)
}

pub fn unpack<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (x, count, grouping) = (op.input(0)?, op.input(1)?.number()?, Grouping::read(op)?);
    let (axis, last) = (op.axis(x, -1)?, x.axis(-1)?);
    let stream = to_digits(x.move_axis(axis, last)?.cast(DataType::I64)?, 2, word_bits(x.data_type())?)?;
    let groups = from_digits(stream.slice(last, 0, grouping.groups(&count) * grouping.bits)?, 2, grouping.bits)?;
    let codes = to_digits(groups, grouping.radix, grouping.codes)?.slice(last, 0, count)?;
    codes.cast(DataType::U8)?.move_axis(last, axis)
}
