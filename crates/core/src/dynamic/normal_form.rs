//! Brings formulas into a normal form: a [`Polynomial`] over atoms.
//!
//! An atom is an entry of the table: a free or a measured dimension, or a quotient, remainder, minimum, maximum or
//! broadcast of two normal forms. A sum or a product that is too large for a polynomial is an atom too.
//!
//! The normal form has the formula's value wherever the formula has one. `n × m / m` becomes `n`, even if `m` is zero.

use std::collections::BTreeSet;

use super::bounds::Bounds;
use super::dim::Expression;
use super::polynomial::{Polynomial, Term};
use super::{Dim, Dimension, Dimensions, Operation, Size};

impl Dimensions {
    /// The product of some sizes over that of others, with the factors that they share cancelled. A divisor that
    /// remains counts as 1 if it is zero.
    pub fn quotient(&mut self, dividends: &[Size], divisors: &[Size]) -> Dim {
        // Equal sizes go first, since a product may be too large to be taken apart again.
        let (mut dividends, mut others) = (dividends.to_vec(), Vec::new());
        for &divisor in divisors {
            match dividends.iter().position(|&dividend| dividend == divisor) {
                Some(at) if divisor.is_dynamic() => _ = dividends.remove(at),
                _ => others.push(divisor),
            }
        }
        let product = Dim::product(&dividends);
        if product.fixed().is_some() {
            return product / Dim::product(&others).max(1);
        }
        let (mut above, mut below) = (self.normalize(&product), Dim::from(1));
        for divisor in others {
            for factor in self.normalize(&divisor.into()).factors() {
                match above.divide_exactly(&factor) {
                    Some(quotient) => above = quotient,
                    None => below = below * self.dim_of(&factor),
                }
            }
        }
        self.dim_of(&above) / below.max(1)
    }

    /// Whether a number may turn out to be negative, given some `sizes` that cannot.
    pub fn may_be_negative(&self, number: Size, sizes: &[Size]) -> bool {
        let naturals = Vec::from_iter(sizes.iter().filter_map(|size| Some(self.form(size.entry_index()?))));
        let (mut pending, mut seen) = (Vec::from_iter(number.entry_index()), BTreeSet::new());
        while let Some(index) = pending.pop() {
            if !seen.insert(index) || self.is_natural(self.form(index), &naturals) {
                continue;
            }
            // Every other operation keeps natural numbers natural.
            match self.entries().get(index) {
                Some(Dimension::Formula(operation, operands)) if *operation != Operation::Sub => {
                    pending.extend(operands)
                }
                _ => return true,
            }
        }
        false
    }

    fn is_natural(&self, mut number: Polynomial, naturals: &[Polynomial]) -> bool {
        for natural in naturals {
            if self.is_at_most(natural, &number) {
                return true;
            }
            if let Some(quotient) = number.divide_exactly(natural) {
                number = quotient;
            }
        }
        self.bounds_of(&number).least >= 0
    }

    pub(super) fn normalize(&mut self, dim: &Dim) -> Polynomial {
        match &dim.0 {
            Expression::Fixed(number) => Polynomial::constant(*number),
            Expression::Entry(index) => self.form(*index),
            Expression::Formula(formula) => {
                let (a, b) = (self.normalize(&formula.1), self.normalize(&formula.2));
                self.apply(formula.0, &a, &b)
            }
        }
    }

    /// The entry for a normal form. It is spelled in one way, so equal forms come to the same entry.
    pub(super) fn intern_form(&mut self, form: &Polynomial) -> usize {
        if let Some(number) = form.as_constant() {
            return self.intern(Dimension::Constant(number));
        }
        let is_subtracted = |term: &&Term| term.coefficient < 0 && term.coefficient != i64::MIN;
        let mut sum = None;
        for term in form.terms().iter().filter(|term| !is_subtracted(term)) {
            let product = self.intern_product(&term.atoms, term.coefficient);
            sum = Some(self.intern_step(sum, Operation::Add, product));
        }
        let mut sum = sum.unwrap_or_else(|| self.intern(Dimension::Constant(0)));
        for term in form.terms().iter().filter(is_subtracted) {
            let product = self.intern_product(&term.atoms, -term.coefficient);
            sum = self.intern(Dimension::Formula(Operation::Sub, [sum, product]));
        }
        sum
    }

    fn intern_product(&mut self, atoms: &[usize], coefficient: i64) -> usize {
        let mut product = None;
        for &atom in atoms {
            product = Some(self.intern_step(product, Operation::Mul, atom));
        }
        if let (Some(product), 1) = (product, coefficient) {
            return product;
        }
        let constant = self.intern(Dimension::Constant(coefficient));
        self.intern_step(product, Operation::Mul, constant)
    }

    /// The next step of a sum or a product, which may be its first.
    fn intern_step(&mut self, so_far: Option<usize>, operation: Operation, operand: usize) -> usize {
        match so_far {
            Some(so_far) => self.intern(Dimension::Formula(operation, [so_far, operand])),
            None => operand,
        }
    }

    fn dim_of(&mut self, form: &Polynomial) -> Dim {
        match form.as_constant() {
            Some(number) => number.into(),
            None => Size::of_entry(self.intern_form(form)).into(),
        }
    }

