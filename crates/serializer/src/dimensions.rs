//! Dynamic dimensions as a file holds them. A dynamic size is the index of its entry.

use ulna_core::Size;
use ulna_core::dynamic::{Dimension, Dimensions, Operation};

use crate::schema::{self, Rule};
use crate::{Error, stored};

/// No fixed size reaches this.
const FIRST_DYNAMIC: u32 = 1 << 31;

const FORMULAS: [(Rule, Operation); 8] = [
    (Rule::Add, Operation::Add),
    (Rule::Sub, Operation::Sub),
    (Rule::Mul, Operation::Mul),
    (Rule::Div, Operation::Div),
    (Rule::Rem, Operation::Rem),
    (Rule::Min, Operation::Min),
    (Rule::Max, Operation::Max),
    (Rule::Broadcast, Operation::Broadcast),
];

/// An entry's fields, but for its name.
pub fn store<'a>(dimension: &Dimension) -> schema::DimensionArgs<'a> {
    let (rule, number, [first, second]) = match *dimension {
        Dimension::Free { default, .. } => (Rule::Free, default.try_into().unwrap_or(i64::MAX), [0; 2]),
        Dimension::Measured => (Rule::Measured, 0, [0; 2]),
        Dimension::Constant(number) => (Rule::Constant, number, [0; 2]),
        Dimension::Formula(operation, operands) => {
            let formula = FORMULAS.iter().find(|formula| formula.1 == operation).expect("every operation has a rule");
            (formula.0, 0, operands.map(|operand| operand as u32))
        }
    };
    schema::DimensionArgs { rule, name: None, number, first, second }
}

/// Reads an entry. `sizes` are those of the entries before it.
pub fn restore(stored: schema::Dimension<'_>, sizes: &[Size]) -> Result<Dimension, Error> {
    let earlier = sizes.len();
    let invalid = |reason: String| Error::Invalid(format!("dimension {earlier}: {reason}"));
    let number = stored.number();
    Ok(match stored.rule() {
        Rule::Free => {
            let default = i32::try_from(number).ok().and_then(|number| usize::try_from(number).ok());
            let default = default.ok_or_else(|| invalid(format!("expected a size, found {number}")))?;
            Dimension::Free { name: stored.name().unwrap_or_default().into(), default }
        }
        Rule::Measured => Dimension::Measured,
        Rule::Constant => Dimension::Constant(number),
        rule => {
            let formula = FORMULAS.iter().find(|formula| formula.0 == rule);
            let formula = formula
                .ok_or_else(|| stored::unknown("rule", rule.0.into()).within(format_args!("dimension {earlier}")))?;
            for operand in [stored.first(), stored.second()] {
                restore_symbol(operand, sizes)?;
            }
            Dimension::Formula(formula.1, [stored.first() as usize, stored.second() as usize])
        }
    })
}

pub fn store_size(size: Size) -> u32 {
    match size.fixed() {
        Some(count) => count as u32,
        None => FIRST_DYNAMIC + store_symbol(size),
    }
}

pub fn store_symbol(size: Size) -> u32 {
    Dimensions::index_of(size).unwrap_or(0) as u32
}

/// A size in a graph whose entries have some `sizes`.
pub fn restore_size(stored: u32, sizes: &[Size]) -> Result<Size, Error> {
    match stored.checked_sub(FIRST_DYNAMIC) {
        Some(index) => restore_symbol(index, sizes),
        None => Ok((stored as usize).into()),
    }
}

pub fn restore_symbol(index: u32, sizes: &[Size]) -> Result<Size, Error> {
    let undefined = || Error::Invalid(format!("dimension {index} is used before it is defined"));
    sizes.get(index as usize).copied().ok_or_else(undefined)
}
