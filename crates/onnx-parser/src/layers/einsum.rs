//! Einstein summation, as products of two tensors at a time.

use ulna_core::layers::ReduceOperation;
use ulna_core::{DataType, Dim, Size};
use ulna_import::Result;

use crate::operator::{Op, missing};
use crate::value::Value;

/// A letter, or the place of an axis within an ellipsis, counted from its end.
type Label = u8;

/// A tensor with a label for each axis.
struct Term<'b> {
    value: Value<'b>,
    labels: Vec<Label>,
}

/// Labels that both factors of a product have.
struct SharedLabels {
    labels: Vec<Label>,
    sizes: Vec<Size>,
}

pub fn einsum<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let equation = op.text("equation")?.ok_or_else(|| missing("equation"))?.replace(' ', "");
    let (operands, result) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let values = op.inputs_from(0)?;
    require!(operands.split(',').count() == values.len(), "{equation:?} is not for {} operands", values.len());
    let mut terms = Vec::new();
    let mut uses = [0_usize; 128];
    for (text, value) in operands.split(',').zip(values) {
        let labels = labels(text, (value.rank() + 3).saturating_sub(text.len()))?;
        require!(labels.len() == value.rank(), "{text:?} does not fit {}", value.info());
        for &label in &labels {
            uses[usize::from(label)] += 1;
        }
        terms.push(Term { value, labels });
    }
    let unnamed = uses[..usize::from(b'A')].iter().filter(|&&count| count > 0).count();
    let once = (b'A'..=b'z').filter(|&label| uses[usize::from(label)] == 1);
    let wanted = match result {
        Some(text) => labels(text, unnamed)?,
        None => labels("...", unnamed)?.into_iter().chain(once).collect(),
    };

    let mut so_far: Option<Term<'b>> = None;
    for term in terms {
        for &label in &term.labels {
            uses[usize::from(label)] -= 1;
        }
        let is_needed = |label: &Label| wanted.contains(label) || uses[usize::from(*label)] > 0;
        so_far = Some(match so_far {
            Some(left) => left.contract(term.diagonal()?, is_needed)?,
            None => term.diagonal()?.keep(is_needed)?,
        });
    }
    so_far.ok_or("it has no operands")?.ordered(&wanted)
}

/// The labels of one term, whose ellipsis stands for so many axes.
fn labels(text: &str, unnamed: usize) -> Result<Vec<Label>> {
    let (before, middle, after) =
        text.split_once("...").map_or((text, 0, ""), |(before, after)| (before, unnamed, after));
    require!(
        before.bytes().chain(after.bytes()).all(|byte| byte.is_ascii_alphabetic()),
        "{text:?} is not made of letters"
    );
    Ok(before.bytes().chain((0..middle as u8).rev()).chain(after.bytes()).collect())
}

impl<'b> Term<'b> {
    fn axis(&self, label: Label) -> Result<usize> {
        Ok(self.labels.iter().position(|&own| own == label).ok_or("its result has a label that no operand has")?)
    }

    fn ordered(&self, labels: &[Label]) -> Result<Value<'b>> {
        self.value.transpose(labels.iter().map(|&label| self.axis(label)).collect::<Result<Vec<_>>>()?)
    }

    fn sizes(&self, labels: &[Label]) -> Result<Vec<Size>> {
        labels.iter().map(|&label| Ok(self.value.shape()[self.axis(label)?])).collect()
    }

    /// Takes the diagonal wherever a label is repeated.
    fn diagonal(mut self) -> Result<Self> {
        for later in (0..self.labels.len()).rev() {
            let first = self.axis(self.labels[later])?;
            if first < later {
                let size = self.value.size(first as i64)?;
                let positions = self.value.builder.iota(&size, DataType::I32)?.mul(size.clone() + 1)?;
                let squares = self.value.move_axis(later, first + 1)?.merge_axes(first..first + 2)?;
                self.value = squares.split_axis(first, vec![size.clone() * size])?.gather(first, positions)?;
                self.labels.remove(later);
            }
        }
        Ok(self)
    }

    /// Sums over the other labels.
    fn keep(self, is_kept: impl Fn(&Label) -> bool) -> Result<Self> {
        let summed = (0..self.labels.len()).filter(|&axis| !is_kept(&self.labels[axis]));
        let value = self.value.reduce(ReduceOperation::Sum, summed, false)?;
        Ok(Self { value, labels: self.labels.into_iter().filter(is_kept).collect() })
    }

    /// The sizes of some labels that both terms have, after broadcasting.
    fn common_sizes(&self, other: &Self, labels: &[Label]) -> Result<Vec<Size>> {
        let pairs = self.sizes(labels)?.into_iter().zip(other.sizes(labels)?);
        self.value.builder.sizes(pairs.map(|(left, right)| Dim::from(left).broadcast(right)))
    }

    /// The term as `[batch, own, summed]`, with one axis for each group of labels. An empty batch gets none.
    fn matrices(&self, batch: &SharedLabels, own: &[Label], summed: &SharedLabels) -> Result<Value<'b>> {
        let groups = [&batch.sizes[..], &self.sizes(own)?, &summed.sizes];
        let ordered = self.ordered(&[&batch.labels, own, &summed.labels].concat())?;
        let whole = ordered.broadcast(groups.concat().into_iter().map(Dim::from).collect())?;
        let axes = if batch.labels.is_empty() { &groups[1..] } else { &groups };
        whole.reshape(axes.iter().map(|sizes| Dim::product(sizes)).collect())
    }

    fn contract(self, right: Self, is_needed: impl Fn(&Label) -> bool) -> Result<Self> {
        let right = right.keep(|label| is_needed(label) || self.labels.contains(label))?;
        let (shared, rows): (Vec<_>, Vec<_>) = self.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, summed): (Vec<_>, Vec<_>) = shared.iter().partition(|label| is_needed(label));
        let columns: Vec<_> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let batch = SharedLabels { sizes: self.common_sizes(&right, &batch)?, labels: batch };
        let summed = SharedLabels { sizes: self.common_sizes(&right, &summed)?, labels: summed };
        let product =
            self.matrices(&batch, &rows, &summed)?.matmul(right.matrices(&batch, &columns, &summed)?, true)?;
        let sizes = [batch.sizes, self.sizes(&rows)?, right.sizes(&columns)?].concat();
        Ok(Self { value: product.reshape_to(&sizes)?, labels: [batch.labels, rows, columns].concat() })
    }
}
