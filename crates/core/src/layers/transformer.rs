//! The composite layers of transformers. For a backend that declines one, the runtime expands it into plain layers.

use std::ops::Range;

use super::operands::{dims, of_type};
use super::{Infer, Inferred, Operands};
use crate::dynamic::{agree, may_divide};
use crate::{DataType, Dim, NodeView, TensorInfo};

fn all_f32(operands: &Operands<'_>) -> Result<(), String> {
    operands.inputs.iter().try_for_each(|input| of_type("each operand", input, DataType::F32))
}

descriptor! {
    /// `softmax(scale Q Kᵀ + bias) V`. Operands: queries, keys, values and \[bias\], all `F32`; then starts, if it is causal.
    ///
    /// The first three and the result are `[batch, heads, positions, size]`, and their batches broadcast. Each head of the
    /// keys and values may serve several neighbouring heads of the queries. The bias broadcasts to the scores,
    /// `[batch, heads, queries, keys]`. The starts are `[batch]` or `[1]`, in `I32`: the position of the first query
    /// among the keys, which is the number of keys that a cache held before.
    Attention {
        /// The factor of the products.
        1 => scale: f32;
        /// Whether the queries are `[batch, positions, heads, size]`.
        2 => queries_by_position: bool = false,
        /// The same for the keys.
        3 => keys_by_position: bool = false,
        /// The same for the values.
        4 => values_by_position: bool = false,
        /// Whether a query whose weights are not numbers, as when all keys are masked, gives zeros.
        5 => nan_as_zero: bool = false,
        /// Whether a query sees no key after its own position.
        6 => causal: bool = false,
        /// If it is causal: how many keys a query sees, up to and including its own position; 0 for all.
        7 => window: usize = 0,
        /// Unless it is 0, each score becomes `soft_cap × tanh(score / soft_cap)` before the bias is added.
        8 => soft_cap: f32 = 0.0,
        /// If it is causal and has a bias: whether a second one follows that. The keys that a query does not see then get
        /// this one in place of the first, and are not left out. Exporters mask them so, with the least number, and a
        /// query whose own keys are all padding then attends to the others too.
        9 => hidden_bias: bool = false,
    }
}

impl Attention {
    /// The bias and the starts in a list of all operands.
    pub fn bias_and_starts<T: Copy>(&self, operands: &[T]) -> (Option<T>, Option<T>) {
        match operands.split_last() {
            Some((&starts, others)) if self.causal => (others.get(3).copied(), Some(starts)),
            _ => (operands.get(3).copied(), None),
        }
    }

    /// The [second bias](field@Self::hidden_bias) in that list.
    pub fn bias_of_hidden_keys<T: Copy>(&self, operands: &[T]) -> Option<T> {
        operands.get(4).copied().filter(|_| self.hidden_bias)
    }

    /// Which of `count` keys a query of a causal layer sees, if the first query lies at `start`.
    pub fn visible_keys(&self, start: i32, query: usize, count: usize) -> Range<usize> {
        let end = usize::try_from(i64::from(start) + query as i64 + 1).unwrap_or(0);
        let first = if self.window == 0 { 0 } else { end.saturating_sub(self.window) };
        first.min(count)..end.min(count)
    }

    /// Whether each of the first three operands has its positions before its heads.
    pub fn by_position(&self) -> [bool; 3] {
        [self.queries_by_position, self.keys_by_position, self.values_by_position]
    }

    /// The batch, heads, positions and size of one of those operands, which has four dimensions.
    pub fn sizes<T: Copy>(&self, operand: usize, shape: &[T]) -> [T; 4] {
        if self.by_position()[operand] { [0, 2, 1, 3] } else { [0, 1, 2, 3] }.map(|axis| shape[axis])
    }
}

