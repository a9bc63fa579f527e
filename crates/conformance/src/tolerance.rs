use ulna_core::semantics::tolerance::{F16_ARITHMETIC, FLOAT, INT8_LSBS, INT16_LSBS};
use ulna_core::{DataType, Tensor};

/// Small results may be what is left of large terms, whose rounding errors stay.
const LEAST_MAGNITUDE: f32 = 0.05;
/// Rounding errors cancel. If this many elements are off by this much on average, a kernel rounds one way.
const BIAS: (usize, f64) = (500, 0.3);

/// How far a result may lie from the reference. Plain integers and bools must be equal.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tolerance {
    /// For floats, as a share of the largest value.
    pub float: f32,
    /// For 8-bit numbers, in LSBs.
    pub steps: i64,
    /// For 16-bit numbers, in LSBs.
    pub wide_steps: i64,
}

impl Tolerance {
    /// What one layer is allowed.
    pub const LAYER: Self = Self { float: FLOAT as f32, steps: INT8_LSBS as i64, wide_steps: INT16_LSBS as i64 };
    /// Integers equal to the bit; floats rounded in another order.
    pub const EXACT: Self = Self { steps: 0, wide_steps: 0, ..Self::LAYER };

    /// Whether each result is near enough to the expected one; if not, where it is not.
    pub fn check<'a>(self, found: impl IntoIterator<Item = &'a Tensor>, expected: &[Tensor]) -> Result<(), String> {
        let found: Vec<_> = found.into_iter().collect();
        if found.len() != expected.len() {
            return Err(format!("expected {} outputs, found {}", expected.len(), found.len()));
        }
        for (position, (found, expected)) in found.into_iter().zip(expected).enumerate() {
            self.check_one(found, expected)
                .map_err(|fault| format!("output {position} {}: {fault}", expected.info()))?;
        }
        Ok(())
    }

    fn check_one(self, found: &Tensor, expected: &Tensor) -> Result<(), String> {
        let info = expected.info();
        if found.info() != info {
            return Err(format!("found {:?}", found.info()));
        }
        if !info.data_type().is_integer() && info.data_type() != DataType::Bool {
            let (found, expected) = (found.to_f32(), expected.to_f32());
            let largest = expected.iter().map(|x| x.abs()).filter(|x| x.is_finite()).fold(LEAST_MAGNITUDE, f32::max);
            let limit = largest
                * if info.data_type() == DataType::F16 { self.float.max(F16_ARITHMETIC as f32) } else { self.float };
            return all_near(&found, &expected, |a, b| a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= limit);
        }
        let (found, expected) = (found.to_i64(), expected.to_i64());
        let limit = match info.data_type() {
            _ if !info.is_quantized() => 0,
            DataType::I16 => self.wide_steps,
            _ => self.steps,
        };
        all_near(&found, &expected, |a, b| a.abs_diff(b) <= limit as u64)?;
        let bias = found.iter().zip(&expected).map(|(a, b)| a - b).sum::<i64>() as f64 / found.len() as f64;
        if info.data_type().size() == 1 && found.len() >= BIAS.0 && bias.abs() > BIAS.1 * limit as f64 {
            return Err(format!("it is off by {bias:.2} LSBs on average"));
        }
        Ok(())
    }
}

fn all_near<T: Copy + std::fmt::Debug>(found: &[T], expected: &[T], near: impl Fn(T, T) -> bool) -> Result<(), String> {
    let mut wrong = (0..found.len()).filter(|&at| !near(found[at], expected[at]));
    let Some(first) = wrong.next() else { return Ok(()) };
    let count = 1 + wrong.count();
    let found = found[first];
    let expected = expected[first];
    Err(format!("{count} elements are off; element {first} is {found:?}, expected {expected:?}"))
}
