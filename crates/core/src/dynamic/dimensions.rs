use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::dim::{Dim, Operation, Term};
use super::{all_agree, is_dynamic, position, symbol};

/// What a symbol stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dimension {
    /// The inputs decide it. Without a name, it changes only when that is asked for.
    Free {
        /// What it is called.
        name: String,
        /// Its size until another is given.
        default: usize,
    },
    /// A layer finds it when it runs.
    Measured,
    /// An operand of a formula, or a negative number.
    Constant(i64),
    /// A function of the earlier entries at two positions.
    Formula(Operation, [usize; 2]),
}

/// The entries behind a graph's symbols. They are only ever added to, so a copy of a graph can start with a clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dimensions(Option<Arc<Table>>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Table {
    entries: Vec<Dimension>,
    /// So that a formula always gets the same symbol.
    positions: HashMap<Dimension, usize>,
}

impl Dimensions {
    /// All entries, each after those that it depends on.
    pub fn entries(&self) -> &[Dimension] {
        self.0.as_ref().map_or(&[], |table| &table.entries)
    }

    /// A symbol's entry.
    pub fn entry(&self, size: usize) -> Option<&Dimension> {
        self.entries().get(position(size)?)
    }

    /// Adds an entry, and gives its symbol.
    pub fn push(&mut self, entry: Dimension) -> usize {
        let table = Arc::make_mut(self.0.get_or_insert_default());
        if matches!(entry, Dimension::Constant(_) | Dimension::Formula(..)) {
            table.positions.entry(entry.clone()).or_insert(table.entries.len());
        }
        table.entries.push(entry);
        symbol(table.entries.len() - 1)
    }

    /// Makes the free dimensions of a declared shape default to the sizes of another, if the fixed ones are equal.
    pub fn set_defaults(&mut self, declared: &[usize], sizes: &[usize]) -> bool {
        if !all_agree(declared, sizes) || sizes.iter().any(|&size| is_dynamic(size)) {
            return false;
        }
        for (&declared, &size) in declared.iter().zip(sizes) {
            let entry =
                position(declared).and_then(|position| Arc::make_mut(self.0.as_mut()?).entries.get_mut(position));
            if let Some(Dimension::Free { default, .. }) = entry {
                *default = size;
            }
        }
        true
    }

    /// A number as a size. One that is negative or huge gets a symbol too.
    pub fn store(&mut self, dim: &Dim) -> usize {
        let plain = dim.fixed().and_then(|number| usize::try_from(number).ok()).filter(|&size| !is_dynamic(size));
        plain.unwrap_or_else(|| symbol(self.intern(dim)))
    }

    /// What [`Self::store`] was given.
    pub fn load(&self, size: usize) -> Dim {
        if let Some(&Dimension::Constant(number)) = self.entry(size) { number.into() } else { size.into() }
    }

    /// A number as the size of an axis, a padding or the like.
    pub fn size(&mut self, dim: impl Into<Dim>) -> Result<usize, String> {
        let dim = dim.into();
        match dim.fixed() {
            Some(number @ ..0) => Err(format!("expected a size, found {number}")),
            Some(number) => Ok(usize::try_from(number).ok().filter(|&size| !is_dynamic(size)).unwrap_or(usize::MAX)),
            None => Ok(self.store(&dim)),
        }
    }

    fn intern(&mut self, dim: &Dim) -> usize {
        let entry = match &dim.0 {
            Term::Symbol(position) => return *position,
            Term::Fixed(number) => Dimension::Constant(*number),
            Term::Formula(formula) => Dimension::Formula(formula.0, [self.intern(&formula.1), self.intern(&formula.2)]),
        };
        let known = self.0.as_ref().and_then(|table| table.positions.get(&entry).copied());
        known.unwrap_or_else(|| {
            self.push(entry);
            self.entries().len() - 1
        })
    }

