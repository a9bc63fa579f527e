//! The plain layers that each composite layer stands for. All shapes are fixed.

#![expect(clippy::disallowed_methods, reason = "composites are expanded once their shapes are known")]

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::ops::Range;

use ulna_core::layers::BinaryOperation::{Add, Div, Maximum, Minimum, Mul, Sub};
use ulna_core::layers::*;
use ulna_core::{DataType, Layer, NodeView, Shape, Tensor, ValueId};

use super::normalization::plain_group_normalization;
use super::{Replacement, Rewriter, only_if};

/// Whether a layer has an expansion.
pub(crate) fn is_composite(node: NodeView<'_>) -> bool {
    use ActivationFunction::{Gelu, GeluTanH, HardSwish};
    match node.layer() {
        Layer::Attention(_) | Layer::DynamicQuantize(_) | Layer::LayerNormalization(_) | Layer::RotaryEmbedding(_) => {
            true
        }
        Layer::GroupNormalization(_) => true,
        Layer::WeightedGather(_) => node.input(0).data_type() == DataType::F32,
        Layer::GatherElements(_) => node.constant(1).is_some(),
        Layer::Activation(layer) => {
            matches!(layer.function, Gelu | GeluTanH | HardSwish)
                && node.input_infos().chain(node.output_infos()).all(|info| info.data_type() == DataType::F32)
        }
        _ => false,
    }
}

/// Adds the plain layers for a composite of the old graph, whose operands are now `inputs`. Gives their results.
pub(super) fn expand(rewriter: &mut Rewriter, composite: NodeView<'_>, inputs: &[ValueId]) -> Replacement {
    let mut expansion = Expansion { rewriter, composite };
    let result = match composite.layer() {
        Layer::DynamicQuantize(_) => return expansion.dynamic_quantize(inputs[0]),
        Layer::Attention(layer) => expansion.attention(layer, inputs),
        Layer::LayerNormalization(layer) => expansion.layer_normalization(layer, inputs),
        Layer::RotaryEmbedding(layer) => expansion.rotary_embedding(layer, inputs),
        Layer::GroupNormalization(layer) => plain_group_normalization(expansion.rewriter, &composite, layer, inputs),
        Layer::WeightedGather(layer) => expansion.weighted_gather(layer, inputs),
        Layer::GatherElements(layer) => expansion.gather_elements(layer, inputs[0]),
        Layer::Activation(layer) => expansion.gated_activation(layer.function, inputs[0]),
        _ => None,
    };
    Some(vec![result?])
}

struct Expansion<'a> {
    rewriter: &'a mut Rewriter,
    /// The new layers take its name.
    composite: NodeView<'a>,
}

