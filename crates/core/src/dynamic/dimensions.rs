use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::bounds::Bounds;
use super::dim::Expression;
use super::polynomial::Polynomial;
use super::{Dim, Operation, Size, agree};

/// What a dynamic [`Size`] stands for.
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
    /// A function of the earlier entries at two indices.
    Formula(Operation, [usize; 2]),
}

/// The entries behind a graph's dynamic sizes. They are only ever added to, so a copy of a graph can start with a clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dimensions(Option<Arc<Table>>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Table {
    entries: Vec<Dimension>,
    /// For each entry, its normal form. That of an atom is the entry itself.
    forms: Vec<Polynomial>,
    bounds: Vec<Bounds>,
    /// So that a formula always gets the same entry.
    indices: HashMap<Dimension, usize>,
}

impl Dimensions {
    /// All entries, each after those that it depends on.
    pub fn entries(&self) -> &[Dimension] {
        self.0.as_ref().map_or(&[], |table| &table.entries)
    }

    /// Where a dynamic size's entry is among the [entries](Self::entries) of its graph.
    pub fn index_of(size: Size) -> Option<usize> {
        size.entry_index()
    }

    /// A dynamic size's entry.
    pub fn entry(&self, size: Size) -> Option<&Dimension> {
        self.entries().get(size.entry_index()?)
    }

    /// Adds an entry as it is, and gives its size.
    pub fn push(&mut self, entry: Dimension) -> Size {
        let index = self.entries().len();
        let (form, bounds) = match entry {
            Dimension::Free { .. } => (None, Bounds::NATURAL),
            // The data may hold any number, such as a reshape's -1.
            Dimension::Measured => (None, Bounds::ANY),
            Dimension::Constant(number) => (Some(Polynomial::constant(number)), Bounds::new(number, number)),
            Dimension::Formula(operation, [a, b]) => {
                let form = match operation {
                    Operation::Add => self.form(a).add(&self.form(b)),
                    Operation::Sub => self.form(a).subtract(&self.form(b)),
                    Operation::Mul => self.form(a).multiply(&self.form(b)),
                    _ => None,
                };
                (form, Bounds::apply(operation, self.bounds(a), self.bounds(b)))
            }
        };
        let table = Arc::make_mut(self.0.get_or_insert_default());
        if matches!(entry, Dimension::Constant(_) | Dimension::Formula(..)) {
            table.indices.entry(entry.clone()).or_insert(index);
        }
        table.entries.push(entry);
        table.forms.push(form.unwrap_or_else(|| Polynomial::atom(index)));
        table.bounds.push(bounds);
        Size::of_entry(index)
    }

    /// Makes the free dimensions of a declared shape default to the sizes of another, if the fixed ones are equal.
    pub fn set_defaults(&mut self, declared: &[Size], sizes: &[usize]) -> bool {
        if declared.len() != sizes.len() || !declared.iter().zip(sizes).all(|(&own, &size)| agree(own, size)) {
            return false;
        }
        for (declared, &size) in declared.iter().zip(sizes) {
            if let (Some(index), Some(table)) = (declared.entry_index(), &mut self.0)
                && let Some(Dimension::Free { default, .. }) = Arc::make_mut(table).entries.get_mut(index)
            {
                *default = size;
            }
        }
        true
    }

    /// A number in its normal form. One that is negative or huge gets an entry too, as a tensor of sizes may hold it.
    pub fn store(&mut self, dim: &Dim) -> Size {
        let number = match dim.0 {
            Expression::Fixed(number) => number,
            Expression::Entry(index) => return Size::of_entry(index),
            Expression::Formula(_) => {
                let form = self.normalize(dim);
                let Some(number) = form.as_constant() else { return Size::of_entry(self.intern_form(&form)) };
                number
            }
        };
        match usize::try_from(number) {
            Ok(count) if Size::from(count) == count => count.into(),
            _ => Size::of_entry(self.intern(Dimension::Constant(number))),
        }
    }

    /// The number that [`Self::store`] was given.
    pub fn load(&self, size: Size) -> Dim {
        if let Some(&Dimension::Constant(number)) = self.entry(size) { number.into() } else { size.into() }
    }

    /// A number as the size of an axis, a padding or the like.
    pub fn size(&mut self, dim: impl Into<Dim>) -> Result<Size, String> {
        self.size_of(dim.into())
    }

    fn size_of(&mut self, mut dim: Dim) -> Result<Size, String> {
        if dim.fixed().is_none() {
            let size = self.store(&dim);
            dim = self.load(size);
        }
        match dim.fixed() {
            Some(number @ ..0) => Err(format!("expected a size, found {number}")),
            Some(number) => Ok(usize::try_from(number).unwrap_or(usize::MAX).into()),
            None => Ok(self.store(&dim)),
        }
    }

    /// The index of a constant or a formula, which is added if it is new.
    pub(super) fn intern(&mut self, entry: Dimension) -> usize {
        if let Some(&known) = self.0.as_ref().and_then(|table| table.indices.get(&entry)) {
            return known;
        }
        self.push(entry);
        self.entries().len() - 1
    }

    /// The index may be that of another graph's entry, which a shape rule refuses later.
    pub(super) fn form(&self, index: usize) -> Polynomial {
        let known = self.0.as_ref().and_then(|table| table.forms.get(index));
        known.cloned().unwrap_or_else(|| Polynomial::atom(index))
    }

    pub(super) fn bounds(&self, index: usize) -> Bounds {
        self.0.as_ref().and_then(|table| table.bounds.get(index)).copied().unwrap_or(Bounds::ANY)
    }

    /// The indices of the free and the measured dimensions on which some sizes depend.
    pub fn roots(&self, sizes: &[Size]) -> BTreeSet<usize> {
        let mut pending = Vec::from_iter(sizes.iter().filter_map(|size| size.entry_index()));
        let (mut seen, mut roots) = (BTreeSet::new(), BTreeSet::new());
        while let Some(index) = pending.pop() {
            if !seen.insert(index) {
                continue;
            }
            match self.entries().get(index) {
                Some(Dimension::Formula(_, operands)) => pending.extend(operands),
                Some(Dimension::Free { .. } | Dimension::Measured) => _ = roots.insert(index),
                _ => {}
            }
        }
        roots
    }

    /// A size as text: a number, a name, a short formula, or else `?`.
    pub fn name(&self, size: Size) -> String {
        const DEEPEST: usize = 3;
        let Some(index) = size.entry_index() else { return size.to_string() };
        self.text(index, DEEPEST).map_or("?".into(), |(text, _)| text)
    }

    /// With whether it needs parentheses as an operand.
    fn text(&self, index: usize, depth: usize) -> Option<(String, bool)> {
        let (operation, operands) = match self.entries().get(index)? {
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