    /// The product of some sizes over that of others, with the factors that they share cancelled. A divisor that is
    /// zero counts as 1.
    pub fn quotient(&self, dividends: &[usize], divisors: &[usize]) -> Dim {
        let ((mut above, fixed_above), (mut below, fixed_below)) = (self.factors(dividends), self.factors(divisors));
        below.retain(|factor| above.iter().position(|other| other == factor).map(|at| above.remove(at)).is_none());
        let (above, below, fixed_below) = (Dim::product(&above), Dim::product(&below), fixed_below.max(1));
        if fixed_above % fixed_below == 0 {
            return above * (fixed_above / fixed_below) / below.max(1);
        }
        above * fixed_above / (below * fixed_below).max(1)
    }

    /// A product as symbols, in order, and a fixed number.
    fn factors(&self, sizes: &[usize]) -> (Vec<usize>, i64) {
        const MOST_EXPANDED: usize = 16;
        let (mut pending, mut symbols, mut fixed, mut expanded) = (sizes.to_vec(), Vec::new(), 1i64, 0);
        while let Some(size) = pending.pop() {
            match (self.load(size).fixed(), self.entry(size)) {
                (Some(number), _) => fixed = fixed.saturating_mul(number),
                (_, Some(Dimension::Formula(Operation::Mul, operands))) if expanded < MOST_EXPANDED => {
                    pending.extend(operands.map(symbol));
                    expanded += 1;
                }
                _ => symbols.push(size),
            }
        }
        symbols.sort_unstable();
        (symbols, fixed)
    }

    /// The free and the measured dimensions on which some sizes depend.
    pub fn roots(&self, sizes: &[usize]) -> BTreeSet<usize> {
        let (mut pending, mut seen, mut roots) = (sizes.to_vec(), BTreeSet::new(), BTreeSet::new());
        while let Some(size) = pending.pop() {
            if !seen.insert(size) {
                continue;
            }
            match self.entry(size) {
                Some(Dimension::Formula(_, operands)) => pending.extend(operands.map(symbol)),
                Some(Dimension::Free { .. } | Dimension::Measured) => _ = roots.insert(size),
                _ => {}
            }
        }
        roots
    }

    /// Whether a number may turn out to be negative, given some `sizes` that cannot.
    pub fn may_be_negative(&self, number: usize, sizes: &[usize]) -> bool {
        let (mut pending, mut seen) = (vec![number], BTreeSet::from_iter(sizes.iter().copied()));
        while let Some(number) = pending.pop() {
            if !seen.insert(number) {
                continue;
            }
            match self.entry(number) {
                Some(Dimension::Measured | Dimension::Constant(..0) | Dimension::Formula(Operation::Sub, _)) => {
                    return true;
                }
                Some(Dimension::Formula(_, operands)) => pending.extend(operands.map(symbol)),
                _ => {}
            }
        }
        false
    }

    /// A size as text: a number, a name, a short formula, or else `?`.
    pub fn name(&self, size: usize) -> String {
        const DEEPEST: usize = 3;
        let Some(position) = position(size) else { return size.to_string() };
        self.text(position, DEEPEST).map_or("?".into(), |(text, _)| text)
    }

    /// With whether it needs parentheses as an operand.
    fn text(&self, position: usize, depth: usize) -> Option<(String, bool)> {
        let (operation, operands) = match self.entries().get(position)? {
            Dimension::Free { name, .. } if !name.is_empty() => return Some((name.clone(), false)),
            Dimension::Constant(number) => return Some((number.to_string(), false)),
            Dimension::Formula(operation, operands) if depth > 0 => (operation, operands),
            _ => return None,
        };
        let [a, b] = operands.map(|operand| {
            self.text(operand, depth - 1).map(|(text, compound)| if compound { format!("({text})") } else { text })
        });
        let (a, b) = (a?, b?);
        let sign = match operation {
            Operation::Add if b.starts_with('-') => "",
            Operation::Add => "+",
            Operation::Sub => "-",
            Operation::Mul => "*",
            Operation::Div => "/",
            Operation::Rem => "%",
            Operation::Min => return Some((format!("min({a},{b})"), false)),
            Operation::Max | Operation::Broadcast => return Some((format!("max({a},{b})"), false)),
        };
        Some((format!("{a}{sign}{b}"), true))
    }
}
