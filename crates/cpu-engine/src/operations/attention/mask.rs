//! Which keys can have a weight for a query, and what is added to their scores.

use std::ops::Range;

use ulna_core::semantics::MASKED;
use ulna_core::{NodeView, layers};

use super::{Rows, within};
use crate::task::Task;

/// Beside a key whose bias is greater, a [`MASKED`] one has no weight, whatever their products with the query.
const UNMASKED: f32 = -1e20;
/// Biases are searched so many at a time, which the compiler can vectorize.
const SEARCHED_AT_ONCE: usize = 16;

/// The layout of the operands after the values.
pub struct Mask {
    keys: usize,
    bias: Option<Bias>,
    hidden_bias: Option<Bias>,
    /// The input that has the starts of a causal layer, and their number.
    starts: Option<[usize; 2]>,
}

#[derive(Clone, Copy)]
struct Bias {
    input: usize,
    rows: Rows,
    /// The length of a row: the number of keys, or 1.
    length: usize,
}

impl Bias {
    fn new(node: NodeView<'_>, input: usize) -> Self {
        let shape = node.input(input).shape();
        let strides = [0, 1, 2].map(|axis| if shape[axis] == 1 { 0 } else { shape[axis + 1..].iter().product() });
        Self { input, rows: Rows { strides, len: shape.elements() }, length: shape[3] }
    }

    fn terms(self, all: &[f32], place: [usize; 3]) -> Terms<'_> {
        Terms(&all[self.rows.start(place)..][..self.length])
    }
}

impl Mask {
    pub fn new(layer: &layers::Attention, node: NodeView<'_>, keys: usize) -> Self {
        let inputs = &[0, 1, 2, 3, 4, 5][..node.inputs.len()];
        let (bias, starts) = layer.bias_and_starts(inputs);
        Self {
            keys,
            bias: bias.map(|input| Bias::new(node, input)),
            hidden_bias: layer.bias_of_hidden_keys(inputs).map(|input| Bias::new(node, input)),
            starts: starts.map(|input| [input, node.input(input).elements()]),
        }
    }

    pub fn has_bias(&self) -> bool {
        self.bias.is_some()
    }

    pub fn operands<'a, 't: 'a>(&'a self, task: &Task<'t>) -> MaskOperands<'a> {
        let [bias, hidden_bias] = [self.bias, self.hidden_bias]
            .map(|bias| bias.map_or(&[][..], |bias| task.input(bias.input, 0..bias.rows.len)));
        let starts = self.starts.map_or(&[][..], |[input, count]| task.input(input, 0..count));
        MaskOperands { mask: self, bias, hidden_bias, starts }
    }
}

/// Those operands in a run. One that the layer lacks is empty.
pub struct MaskOperands<'a> {
    mask: &'a Mask,
    bias: &'a [f32],
    hidden_bias: &'a [f32],
    starts: &'a [i32],
}

impl<'a> MaskOperands<'a> {
    pub fn of_row(&self, layer: &layers::Attention, place: [usize; 3]) -> RowMask<'a> {
        let ([batch, _, position], count) = (place, self.mask.keys);
        let visible = match self.starts.get(batch).or(self.starts.first()) {
            Some(&start) => layer.visible_keys(start, position, count),
            None => 0..count,
        };
        let bias = self.mask.bias.map_or(Terms::ZERO, |bias| bias.terms(self.bias, place));
        let unmasked = bias.without_masked_ends(visible.clone());
        if let Some(hidden) = self.mask.hidden_bias {
            let hidden = hidden.terms(self.hidden_bias, place);
            let have_no_weight =
                unmasked.is_some() && hidden.are_masked(0..visible.start) && hidden.are_masked(visible.end..count);
            if !have_no_weight {
                return RowMask { keys: 0..count, bias, hidden: Some((visible, hidden)) };
            }
        }
        RowMask { keys: unmasked.unwrap_or(visible), bias, hidden: None }
    }
}

/// The mask of one query.
pub struct RowMask<'a> {
    /// The keys that can have a weight.
    pub keys: Range<usize>,
    bias: Terms<'a>,
    /// Where keys that the query does not see count all the same: those that it sees, and the bias of the others.
    hidden: Option<(Range<usize>, Terms<'a>)>,
}

impl RowMask<'_> {
    pub const EMPTY: Self = Self { keys: 0..0, bias: Terms::ZERO, hidden: None };

    /// The range of keys that holds those of some queries.
    pub fn keys_of_any(masks: &[Self]) -> Range<usize> {
        let ranges = masks.iter().map(|mask| mask.keys.clone()).filter(|keys| !keys.is_empty());
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    pub fn has_same_bias(&self, other: &Self) -> bool {
        self.hidden.is_none() && other.hidden.is_none() && std::ptr::eq(self.bias.0, other.bias.0)
    }

    /// Writes the bias of some keys at the start of `output`.
    pub fn write_bias(&self, keys: &Range<usize>, output: &mut [f32]) {
        let Some((visible, hidden)) = &self.hidden else { return self.bias.write(keys.clone(), output) };
        hidden.write(keys.clone(), output);
        let visible = within(visible, keys);
        self.bias.write(visible.clone(), &mut output[visible.start - keys.start..]);
    }
}

/// A row of a bias: a number for each key, or one for all.
#[derive(Clone, Copy)]
struct Terms<'a>(&'a [f32]);

impl<'a> Terms<'a> {
    const ZERO: Self = Self(&[0.0]);

    /// The numbers that some keys have between them.
    fn of(self, keys: Range<usize>) -> &'a [f32] {
        if self.0.len() == 1 { &self.0[..keys.len().min(1)] } else { &self.0[keys] }
    }

    fn write(self, keys: Range<usize>, output: &mut [f32]) {
        let output = &mut output[..keys.len()];
        match *self.0 {
            [term] => output.fill(term),
            _ => output.copy_from_slice(&self.0[keys]),
        }
    }

    fn are_masked(self, keys: Range<usize>) -> bool {
        all_masked(self.of(keys))
    }

    /// Some keys without the masked ones at either end, such as padding, if those are sure to have no weight.
    fn without_masked_ends(self, keys: Range<usize>) -> Option<Range<usize>> {
        let terms = self.of(keys.clone());
        let [&first, &last] = [terms.first()?, terms.last()?];
        if first > UNMASKED && last > UNMASKED {
            return Some(keys);
        }
        let chunk = terms.chunks(SEARCHED_AT_ONCE).rposition(|chunk| !all_masked(chunk))?;
        let end = terms.len().min((chunk + 1) * SEARCHED_AT_ONCE);
        let last = terms[..end].iter().rposition(|&term| !all_masked(&[term]))?;
        let start = terms.chunks(SEARCHED_AT_ONCE).position(|chunk| !all_masked(chunk))? * SEARCHED_AT_ONCE;
        (terms[last] > UNMASKED).then(|| keys.start + start..keys.start + last + 1)
    }
}

fn all_masked(terms: &[f32]) -> bool {
    terms.iter().fold(true, |all, &term| all & (term <= MASKED))
}