impl Infer for Attention {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let (found, least) = (operands.inputs.len(), 3 + usize::from(self.causal));
        if self.hidden_bias {
            require!(self.causal, "it has a bias for hidden keys, but is not causal");
            require!(found == 6, "expected 6 operands, found {found}");
        } else {
            require!(found == least || found == least + 1, "expected {least} or {} operands, found {found}", least + 1);
        }
        require!(self.soft_cap == 0.0 || self.soft_cap.is_normal(), "its soft cap cannot be {}", self.soft_cap);
        require!(self.causal || self.window == 0, "it has a window, but is not causal");
        let tensors @ [queries, keys, values] = [0, 1, 2].map(|operand| operands.inputs[operand]);
        let (bias, starts) = self.bias_and_starts(operands.inputs);
        let biases = bias.into_iter().chain(self.bias_of_hidden_keys(operands.inputs));
        for tensor in tensors.into_iter().chain(biases.clone()) {
            of_type("each operand", tensor, DataType::F32)?;
        }
        let sizes =
            |operand: usize| dims::<4>("each operand", tensors[operand]).map(|shape| self.sizes(operand, &shape));
        let ([own, heads, length, size], [of_keys, groups, count, key_size]) = (sizes(0)?, sizes(1)?);
        let [of_values, value_groups, value_count, value_size] = sizes(2)?;
        require!(
            operands.equal(size, key_size) && may_divide(groups, heads),
            "keys {keys} do not fit queries {queries}"
        );
        require!(
            operands.all_equal(&[groups, count], &[value_groups, value_count]),
            "values {values} do not fit keys {keys}"
        );
        let mut batch = operands.broadcast(&operands.broadcast(&[own], &[of_keys])?, &[of_values])?[0];
        for bias in biases {
            let scores = operands.broadcast(&[batch, heads, length, count], &dims::<4>("the bias", bias)?)?;
            require!(
                operands.all_equal(&scores[1..], &[heads, length, count]),
                "the bias {bias} is larger than the scores"
            );
            batch = scores[0];
        }
        if let Some(starts) = starts {
            of_type("the starts", starts, DataType::I32)?;
            batch = operands.broadcast(&[batch], &dims::<1>("the starts", starts)?)?[0];
        }
        operands.computed([batch, heads, length, value_size], queries)
    }

    #[expect(clippy::disallowed_methods, reason = "only fixed layers are counted")]
    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        let ([.., count, size], result) = (self.sizes(1, &node.input(1).shape()), node.output(0).shape());
        let rows = result[..3].iter().product::<usize>() as u64;
        rows.saturating_mul(count as u64).saturating_mul(size as u64 + result[3] as u64)
    }
}

descriptor! {
    /// Gives each row, along the last axis, a mean square of 1. Operands, all `F32`: input, scale, \[bias\]. The last two
    /// have one value for each element of a row.
    LayerNormalization {;
        /// What is added to the mean square.
        1 => epsilon: f32 = 1e-5,
        /// Whether the row's mean is taken off first. If not, it is RMS normalization.
        2 => centered: bool = true,
    }
}

impl Infer for LayerNormalization {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([input, scale], bias) = operands.with_optional()?;
        all_f32(operands)?;
        let fits =
            |row: &TensorInfo| input.dims().last().is_some_and(|&length| operands.all_equal(&row.dims(), &[length]));
        require!(fits(scale) && bias.is_none_or(fits), "its scale or its bias is no row of {input}");
        operands.computed(input.dims(), input)
    }
}

descriptor! {
    /// `x cos + turned sin`, where a row of `turned` is the second half of the input's, negated, and then the first.
    /// Operands, all `F32`: input, cosines, sines. The last two have one shape, and their rows broadcast with the
    /// input's. A row of half the length has one angle for each pair of elements that turn together.
    RotaryEmbedding {;
        /// Whether the pairs are neighbours, and do not lie in two halves: `turned` is `[-x₁, x₀, -x₃, x₂, ...]`.
        1 => interleaved: bool = false,
        /// Unless it is 0, all this holds for so many elements at the start of each row, and the rest stay as they are.
        2 => width: usize = 0,
    }
}

impl RotaryEmbedding {
    /// How many elements are turned in a row of some length.
    pub fn turned<T: From<usize>>(&self, length: T) -> T {
        if self.width == 0 { length } else { self.width.into() }
    }
}

impl Infer for RotaryEmbedding {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, cosines, sines] = operands.exactly()?;
        all_f32(operands)?;
        let lengths = input.dims().last().copied().zip(cosines.dims().last().copied());
        let fits = lengths.is_some_and(|(length, given)| {
            let own = self.turned(length);
            let has_width = self.width == 0 || length.fixed().is_some_and(|length| self.width <= length);
            has_width && may_divide(2, own) && (agree(own, given) || (own / 2).fixed() == Dim::from(given).fixed())
        });
        require!(
            fits && operands.all_equal(&cosines.dims(), &sines.dims()),
            "{cosines} and {sines} do not fit {input}"
        );
        let rows = [&cosines.dims()[..cosines.rank() - 1], &[1.into()]].concat();
        operands.computed(operands.broadcast(&input.dims(), &rows)?, input)
    }
}