    fn apply(&mut self, operation: Operation, a: &Polynomial, b: &Polynomial) -> Polynomial {
        if let (Some(a), Some(b)) = (a.as_constant(), b.as_constant())
            && let Some(Ok(number)) = operation.apply(a.into(), b.into()).map(i64::try_from)
        {
            return Polynomial::constant(number);
        }
        let simplified = match operation {
            Operation::Add => a.add(b),
            Operation::Sub => a.subtract(b),
            Operation::Mul => a.multiply(b),
            Operation::Div => self.divide(a, b),
            Operation::Rem => self.remainder(a, b),
            Operation::Min | Operation::Max => self.extreme(operation, a, b),
            Operation::Broadcast => self.broadcast(a, b),
        };
        simplified.unwrap_or_else(|| self.atom(operation, a, b))
    }

    fn atom(&mut self, operation: Operation, a: &Polynomial, b: &Polynomial) -> Polynomial {
        let mut operands = [self.intern_form(a), self.intern_form(b)];
        let commutes = matches!(operation, Operation::Add | Operation::Mul | Operation::Min | Operation::Max);
        // A constant goes last, where a name reads best.
        if commutes && (a.as_constant().is_some(), operands[0]) > (b.as_constant().is_some(), operands[1]) {
            operands.reverse();
        }
        let index = self.intern(Dimension::Formula(operation, operands));
        self.form(index)
    }

    fn divide(&mut self, a: &Polynomial, b: &Polynomial) -> Option<Polynomial> {
        let Some(divisor @ 1..) = b.as_constant() else { return a.divide_exactly(b) };
        let (whole, rest) = a.split_multiples(divisor);
        if self.is_below(&rest, divisor) {
            return Some(whole);
        }
        // (x / m + k) / n = (x + k m) / (m n), as after two strided convolutions.
        let (variable, constant) = rest.without_constant();
        if let Some([inner, first]) = self.operands_of(&variable, Operation::Div)
            && let Some(first_divisor @ 2..) = first.as_constant()
            && let Some(both) = first_divisor.checked_mul(divisor)
        {
            let shifted = inner.add(&Polynomial::constant(constant * first_divisor))?;
            return whole.add(&self.apply(Operation::Div, &shifted, &Polynomial::constant(both)));
        }
        // (g x + k) / (g n) = (x + k / g) / n
        let common = variable.common_divisor(divisor);
        let (reduced, _) = rest.split_multiples(common);
        whole.add(&self.atom(Operation::Div, &reduced, &Polynomial::constant(divisor / common)))
    }

    fn remainder(&mut self, a: &Polynomial, b: &Polynomial) -> Option<Polynomial> {
        let Some(divisor @ 1..) = b.as_constant() else { return a.divide_exactly(b).map(|_| Polynomial::default()) };
        let (_, rest) = a.split_multiples(divisor);
        Some(if self.is_below(&rest, divisor) { rest } else { self.atom(Operation::Rem, &rest, b) })
    }

    fn extreme(&self, operation: Operation, a: &Polynomial, b: &Polynomial) -> Option<Polynomial> {
        for (lesser, greater) in [(a, b), (b, a)] {
            if self.is_at_most(lesser, greater) {
                return Some(if operation == Operation::Min { lesser } else { greater }.clone());
            }
        }
        for (outer, other) in [(a, b), (b, a)] {
            if self.operands_of(outer, operation).is_some_and(|operands| operands.contains(other)) {
                return Some(outer.clone());
            }
        }
        None
    }

    fn broadcast(&self, a: &Polynomial, b: &Polynomial) -> Option<Polynomial> {
        let chosen = match (a.as_constant(), b.as_constant()) {
            (Some(1), _) => b,
            (Some(_), _) | (_, Some(1)) => a,
            (_, Some(_)) => b,
            _ if a == b => a,
            _ if self.operands_of(a, Operation::Broadcast).is_some_and(|operands| operands.contains(b)) => a,
            _ if self.operands_of(b, Operation::Broadcast).is_some_and(|[first, _]| first == *a) => b,
            _ => return None,
        };
        Some(chosen.clone())
    }

    /// The operands of a form that is one atom of an operation.
    fn operands_of(&self, form: &Polynomial, operation: Operation) -> Option<[Polynomial; 2]> {
        match *self.entries().get(form.as_atom()?)? {
            Dimension::Formula(own, [a, b]) if own == operation => Some([self.form(a), self.form(b)]),
            _ => None,
        }
    }

    /// Whether `a ≤ b` in every run.
    fn is_at_most(&self, a: &Polynomial, b: &Polynomial) -> bool {
        b.subtract(a).is_some_and(|difference| self.bounds_of(&difference).least >= 0)
    }

    /// Whether `0 ≤ a < limit` in every run.
    fn is_below(&self, a: &Polynomial, limit: i64) -> bool {
        let bounds = self.bounds_of(a);
        bounds.least >= 0 && bounds.greatest < limit
    }

    fn bounds_of(&self, form: &Polynomial) -> Bounds {
        let mut sum = Bounds::new(0, 0);
        for term in form.terms() {
            let mut product = Bounds::new(term.coefficient, term.coefficient);
            for &atom in &term.atoms {
                product = Bounds::apply(Operation::Mul, product, self.bounds(atom));
            }
            sum = Bounds::apply(Operation::Add, sum, product);
        }
        sum
    }
}
