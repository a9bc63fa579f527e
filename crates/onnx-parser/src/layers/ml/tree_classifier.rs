//! Tree ensembles that give a label.
//!
//! A class for which no leaf of a row votes differs from one whose votes add up to zero: it cannot win. And with two
//! classes, converters write votes for only one.

use ulna_core::layers::TreeAggregate;
use ulna_import::Result;

use super::attributes::{check_length, precise_numbers, rows};
use super::coverage::{Coverage, has_votes};
use super::forest::Forest;
use super::labels::Labels;
use super::transform::{FirstClass, Transform};
use super::tree_tables;
use crate::operator::Op;
use crate::value::{Value, concat};

struct Classifier<'b> {
    input: Value<'b>,
    labels: Labels<'b>,
    transform: Transform,
    forest: Forest,
    bases: Vec<f64>,
    /// For each class.
    coverage: Vec<Coverage>,
}

pub fn classifier<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let labels = Labels::read(op, "classlabels_int64s")?;
    let (forest, coverage) = tree_tables::by_id(op, "class", labels.count)?;
    let classifier = Classifier {
        input: rows(op)?.to_float()?,
        transform: Transform::named(op)?,
        bases: precise_numbers(op, "base_values")?,
        coverage,
        labels,
        forest,
    };
    match classifier.coverage[..] {
        [_] => classifier.of_one_class(),
        [_, Coverage::None] => classifier.of_one_score(),
        [_, _] => classifier.of_two_scores(),
        _ => classifier.of_many_classes(),
    }
}

impl<'b> Classifier<'b> {
    fn weights(&self) -> impl Iterator<Item = f64> {
        self.forest.leaves.iter().flatten().map(|vote| vote.weight)
    }

    fn has_negative_weights(&self) -> bool {
        self.weights().any(|weight| weight < 0.0)
    }

    fn sums(&self) -> Result<Value<'b>> {
        self.forest.scores(self.input, TreeAggregate::Sum)
    }

    fn of_many_classes(mut self) -> Result<Vec<Value<'b>>> {
        if !self.bases.is_empty() {
            check_length("base_values", self.bases.len(), self.labels.count)?;
        }
        let may_lack_votes = self.bases.is_empty() && self.coverage.iter().any(|&rows| rows != Coverage::All);
        let zero_may_win = self.weights().any(|weight| weight <= 0.0);
        for (class, &base) in self.bases.iter().enumerate() {
            self.forest.add_base(class, base);
        }
        let sums = self.sums()?;
        let ranked = if may_lack_votes && zero_may_win {
            sums.keep_if(has_votes(self.forest, self.input)?, f64::NEG_INFINITY)?
        } else {
            sums
        };
        Ok(vec![self.labels.of_greatest(ranked)?, self.transform.apply(sums.to_f32()?)?])
    }

    fn of_one_class(mut self) -> Result<Vec<Value<'b>>> {
        if let Some(&base) = self.bases.first() {
            check_length("base_values", self.bases.len(), 1)?;
            self.forest.add_base(0, base);
        }
        let sums = self.sums()?;
        Ok(vec![self.labels.without_integers().second_if(sums.greater(0.0)?)?, self.transform.apply(sums.to_f32()?)?])
    }

    /// What the one score of two classes must exceed. Without negative weights it is taken for a probability.
    fn threshold(&self) -> f64 {
        if self.has_negative_weights() { 0.0 } else { 0.5 }
    }

    fn check_two_bases(&self) -> Result<()> {
        require!(self.bases.len() <= 2, "it has two classes, but {} base values", self.bases.len());
        Ok(())
    }

    /// Two classes, where the votes for the first are the score of the second. This is what converters write.
    fn of_one_score(mut self) -> Result<Vec<Value<'b>>> {
        self.check_two_bases()?;
        let threshold = self.threshold();
        let first = if self.has_negative_weights() { FirstClass::Negated } else { FirstClass::Complement };
        self.forest.targets = 1;
        if let Some(&base) = self.bases.first() {
            self.forest.add_base(0, base);
        }
        let sums = self.sums()?;
        let scores = match self.bases.len() {
            2 => self.transform.apply(sums.to_f32()?.fit(1, 2.into(), 0.0)?)?,
            _ => self.transform.apply_to_pair(sums.to_f32()?, first)?,
        };
        Ok(vec![self.labels.second_if(sums.greater(threshold)?)?, scores])
    }

    /// Two classes, with votes for the second. A row that gets none of those falls back on the first's score.
    fn of_two_scores(self) -> Result<Vec<Value<'b>>> {
        self.check_two_bases()?;
        let (threshold, labels) = match self.coverage[0] {
            Coverage::None => (self.threshold(), self.labels),
            _ => (0.0, self.labels.without_integers()),
        };
        let [sum, mut second] = self.sums()?.chunks(1)?;
        let based = sum.add(self.bases.first().copied().unwrap_or(0.0))?;
        let mut first = based;
        if let [_, base] = self.bases[..] {
            second = sum.add(base)?;
            first = second.neg()?;
        }
        let mut decisive = second;
        let mut fallback = None;
        if self.coverage != [Coverage::All; 2] {
            let [has_first, has_second] = has_votes(self.forest, self.input)?.chunks(1)?;
            first = first.keep_if(has_first, 0.0)?;
            let alone = based.keep_if(has_first, 0.0)?;
            decisive = second.keep_if(has_second, alone)?;
            fallback = Some((has_second, alone.to_f32()?));
        }
        let mut scores = self.transform.apply(concat(&[first, second], 1)?.to_f32()?)?;
        if let Some((has_second, alone)) = fallback {
            let otherwise = match self.bases.len() {
                2 => self.transform.apply(alone.fit(1, 2.into(), 0.0)?)?,
                _ => self.transform.apply_to_pair(alone, FirstClass::Negated)?,
            };
            scores = scores.keep_if(has_second, otherwise)?;
        }
        Ok(vec![labels.second_if(decisive.greater(threshold)?)?, scores])
    }
}
