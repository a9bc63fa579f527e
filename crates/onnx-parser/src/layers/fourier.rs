//! The discrete Fourier transform in plain layers. A short one is a product with a matrix, and a long one of fixed length
//! is an FFT whose butterflies are such products.

use std::f64::consts::TAU;

use ulna_core::layers::UnaryOperation;
use ulna_core::{DataType, Dim};
use ulna_import::Result;

use crate::value::Value;

/// Up to this length, one GEMM is about as fast as an FFT with its transposes.
const LONGEST_DIRECT: i64 = 512;

/// Complex numbers, as two tensors of floats.
#[derive(Clone, Copy)]
pub struct Complex<'b> {
    pub real: Value<'b>,
    /// `None` if all are zero.
    pub imaginary: Option<Value<'b>>,
}

impl<'b> Complex<'b> {
    /// Does the same to both parts.
    pub fn map(self, function: impl Fn(Value<'b>) -> Result<Value<'b>>) -> Result<Self> {
        Ok(Self { real: function(self.real)?, imaginary: self.imaginary.map(function).transpose()? })
    }

    /// `exp(2πi × steps / period)`, for whole steps.
    fn roots_of_unity(steps: Value<'b>, period: &Dim, direction: Direction, data_type: DataType) -> Result<Self> {
        // Whole periods are dropped while the numbers are still exact.
        let angles = steps.modulo(period)?.cast(data_type)?.div(period)?.mul(direction.sign() * TAU)?;
        Ok(Self { real: angles.unary(UnaryOperation::Cos)?, imaginary: Some(angles.unary(UnaryOperation::Sin)?) })
    }

    /// A product, given how real tensors are multiplied.
    fn times_with(self, other: Self, multiply: fn(Value<'b>, Value<'b>) -> Result<Value<'b>>) -> Result<Self> {
        let mut product = other.map(|part| multiply(self.real, part))?;
        if let Some(imaginary) = self.imaginary {
            let by_imaginary = other.map(|part| multiply(imaginary, part))?;
            product.imaginary = Some(by_imaginary.real.plus(product.imaginary)?);
            if let Some(negated) = by_imaginary.imaginary {
                product.real = product.real.sub(negated)?;
            }
        }
        Ok(product)
    }

    fn times(self, other: Self) -> Result<Self> {
        self.times_with(other, Value::mul)
    }
}

#[derive(Clone, Copy)]
pub enum Direction {
    Forward,
    /// Without the division by the length.
    Inverse,
}

impl Direction {
    fn sign(self) -> f64 {
        if matches!(self, Self::Forward) { -1.0 } else { 1.0 }
    }

    fn opposite(self) -> Self {
        if matches!(self, Self::Forward) { Self::Inverse } else { Self::Forward }
    }
}

/// The first `count` terms of the transform along the last axis, which is padded with zeros to `length`.
pub fn transform<'b>(x: Complex<'b>, length: &Dim, count: &Dim, direction: Direction) -> Result<Complex<'b>> {
    let Some(length) = length.fixed().filter(|&length| length > LONGEST_DIRECT) else {
        let matrix = twiddles(x.real, [count, &x.real.size(-1)?], length, direction)?;
        return x.times_with(matrix, |rows, matrix| rows.matmul(matrix, true));
    };
    let length = x.real.builder.fixed(length)?;
    let last = x.real.axis(-1)?;
    let rows = x.map(|part| part.merge_axes(0..last))?;
    let terms = match (2..=length.isqrt()).rfind(|&factor| length.is_multiple_of(factor)) {
        Some(factor) => by_factors(rows, [factor, length / factor], count, direction)?,
        None => by_convolution(rows, length, direction)?,
    };
    terms.map(|part| part.slice(1, 0, count)?.split_axis(0, x.real.dims()[..last].to_vec()))
}

/// The matrix of `exp(2πi × row × column / length)`, in the type of `like`.
fn twiddles<'b>(
    like: Value<'b>,
    [rows, columns]: [&Dim; 2],
    length: &Dim,
    direction: Direction,
) -> Result<Complex<'b>> {
    let rows = like.builder.iota(rows, DataType::I64)?.unsqueeze(1)?;
    let steps = rows.mul(like.builder.iota(columns, DataType::I64)?)?;
    Complex::roots_of_unity(steps, length, direction, like.data_type())
}

/// Cooley and Tukey's step: each row is laid out as a matrix, whose columns and then rows are transformed. It gives at
/// least `count` terms.
fn by_factors<'b>(rows: Complex<'b>, factors: [usize; 2], count: &Dim, direction: Direction) -> Result<Complex<'b>> {
    let [height, width] = factors.map(Dim::from);
    let length = Dim::from(factors[0] * factors[1]);
    let matrices = rows.map(|part| part.fit(1, length.clone(), 0.0)?.split_axis(1, dims![&height, &width]))?;
    let columns = transform(matrices.map(|part| part.transpose([0, 2, 1]))?, &height, &height, direction)?;
    let twiddled = columns.times(twiddles(rows.real, [&width, &height], &length, direction)?)?;
    let needed = (count.clone() + &height - 1) / &height;
    let terms = transform(twiddled.map(|part| part.transpose([0, 2, 1]))?, &width, &needed, direction)?;
    terms.map(|part| part.transpose([0, 2, 1])?.merge_axes(1..3))
}

/// Bluestein's method, for a prime length. As `2nk = n² + k² - (k - n)²`, the transform is a convolution with a chirp,
/// which transforms of a power of two compute.
fn by_convolution(rows: Complex<'_>, length: usize, direction: Direction) -> Result<Complex<'_>> {
    let (builder, data_type) = (rows.real.builder, rows.real.data_type());
    let period = Dim::from(length) * 2;
    let padded = Dim::from((2 * length as u64).next_power_of_two() as i64);
    let chirp = Complex::roots_of_unity(builder.iota(length, DataType::I64)?.square()?, &period, direction, data_type)?;
    let positions = builder.iota(&padded, DataType::I64)?.unsqueeze(0)?;
    let distances = positions.min(positions.sub_from(&padded)?)?;
    let filter = Complex::roots_of_unity(distances.square()?, &period, direction.opposite(), data_type)?;
    let response = transform(filter, &padded, &padded, Direction::Forward)?.map(|part| part.div(&padded))?;

    let signal = rows.map(|part| part.fit(1, length.into(), 0.0))?.times(chirp)?;
    let spectrum = transform(signal, &padded, &padded, Direction::Forward)?.times(response)?;
    transform(spectrum, &padded, &length.into(), Direction::Inverse)?.times(chirp)
}
