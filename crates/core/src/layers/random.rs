use super::operands::{dims, info, of_type};
use super::{Infer, Inferred, Operands};
use crate::dynamic::agree;
use crate::{DataType, Size};

choice! {
    /// What a [`Random`] draws from.
    Distribution {
        /// `f32` from 0 up to, but without, 1.
        1 => Uniform,
        /// `f32` with a mean of 0 and a variance of 1.
        2 => Normal,
        /// Classes, as `I32` unless `I64` is asked for. The shape is `[batch, samples]`, and each row draws by the
        /// softmax of its row of logits. A logit that is not finite is never drawn.
        3 => Categorical,
    }
}

descriptor! {
    /// Pseudorandom numbers from Philox 4×32-10, the generator of TensorFlow and LiteRT.
    ///
    /// Operands: the generator's counter, an `I64` scalar; and for `Categorical`, logits `[batch, classes]`. Results: the
    /// numbers, and the counter after them. Equal operands give equal results, so keep the counter in a
    /// [state](crate::Graph::state) to get new numbers in each run.
    Random {
        /// What is drawn.
        1 => distribution: Distribution,
        /// The dimensions of the numbers.
        2 => shape: Vec<Size> as Vec<usize>;
        /// TensorFlow's `seed` and `seed2`: the generator's key, and which of that key's streams is used.
        3 => seed: [i64; 2] = [0; 2],
    }
}

impl Infer for Random {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([counter], logits) = operands.with_optional()?;
        require!(counter.data_type() == DataType::I64 && counter.dims().is_empty(), "counter {counter} is not int64[]");
        let mut results = match (self.distribution, logits) {
            (Distribution::Categorical, Some(logits)) => {
                of_type("logits", logits, DataType::F32)?;
                let [batch, classes] = dims("logits", logits)?;
                let fits = classes != 0 && matches!(self.shape[..], [rows, _] if agree(rows, batch));
                require!(fits, "logits {logits} do not fit shape {:?}", self.shape);
                operands.positions(&self.shape)?
            }
            (Distribution::Uniform | Distribution::Normal, None) => vec![info(&self.shape, DataType::F32)?],
            _ => return Err("a categorical distribution takes logits, and no other does".into()),
        };
        results.push(counter.clone());
        Ok(results)
    }
}
