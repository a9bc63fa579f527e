use super::operands::{axis, of_type, same_type};
use super::{Infer, Inferred, Movement, Operands};
use crate::dynamic::{agree, may_fit};
use crate::{DataType, Size};

descriptor! {
    /// Operands: cache, rows, \[starts\]. Lengthens a KV cache with stored zeros, and writes the rows into it.
    ///
    /// `starts` is int64: the position of the first row, for each entry of the first axis or for all. Without it, the
    /// rows follow the cache's own. A run fails if they do not fit.
    UpdateCache {
        /// The axis of the positions.
        1 => axis: i32,
        /// The size of that axis in the result.
        2 => length: Size as usize;
    }
}

impl Infer for UpdateCache {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::IndexedUpdate)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([cache, rows], starts) = operands.with_optional()?;
        same_type(cache, rows)?;
        let along = axis(cache, self.axis)?;
        let (old, mut dims) = (cache.dims(), rows.dims().to_vec());
        let is_alike =
            old.rank() == dims.len() && (0..dims.len()).all(|at| at == along || operands.equal(old[at], dims[at]));
        require!(is_alike, "{rows} are no rows of {cache} along axis {along}");
        for operand in [cache, rows] {
            require!(may_fit(operand.dims()[along], self.length), "{operand} is longer than {}", self.length);
        }
        if let Some(starts) = starts {
            of_type("starts", starts, DataType::I64)?;
            let entries = if along == 0 { 1.into() } else { dims[0] };
            let fits = matches!(*starts.dims(), [count] if count == 1 || agree(count, entries));
            require!(fits, "starts {starts} do not fit {rows}");
        }
        dims[along] = self.length;
        operands.moved(dims, cache)
    }
}
