//! Tables of keys and values, in the form that a [`Lookup`](ulna_core::layers::Lookup) and a `Gather` read.

use ulna_core::semantics::Keys;
use ulna_core::{Tensor, TensorInfo};

use crate::{ParseBudget, Result};

/// The scratch memory for sorting one key.
const BYTES_PER_KEY: u64 = 24;

/// Distinct keys in ascending order, and their values.
pub struct SortedTable {
    /// A vector.
    pub keys: Tensor,
    /// A vector.
    pub values: Tensor,
}

impl SortedTable {
    /// A key that is listed several times has its first value.
    pub fn first_of_each(keys: &Tensor, values: &Tensor, budget: &ParseBudget) -> Result<Self> {
        Self::new(keys, values, budget, |equal| equal[0])
    }

    /// A key that is listed several times has its last value.
    pub fn last_of_each(keys: &Tensor, values: &Tensor, budget: &ParseBudget) -> Result<Self> {
        Self::new(keys, values, budget, |equal| equal[equal.len() - 1])
    }

    fn new(keys: &Tensor, values: &Tensor, budget: &ParseBudget, choose: fn(&[usize]) -> usize) -> Result<Self> {
        require!(keys.elements() == values.elements(), "keys {} do not fit values {}", keys.info(), values.info());
        budget.tensor(keys.info(), BYTES_PER_KEY)?;
        budget.tensor(values.info(), 0)?;
        let order = Keys::of(keys);
        let sorted = order.sorted_positions();
        let kept = Vec::from_iter(sorted.chunk_by(|&a, &b| order.get(a) == order.get(b)).map(choose));
        Ok(Self { keys: keys.select(&kept)?, values: values.select(&kept)? })
    }

    /// The same with one more value at the end, where a lookup points for a key that is missing.
    pub fn with_default(self, default: &Tensor) -> Result<Self> {
        let (values, data_type) = (&self.values, self.values.data_type());
        require!(
            (default.data_type(), default.elements()) == (data_type, 1),
            "its default {} is not one {data_type}",
            default.info()
        );
        let info = TensorInfo::new([values.elements() + 1], data_type)?;
        let values = if data_type.is_object() {
            Tensor::from_objects(info, [values.objects(), default.objects()].concat())?
        } else {
            Tensor::from_buffer(info, [values.bytes(), default.bytes()].concat().into())?
        };
        Ok(Self { values, ..self })
    }
}
