//! Interval arithmetic, which decides the minima and maxima that do not depend on the run.

use super::Operation;

/// A bound beyond this counts as infinite, so that saturation cannot make a wrong finite one.
const LARGEST: i64 = 1 << 40;

/// The least and the greatest value that a number can have. `i64::MIN` and `i64::MAX` stand for no bound.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Bounds {
    pub least: i64,
    pub greatest: i64,
}

impl Bounds {
    pub const ANY: Self = Self { least: i64::MIN, greatest: i64::MAX };
    pub const NATURAL: Self = Self { least: 0, greatest: i64::MAX };

    pub fn new(least: i64, greatest: i64) -> Self {
        Self {
            least: if least < -LARGEST { i64::MIN } else { least.min(LARGEST) },
            greatest: if greatest > LARGEST { i64::MAX } else { greatest.max(-LARGEST) },
        }
    }

    /// The bounds of an operation's result, wherever that is defined.
    pub fn apply(operation: Operation, a: Self, b: Self) -> Self {
        match operation {
            Operation::Add => Self::new(a.least.saturating_add(b.least), a.greatest.saturating_add(b.greatest)),
            Operation::Sub => Self::new(a.least.saturating_sub(b.greatest), a.greatest.saturating_sub(b.least)),
            Operation::Mul => {
                let [p, q] = [a.least.saturating_mul(b.least), a.least.saturating_mul(b.greatest)];
                let [r, s] = [a.greatest.saturating_mul(b.least), a.greatest.saturating_mul(b.greatest)];
                Self::new(p.min(q).min(r).min(s), p.max(q).max(r).max(s))
            }
            Operation::Div if b.least >= 0 => Self::new(a.least.min(0), a.greatest.max(0)),
            Operation::Rem if b.least >= 0 => Self::new(0, (b.greatest - 1).max(0)),
            Operation::Div | Operation::Rem => Self::ANY,
            Operation::Min => Self::new(a.least.min(b.least), a.greatest.min(b.greatest)),
            Operation::Max => Self::new(a.least.max(b.least), a.greatest.max(b.greatest)),
            Operation::Broadcast => Self::new(a.least.min(b.least), a.greatest.max(b.greatest)),
        }
    }
}