impl Expansion<'_> {
    fn attention(&mut self, layer: &Attention, inputs: &[ValueId]) -> Option<ValueId> {
        let heads = self.composite.output(0).shape()[1];
        let queries = self.by_head(inputs[0], layer.queries_by_position, heads)?;
        let keys = self.by_head(inputs[1], layer.keys_by_position, heads)?;
        let values = self.by_head(inputs[2], layer.values_by_position, heads)?;

        let mut scores = self.add(BatchMatMul::new().transpose_y(true), &[queries, keys])?;
        if layer.scale != 1.0 {
            scores = self.with_number(Mul, scores, layer.scale)?;
        }
        if layer.soft_cap != 0.0 {
            let squash = Activation::new(ActivationFunction::TanH).a(layer.soft_cap).b(layer.soft_cap.recip());
            scores = self.add(squash, &[scores])?;
        }
        let (bias, starts) = layer.bias_and_starts(inputs);
        let unbiased = scores;
        if let Some(bias) = bias {
            scores = self.binary(Add, scores, bias)?;
        }
        if let Some(starts) = starts {
            let is_visible = self.causal_mask(scores, starts, layer.window)?;
            let hidden = match layer.bias_of_hidden_keys(inputs) {
                Some(bias) => self.binary(Add, unbiased, bias)?,
                None => self.number(f32::NEG_INFINITY)?,
            };
            scores = self.add(Select::new(), &[is_visible, scores, hidden])?;
        }
        let mut weights = self.add(Softmax::new(), &[scores])?;
        if layer.nan_as_zero {
            let is_nan = self.add(Comparison::new(ComparisonOperation::NotEqual), &[weights, weights])?;
            let zero = self.number(0.0)?;
            weights = self.add(Select::new(), &[is_nan, zero, weights])?;
        }
        self.add(BatchMatMul::new(), &[weights, values])
    }

    /// For each of the scores, whether its query sees its key.
    fn causal_mask(&mut self, scores: ValueId, starts: ValueId, window: usize) -> Option<ValueId> {
        let [_, _, queries, keys] = (*self.shape(scores)).try_into().ok()?;
        let starts = self.add(Reshape::new(vec![self.shape(starts)[0], 1, 1, 1]), &[starts])?;
        let offsets = self.integers(&[queries, 1], 0..queries)?;
        let own = self.binary(Add, starts, offsets)?;
        let positions = self.integers(&[keys], 0..keys)?;
        let mut is_visible = self.add(Comparison::new(ComparisonOperation::LessOrEqual), &[positions, own])?;
        if window > 0 {
            let expiries = self.integers(&[keys], (0..keys).map(|key| key.saturating_add(window)))?;
            let is_recent = self.add(Comparison::new(ComparisonOperation::Greater), &[expiries, own])?;
            is_visible = self.add(LogicalBinary::new(LogicalBinaryOperation::LogicalAnd), &[is_visible, is_recent])?;
        }
        Some(is_visible)
    }

    /// An operand of attention as `[batch, heads, positions, size]`, with a copy of each head that several share.
    fn by_head(&mut self, mut operand: ValueId, is_by_position: bool, heads: usize) -> Option<ValueId> {
        if is_by_position {
            operand = self.add(Transpose::new(vec![0, 2, 1, 3]), &[operand])?;
        }
        let [batch, groups, positions, size] = (*self.shape(operand)).try_into().ok()?;
        // The products broadcast a single head.
        if groups == heads || groups == 1 {
            return Some(operand);
        }
        let once = self.add(Reshape::new(vec![batch, groups, 1, positions * size]), &[operand])?;
        let repeated = self.add(Tile::new(vec![1, 1, heads.checked_div(groups)?, 1]), &[once])?;
        self.add(Reshape::new(vec![batch, heads, positions, size]), &[repeated])
    }

    fn layer_normalization(&mut self, layer: &LayerNormalization, inputs: &[ValueId]) -> Option<ValueId> {
        let row_mean = Reduce::new(ReduceOperation::Mean).axes(Some(vec![-1])).keep_dims(true);
        let mut deviations = inputs[0];
        if layer.centered {
            let mean = self.add(row_mean.clone(), &[inputs[0]])?;
            deviations = self.binary(Sub, inputs[0], mean)?;
        }
        let squares = self.binary(Mul, deviations, deviations)?;
        let variance = self.add(row_mean, &[squares])?;
        let variance = self.with_number(Add, variance, layer.epsilon)?;
        let inverse_deviation = self.add(ElementwiseUnary::new(UnaryOperation::Rsqrt), &[variance])?;
        let normalized = self.binary(Mul, deviations, inverse_deviation)?;
        let scaled = self.binary(Mul, normalized, inputs[1])?;
        match inputs.get(2) {
            Some(&bias) => self.binary(Add, scaled, bias),
            None => Some(scaled),
        }
    }

    fn rotary_embedding(&mut self, layer: &RotaryEmbedding, inputs: &[ValueId]) -> Option<ValueId> {
        let length = *self.shape(inputs[0]).last()?;
        let width = layer.turned(length);
        let x = self.columns(inputs[0], 0..width)?;
        let [mut cosines, mut sines] = [inputs[1], inputs[2]];
        if self.shape(cosines).last() != Some(&width) {
            cosines = self.join_pairs(layer, [cosines, cosines])?;
            sines = self.join_pairs(layer, [sines, sines])?;
        }
        let [firsts, seconds] = self.split_pairs(layer, x)?;
        let negated = self.add(ElementwiseUnary::new(UnaryOperation::Neg), &[seconds])?;
        let turned = self.join_pairs(layer, [negated, firsts])?;
        let straight = self.binary(Mul, x, cosines)?;
        let crossed = self.binary(Mul, turned, sines)?;
        let front = self.binary(Add, straight, crossed)?;
        if width == length {
            return Some(front);
        }
        let mut rest = self.columns(inputs[0], width..length)?;
        let rows = self.shape(front);
        let shape = [&rows[..rows.rank() - 1], &[length - width]].concat();
        if *self.shape(rest) != *shape {
            rest = self.add(BroadcastTo::new(shape), &[rest])?;
        }
        self.add(Concat::new(-1), &[front, rest])
    }

    /// The first and the second element of each pair that a rotary embedding turns.
    fn split_pairs(&mut self, layer: &RotaryEmbedding, x: ValueId) -> Option<[ValueId; 2]> {
        let mut shape = self.shape(x).to_vec();
        let half = shape.pop()? / 2;
        if !layer.interleaved {
            return Some([self.columns(x, 0..half)?, self.columns(x, half..2 * half)?]);
        }
        shape.push(half);
        let pairs = self.add(Reshape::new(vec![shape.iter().product(), 2]), &[x])?;
        let [firsts, seconds] = [self.columns(pairs, 0..1)?, self.columns(pairs, 1..2)?];
        Some([self.add(Reshape::new(shape.clone()), &[firsts])?, self.add(Reshape::new(shape), &[seconds])?])
    }

    /// The reverse of [`Self::split_pairs`].
    fn join_pairs(&mut self, layer: &RotaryEmbedding, parts: [ValueId; 2]) -> Option<ValueId> {
        if !layer.interleaved {
            return self.add(Concat::new(-1), &parts);
        }
        let mut shape = self.shape(parts[0]).to_vec();
        let column = Reshape::new(vec![shape.iter().product(), 1]);
        let columns = [self.add(column.clone(), &parts[..1])?, self.add(column, &parts[1..])?];
        let pairs = self.add(Concat::new(-1), &columns)?;
        *shape.last_mut()? *= 2;
        self.add(Reshape::new(shape), &[pairs])
    }

    /// A range of each row.
    fn columns(&mut self, x: ValueId, range: Range<usize>) -> Option<ValueId> {
        let mut size = self.shape(x).to_vec();
        let last = size.len() - 1;
        if size[last] == range.len() {
            return Some(x);
        }
        size[last] = range.len();
        let mut begin = vec![0; size.len()];
        begin[last] = range.start;
        self.add(Slice::new(begin, size), &[x])
    }

    fn dynamic_quantize(&mut self, x: ValueId) -> Replacement {
        let axes = Some(Vec::from_iter(0..self.shape(x).rank() as i32));
        let least = self.add(Reduce::new(ReduceOperation::Min).axes(axes.clone()).keep_dims(false), &[x])?;
        let greatest = self.add(Reduce::new(ReduceOperation::Max).axes(axes).keep_dims(false), &[x])?;
        let least = self.with_number(Minimum, least, 0.0)?;
        let greatest = self.with_number(Maximum, greatest, 0.0)?;
        let range = self.binary(Sub, greatest, least)?;
        let step = self.with_number(Div, range, 255.0)?;
        let is_all_zero = self.add(Comparison::new(ComparisonOperation::Equal), &[least, greatest])?;
        let one = self.number(1.0)?;
        let scale = self.add(Select::new(), &[is_all_zero, one, step])?;

        let (round, byte) = (ElementwiseUnary::new(UnaryOperation::Round), Clamp { min: 0.0, max: 255.0 });
        let below_zero = self.with_number(Mul, least, -1.0)?;
        let zero_point = self.add(ElementwiseBinary::new(Div).clamp(byte), &[below_zero, scale])?;
        let zero_point = self.add(round.clone(), &[zero_point])?;
        let scaled = self.binary(Div, x, scale)?;
        let rounded = self.add(round, &[scaled])?;
        let bytes = self.add(ElementwiseBinary::new(Add).clamp(byte), &[rounded, zero_point])?;
        Some(vec![self.cast_to_u8(bytes)?, scale, self.cast_to_u8(zero_point)?])
    }

    fn cast_to_u8(&mut self, floats: ValueId) -> Option<ValueId> {
        self.rewriter.add_as(&self.composite, Cast::new(), &[floats], &[DataType::U8.into()])?.pop()
    }

    fn weighted_gather(&mut self, layer: &WeightedGather, inputs: &[ValueId]) -> Option<ValueId> {
        let shape = self.shape(inputs[0]);
        let [outer, length, inner] = shape.around(shape.axis(layer.axis)?);
        let [batch, taps, size] = self.shape(inputs[1]).around(1);
        let blocks = outer.checked_div(batch)?;
        let slices = self.add(Reshape::new(vec![batch, blocks, length, inner]), &[inputs[0]])?;
        let gathered = self.add(Gather::new().axis(2).batch_dims(1), &[slices, inputs[1]])?;
        let weights = self.add(Reshape::new(vec![batch, 1, taps, size, 1]), &[inputs[2]])?;
        let terms = self.binary(Mul, gathered, weights)?;
        let sums = self.add(Reduce::new(ReduceOperation::Sum).axes(Some(vec![2])), &[terms])?;
        self.add(Reshape::new(self.composite.output(0).shape().to_vec()), &[sums])
    }

    /// Constant indices become positions in the flat input.
    fn gather_elements(&mut self, layer: &GatherElements, x: ValueId) -> Option<ValueId> {
        let (shape, indices) = (self.shape(x), self.composite.constant(1)?);
        let axis = shape.axis(layer.axis)?;
        let [_, length, inner] = shape.around(axis);
        let block = indices.shape()[axis] * inner;
        let mut positions = Vec::with_capacity(indices.elements());
        for (at, index) in indices.to_i64().into_iter().enumerate() {
            only_if((-(length as i64)..length as i64).contains(&index))?;
            positions.push((at / block * length + index.rem_euclid(length as i64) as usize) * inner + at % inner);
        }
        let positions = self.integers(&indices.shape(), positions.into_iter())?;
        let flat = self.add(Reshape::new(vec![shape.elements()]), &[x])?;
        self.add(Gather::new(), &[flat, positions])
    }

    /// Each of these is `x` times a gate that rises from 0 to 1.
    fn gated_activation(&mut self, function: ActivationFunction, x: ValueId) -> Option<ValueId> {
        let centered_gate = match function {
            ActivationFunction::HardSwish => self.with_number(Mul, x, 1.0 / 6.0)?,
            ActivationFunction::Gelu => {
                let argument = self.with_number(Mul, x, FRAC_1_SQRT_2)?;
                let erf = self.add(ElementwiseUnary::new(UnaryOperation::Erf), &[argument])?;
                self.with_number(Mul, erf, 0.5)?
            }
            ActivationFunction::GeluTanH => {
                let square = self.binary(Mul, x, x)?;
                let cube = self.binary(Mul, square, x)?;
                let correction = self.with_number(Mul, cube, 0.044_715)?;
                let sum = self.binary(Add, x, correction)?;
                let argument = self.with_number(Mul, sum, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?;
                let tanh = self.add(Activation::new(ActivationFunction::TanH), &[argument])?;
                self.with_number(Mul, tanh, 0.5)?
            }
            _ => return None,
        };
        let half = self.number(0.5)?;
        let gate = self.add(ElementwiseBinary::new(Add).clamp(Clamp { min: 0.0, max: 1.0 }), &[centered_gate, half])?;
        self.binary(Mul, x, gate)
    }

    fn shape(&self, value: ValueId) -> Shape {
        self.rewriter.info(value).shape()
    }

    fn add(&mut self, layer: impl Into<Layer>, inputs: &[ValueId]) -> Option<ValueId> {
        self.rewriter.add(&self.composite, layer, inputs)
    }

    fn binary(&mut self, operation: BinaryOperation, left: ValueId, right: ValueId) -> Option<ValueId> {
        self.add(ElementwiseBinary::new(operation), &[left, right])
    }

    fn with_number(&mut self, operation: BinaryOperation, value: ValueId, number: f32) -> Option<ValueId> {
        let number = self.number(number)?;
        self.binary(operation, value, number)
    }

    /// A constant of `I32`, whose numbers saturate.
    fn integers(&mut self, shape: &[usize], numbers: impl Iterator<Item = usize>) -> Option<ValueId> {
        let numbers = Vec::from_iter(numbers.map(|number| i32::try_from(number).unwrap_or(i32::MAX)));
        Some(self.rewriter.constant(Tensor::from_values(shape, &numbers).ok()?))
    }

    fn number(&mut self, number: f32) -> Option<ValueId> {
        Some(self.rewriter.constant(Tensor::from_values([], &[number]).ok()?))
    }
}
