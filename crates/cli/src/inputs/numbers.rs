//! Stores numbers in an input of another type, unless that would lose more than their last digits.

use std::fmt::Display;

use anyhow::{Context, Result, bail};
use ulna::{DataType, Tensor, TensorInfo};

/// Numbers as a file has them, in a type that holds any file's.
pub enum Numbers {
    Integers(Vec<i128>),
    /// Of complex numbers, both parts in turn.
    Floats(Vec<f64>),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Meaning {
    /// Dequantized values, which are then quantized
    Real,
    /// The integers that the model stores
    Stored,
}

#[derive(clap::Args)]
pub struct Conversion {
    /// What the numbers for a quantized input are [default: real for floats, stored for integers]
    #[arg(long, value_enum)]
    numbers: Option<Meaning>,
    /// Clips dequantized values to a quantized input's range, instead of refusing those outside it
    #[arg(long)]
    saturate: bool,
}

impl Conversion {
    pub fn is_chosen(&self) -> bool {
        self.numbers.is_some()
    }

    pub fn store(&self, numbers: Numbers, info: TensorInfo, name: &str) -> Result<Tensor> {
        let default = if matches!(numbers, Numbers::Floats(_)) { Meaning::Real } else { Meaning::Stored };
        let mut tensor = Tensor::zeros(info.clone())?;
        match info.data_type() {
            DataType::F64 | DataType::F32 | DataType::F16 | DataType::BF16 | DataType::Complex64 => {
                store_floats(numbers, &mut tensor)
            }
            _ if info.is_quantized() && self.numbers.unwrap_or(default) == Meaning::Real => {
                self.quantize(&numbers.into_floats(), &mut tensor)
            }
            _ => store_integers(numbers, &mut tensor),
        }
        .with_context(|| format!("input {name:?} is {info}"))?;
        Ok(tensor)
    }

    fn quantize(&self, values: &[f64], tensor: &mut Tensor) -> Result<()> {
        tensor.set_f32(&to_f32(values))?;
        let params = tensor.info().quant_params();
        let (least, greatest) = tensor.data_type().limits();
        let all_params = tensor.info().quantization().map_or(&[][..], |quantization| quantization.params());
        // A range such as -1 to 1 usually ends an LSB short at one end, so one LSB is not yet a loss.
        let slack = 1.5 * f64::from(all_params.iter().map(|params| params.scale).fold(0.0, f32::max));
        for (position, (&value, kept)) in values.iter().zip(tensor.to_f32()).enumerate() {
            if value.is_nan() {
                return lost(position, value, "cannot be quantized");
            }
            if !self.saturate && (value - f64::from(kept)).abs() > slack {
                let [least, greatest] = [least, greatest].map(|stored| params.dequantize(stored));
                let advice = "--saturate clips it, and --numbers stored takes the numbers as quantized already";
                return lost(position, value, &format!("is outside its range of {least} to {greatest}; {advice}"));
            }
        }
        Ok(())
    }
}

impl Numbers {
    fn into_floats(self) -> Vec<f64> {
        match self {
            Self::Integers(integers) => integers.into_iter().map(|integer| integer as f64).collect(),
            Self::Floats(floats) => floats,
        }
    }
}

/// Floats are rounded. Integers may count things, and must stay exact.
fn store_floats(numbers: Numbers, tensor: &mut Tensor) -> Result<()> {
    let exact = matches!(numbers, Numbers::Integers(_));
    let floats = numbers.into_floats();
    if tensor.data_type() == DataType::Complex64 {
        let parts = to_f32(&floats);
        let slots = tensor.bytes_mut().as_chunks_mut().0;
        slots.iter_mut().zip(&parts).for_each(|(slot, part)| *slot = part.to_le_bytes());
    } else {
        tensor.set_f64(&floats)?;
    }
    for (position, (&number, kept)) in floats.iter().zip(tensor.to_f64()).enumerate() {
        if number.is_finite() && !kept.is_finite() || exact && kept != number {
            return lost(position, number, &format!("would become {kept}"));
        }
    }
    Ok(())
}

fn store_integers(numbers: Numbers, tensor: &mut Tensor) -> Result<()> {
    let integers = match numbers {
        Numbers::Integers(integers) => integers,
        Numbers::Floats(floats) => match floats.iter().position(|float| float.fract() != 0.0) {
            Some(position) => return lost(position, floats[position], "is not a whole number"),
            None => floats.into_iter().map(|float| float as i128).collect(),
        },
    };
    let (least, greatest): (i128, i128) = match tensor.data_type() {
        DataType::U64 => (0, u64::MAX.into()),
        other => (other.limits().0.into(), other.limits().1.into()),
    };
    if let Some(position) = integers.iter().position(|integer| !(least..=greatest).contains(integer)) {
        let advice = if tensor.info().is_quantized() { "; --numbers real quantizes the numbers" } else { "" };
        return lost(position, integers[position], &format!("is outside its range of {least} to {greatest}{advice}"));
    }
    Ok(tensor.set_i64(&integers.into_iter().map(|integer| integer as i64).collect::<Vec<_>>())?)
}

fn to_f32(floats: &[f64]) -> Vec<f32> {
    floats.iter().map(|&float| float as f32).collect()
}

fn lost(position: usize, number: impl Display, reason: &str) -> Result<()> {
    bail!("element {position}, {number}, {reason}")
}
