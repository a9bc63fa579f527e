//! Sums of products with integer coefficients. An operation gives `None` if its result would be too large.

use std::cmp::Reverse;

/// These bound the time of each operation, whatever formulas a file holds.
const MOST_TERMS: usize = 16;
const MOST_FACTORS: usize = 8;

/// A coefficient, which is not zero, times some atoms.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Term {
    pub coefficient: i64,
    /// The indices of their entries, in order. A power repeats its atom.
    pub atoms: Vec<usize>,
}

impl Term {
    fn multiply(&self, other: &Self) -> Option<Self> {
        if self.atoms.len() + other.atoms.len() > MOST_FACTORS {
            return None;
        }
        let mut atoms = self.atoms.clone();
        for &atom in &other.atoms {
            atoms.insert(atoms.partition_point(|&own| own < atom), atom);
        }
        Some(Self { coefficient: self.coefficient.checked_mul(other.coefficient)?, atoms })
    }

    fn divide_exactly(&self, divisor: &Self) -> Option<Self> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut atoms = self.atoms.clone();
        for atom in &divisor.atoms {
            atoms.remove(atoms.iter().position(|own| own == atom)?);
        }
        Some(Self { coefficient: self.coefficient / divisor.coefficient, atoms })
    }

    /// Graded lexicographic order. Multiplying by a term keeps it, which long division needs.
    fn order(&self) -> (Reverse<usize>, &[usize]) {
        (Reverse(self.atoms.len()), &self.atoms)
    }
}

/// Its terms are in order and differ in their atoms, so equal polynomials have equal lists.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Polynomial {
    terms: Vec<Term>,
}

impl Polynomial {
    pub fn constant(number: i64) -> Self {
        if number == 0 {
            Self::default()
        } else {
            Self { terms: vec![Term { coefficient: number, atoms: Vec::new() }] }
        }
    }

    pub fn atom(index: usize) -> Self {
        Self { terms: vec![Term { coefficient: 1, atoms: vec![index] }] }
    }

    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub fn as_constant(&self) -> Option<i64> {
        match &self.terms[..] {
            [] => Some(0),
            [only] if only.atoms.is_empty() => Some(only.coefficient),
            _ => None,
        }
    }

    pub fn as_atom(&self) -> Option<usize> {
        match &self.terms[..] {
            [Term { coefficient: 1, atoms }] if atoms.len() == 1 => Some(atoms[0]),
            _ => None,
        }
    }

    /// The terms that have atoms, and the number that is added to them.
    pub fn without_constant(&self) -> (Self, i64) {
        let mut rest = self.clone();
        let constant = rest.terms.pop_if(|last| last.atoms.is_empty());
        (rest, constant.map_or(0, |term| term.coefficient))
    }

    pub fn add(&self, other: &Self) -> Option<Self> {
        let mut sum = self.clone();
        for term in &other.terms {
            sum.add_term(term.clone())?;
        }
        sum.bounded()
    }

    pub fn subtract(&self, other: &Self) -> Option<Self> {
        self.add(&other.multiply(&Self::constant(-1))?)
    }

    pub fn multiply(&self, other: &Self) -> Option<Self> {
        let mut product = Self::default();
        for left in &self.terms {
            for right in &other.terms {
                product.add_term(left.multiply(right)?)?;
            }
        }
        product.bounded()
    }

    /// The quotient, if long division leaves no remainder.
    pub fn divide_exactly(&self, divisor: &Self) -> Option<Self> {
        let leading = divisor.terms.first()?;
        let (mut rest, mut quotient) = (self.clone(), Self::default());
        // Each round adds a term to the quotient, so its bound ends the loop.
        while let Some(first) = rest.terms.first() {
            let term = Self { terms: vec![first.divide_exactly(leading)?] };
            rest = rest.subtract(&term.multiply(divisor)?)?;
            quotient = quotient.add(&term)?;
        }
        Some(quotient)
    }

    /// `q` and `r` of `q × divisor + r`, for a positive divisor. `r` has the terms that it does not divide, and a
    /// constant from 0 up to the divisor.
    pub fn split_multiples(&self, divisor: i64) -> (Self, Self) {
        let (mut quotient, mut rest) = (Self::default(), Self::default());
        for Term { coefficient, atoms } in &self.terms {
            let is_split = atoms.is_empty() || coefficient % divisor == 0;
            let (whole, left) = if is_split {
                (coefficient.div_euclid(divisor), coefficient.rem_euclid(divisor))
            } else {
                (0, *coefficient)
            };
            if whole != 0 {
                quotient.terms.push(Term { coefficient: whole, atoms: atoms.clone() });
            }
            if left != 0 {
                rest.terms.push(Term { coefficient: left, atoms: atoms.clone() });
            }
        }
        (quotient, rest)
    }

    /// The greatest common divisor of a number that is not negative and all coefficients.
    pub fn common_divisor(&self, number: i64) -> i64 {
        let mut divisor = number.unsigned_abs();
        for term in &self.terms {
            let mut other = term.coefficient.unsigned_abs();
            while other != 0 {
                (divisor, other) = (other, divisor % other);
            }
        }
        i64::try_from(divisor).unwrap_or(1).max(1)
    }

    /// Factors whose product it is: a positive number, the atoms that all terms have, and the rest.
    pub fn factors(&self) -> Vec<Self> {
        let mut candidates = vec![Self::constant(self.common_divisor(0))];
        if let Some(first) = self.terms.first() {
            candidates.extend(first.atoms.iter().map(|&atom| Self::atom(atom)));
        }
        let (mut factors, mut rest) = (Vec::new(), self.clone());
        for candidate in candidates {
            if let Some(quotient) = rest.divide_exactly(&candidate) {
                rest = quotient;
                factors.push(candidate);
            }
        }
        factors.push(rest);
        factors
    }

    fn add_term(&mut self, term: Term) -> Option<()> {
        match self.terms.binary_search_by(|own| own.order().cmp(&term.order())) {
            Err(at) => self.terms.insert(at, term),
            Ok(at) => match self.terms[at].coefficient.checked_add(term.coefficient)? {
                0 => _ = self.terms.remove(at),
                sum => self.terms[at].coefficient = sum,
            },
        }
        Some(())
    }

    fn bounded(self) -> Option<Self> {
        (self.terms.len() <= MOST_TERMS).then_some(self)
    }
}
