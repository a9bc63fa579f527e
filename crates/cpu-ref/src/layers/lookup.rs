use ulna_core::semantics::Keys;
use ulna_core::{Tensor, TensorInfo};

use crate::Result;
use crate::values::from_integers;

pub fn lookup(keys: &Tensor, queries: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (sorted, wanted) = (Keys::of(keys), Keys::of(queries));
    let position = |query: usize| sorted.find(wanted.get(query)).unwrap_or(keys.elements()) as i64;
    from_integers(output, (0..queries.elements()).map(position))
}
