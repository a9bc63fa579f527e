//! The labels of a classifier.

use ulna_core::DataType;
use ulna_import::Result;

use super::attributes::{constant, integers};
use crate::operator::Op;
use crate::value::Value;

#[derive(Clone, Copy)]
pub struct Labels<'b> {
    pub count: usize,
    /// `None` if each label is its position.
    table: Option<Value<'b>>,
}

impl<'b> Labels<'b> {
    /// Reads `classlabels_strings`, or else the attribute that has them as integers.
    pub fn read(op: &Op<'b>, integers_name: &str) -> Result<Self> {
        let (strings, integers) = (op.strings("classlabels_strings")?, integers(op, integers_name)?);
        if let Some(strings) = strings.filter(|strings| strings.elements() > 0) {
            return Ok(Self { count: strings.elements(), table: Some(op.builder.constant(strings)?) });
        }
        require!(!integers.is_empty(), "it has no class labels");
        let count = integers.len();
        if integers.iter().copied().eq(0..count as i64) {
            return Ok(Self { count, table: None });
        }
        Ok(Self { count, table: Some(constant(op.builder, &[count], integers)?) })
    }

    /// The same, but integers are replaced by their positions.
    pub fn without_integers(&self) -> Self {
        Self { count: self.count, table: self.table.filter(|table| table.data_type() != DataType::I64) }
    }

    /// The label of each row's greatest score, or of the first of those.
    pub fn of_greatest(&self, scores: Value<'b>) -> Result<Value<'b>> {
        self.at(scores.arg_max(1)?)
    }

    /// The second label where a column of bools holds, and elsewhere the first.
    pub fn second_if(&self, condition: Value<'b>) -> Result<Value<'b>> {
        self.at(condition.flatten()?.cast(DataType::I64)?)
    }

    pub fn at(&self, positions: Value<'b>) -> Result<Value<'b>> {
        match self.table {
            Some(table) => table.gather(0, positions),
            None => Ok(positions),
        }
    }
}
