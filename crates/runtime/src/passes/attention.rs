//! Finds attention in what exporters spell out: two products of matrices with a softmax between them.

use ulna_core::layers::BinaryOperation::Add;
use ulna_core::layers::{
    ActivationFunction, Attention, ComparisonOperation, ElementwiseBinary, Reshape, Select, Transpose,
};
use ulna_core::semantics::MASKED;
use ulna_core::{DataType, Dim, Dims, Layer, Node, Size, Tensor, ValueId};

use super::formulas::Term;
use super::{Replacement, Rewriter, only_if};

/// The most layers that are looked through between two parts of the pattern.
const MOST_STEPS: usize = 8;
/// The same from a bias back to the product, where the ways branch. A soft cap takes three.
const MOST_STEPS_TO_PRODUCT: usize = 6;

/// The [axes](Heads::axes) of the two layouts that `Attention` reads.
const BY_HEAD: [usize; 4] = [0, 1, 2, 3];
const BY_POSITION: [usize; 4] = [0, 2, 1, 3];

pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let mixed = Term { graph: rewriter, value: *node.outputs.first()? };
    let values_transposed = product(mixed)?;
    let scores = Scores::behind(mixed.operand(0))?;
    let (queries, keys) = (scores.product.operand(0), scores.product.operand(1));
    rewriter.on_failure("Attention: the number of heads is dynamic");
    let heads = scores.batch_and_heads()?;
    rewriter.on_failure("Attention: its tensors have more than four axes, or differ in their batches or heads");
    let shapes = [&scores.shapes[..], &[scores.product.dims(), mixed.dims()]].concat();
    for shape in &shapes {
        only_if(rewriter.likely_equal(&heads.four_axes(shape, shape.rank())?[..2], &heads.sizes))?;
    }
    let sources = [
        (queries, scores.product, false),
        (keys, scores.product, !product(scores.product)?),
        (mixed.operand(1), mixed, values_transposed),
    ];
    let [queries, keys, values] = sources.map(|(operand, result, is_transposed)| {
        Some(Heads::of(operand, heads.four_axes(&operand.dims(), result.rank())?, is_transposed))
    });
    let sources = earliest_views(rewriter, [queries?, keys?, values?])?;
    let layer =
        reading(&sources, Attention::new(scores.scale).nan_as_zero(scores.nan_as_zero).soft_cap(scores.soft_cap));
    let biases = scores.biases;
    if heads.sizes[1].fixed()? > 1 && shapes.iter().any(|shape| shape.rank() == 3) {
        let product = rewriter.size(Dim::product(&heads.sizes))?;
        only_if(rewriter.equal(&[heads.merged], &[product]))?;
    }
    let mut operands: Vec<_> = sources.iter().map(|source| source.operand(rewriter, node)).collect::<Option<_>>()?;
    if !biases.is_empty() {
        operands.push(sum_of(rewriter, node, biases, heads)?);
    }
    let result = rewriter.add(node, layer, &operands)?;
    // A product broadcasts its left operand along the heads, but attention does not broadcast its queries.
    only_if(rewriter.equal(&rewriter.info(result).dims()[..2], &heads.sizes))?;
    rewriter.add_like(node, Reshape::sized(rewriter.info(node.outputs[0]).dims().to_vec()), &[result])
}

/// An `Attention` that a parser or a program has added does without the transposes, factors and repetitions before it.
pub(super) fn read_operands_in_place(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::Attention(layer) = &node.layer else { return None };
    let [queries, keys, values] = [0, 1, 2].map(|operand| {
        let value = node.inputs[operand];
        let axes = if layer.by_position()[operand] { BY_POSITION } else { BY_HEAD };
        Some(Heads { value, dims: (*rewriter.info(value).dims()).try_into().ok()?, axes, scale: 1.0 })
    });
    let sources = earliest_views(rewriter, [queries?, keys?, values?])?;
    only_if(sources.iter().zip(&node.inputs).any(|(source, &operand)| source.value != operand))?;
    let mut operands: Vec<_> = sources.iter().map(|source| source.operand(rewriter, node)).collect::<Option<_>>()?;
    operands.extend(&node.inputs[3..]);
    rewriter.add_like(node, reading(&sources, layer.clone()), &operands)
}

/// Follows the queries, keys and values back as far as the layer can read them.
fn earliest_views(rewriter: &Rewriter, [mut queries, keys, values]: [Heads; 3]) -> Option<[Heads; 3]> {
    queries.look_through(rewriter, true, false);
    let (mut earlier_keys, mut earlier_values) = (keys, values);
    earlier_keys.look_through(rewriter, true, true);
    earlier_values.look_through(rewriter, false, true);
    if earlier_keys.heads() == earlier_values.heads() {
        return Some([queries, earlier_keys, earlier_values]);
    }
    only_if(rewriter.equal(&[keys.heads()], &[values.heads()]))?;
    Some([queries, keys, values])
}

/// A layer with the layouts and the factors of these views.
fn reading([queries, keys, values]: &[Heads; 3], mut layer: Attention) -> Attention {
    layer.scale = layer.scale * queries.scale * keys.scale;
    layer.queries_by_position = queries.is_by_position();
    layer.keys_by_position = keys.is_by_position();
    layer.values_by_position = values.is_by_position();
    layer
}

/// For a plain product of matrices, whether the right ones are transposed.
fn product(term: Term<'_>) -> Option<bool> {
    let Layer::BatchMatMul(layer) = term.layer()? else { return None };
    (!layer.transpose_x && term.node()?.input(1).data_type() == DataType::F32).then_some(layer.transpose_y)
}

/// The first two axes of the scores.
#[derive(Clone, Copy)]
struct BatchAndHeads {
    sizes: [Size; 2],
    /// The one axis that some exporters make of the two.
    merged: Size,
}

impl BatchAndHeads {
    /// The sizes of something that broadcasts to scores of a rank.
    fn four_axes(self, shape: &[Size], rank: usize) -> Option<[Size; 4]> {
        let padded = [&[Size::from(1); 4][..4usize.checked_sub(shape.len())?], shape].concat();
        let [batch, heads, rows, columns] = padded.try_into().ok()?;
        match (rank, self.sizes) {
            (5.., _) => None,
            _ if rank == 4 || heads == 1 => Some([batch, heads, rows, columns]),
            (_, [_, one]) if one == 1 => Some([heads, one, rows, columns]),
            // Any other dynamic size may turn out to be 1.
            (_, [batch, all]) => (heads == self.merged).then_some([batch, all, rows, columns]),
        }
    }
}

/// What is added to the scores.
enum Bias {
    /// A value, and the rank of the scores that it broadcasts to.
    Values(ValueId, usize),
    /// `fill` replaces the scores where a condition of that rank holds, or where it does not.
    Mask { condition: ValueId, rank: usize, fill: ValueId, where_it_holds: bool },
}

/// The way from the first product to the weights.
struct Scores<'a> {
    product: Term<'a>,
    scale: f32,
    soft_cap: f32,
    biases: Vec<Bias>,
    nan_as_zero: bool,
    /// Those of the weights, and of the scores wherever something is added.
    shapes: Vec<Dims>,
}

impl<'a> Scores<'a> {
    fn behind(weights: Term<'a>) -> Option<Self> {
        let shape = weights.dims();
        let guarded = with_same_matrices(weights, shape)?;
        let softmax = without_nan(guarded).unwrap_or(guarded);
        let Layer::Softmax(layer) = softmax.layer()? else { return None };
        weights.graph.on_failure("Attention: the softmax has a beta, or is not along the last axis");
        only_if(layer.beta == 1.0 && softmax.dims().axis(layer.axis) == Some(softmax.rank() - 1))?;
        let mut this = Self {
            product: softmax.operand(0),
            scale: 1.0,
            soft_cap: 0.0,
            biases: Vec::new(),
            nan_as_zero: softmax != guarded,
            shapes: vec![shape],
        };
        weights.graph.on_failure("Attention: the softmax reads no float32 product with only factors, biases and masks");
        for _ in 0..MOST_STEPS {
            let scores = with_same_matrices(this.product, shape)?;
            this.product = match (product(scores), scores.multiple()) {
                (Some(_), _) => return Some(Self { product: scores, ..this }),
                (_, Some((rest, factor))) => {
                    this.scale *= factor;
                    rest
                }
                _ if this.soft_cap != 0.0 => return None,
                _ if scores.activation(ActivationFunction::TanH).is_some() => {
                    // The factors so far are the cap. Those that follow are the scale over the cap.
                    this.soft_cap = Some(this.scale).filter(|cap| cap.is_normal())?;
                    scores.operand(0)
                }
                _ if this.scale == 1.0 => this.without_bias(scores)?,
                _ => {
                    this.without_bias(scores)?;
                    weights.graph.on_failure("Attention: the scores are scaled after a bias is added");
                    return None;
                }
            };
        }
        None
    }

    fn batch_and_heads(&self) -> Option<BatchAndHeads> {
        let (own, queries) = (self.product.dims(), self.product.operand(0));
        let merged = own.iter().rev().nth(2).copied().unwrap_or(1.into());
        let of_four = [own]
            .into_iter()
            .chain(self.shapes.clone())
            .find(|shape| shape.rank() == 4)
            .or_else(|| unmerged_shape(queries));
        let sizes = of_four.map_or([merged, 1.into()], |shape| [shape[0], shape[1]]);
        (!sizes[1].is_dynamic()).then_some(BatchAndHeads { sizes, merged })
    }

    fn without_bias(&mut self, scores: Term<'a>) -> Option<Term<'a>> {
        let rank = scores.rank();
        self.shapes.push(scores.dims());
        if let Layer::Select(_) = scores.layer()? {
            let masked =
                [1, 2].into_iter().find(|&side| scores.operand(side).number().is_some_and(|fill| fill <= MASKED))?;
            self.biases.push(Bias::Mask {
                condition: scores.operand(0).value,
                rank,
                fill: scores.operand(masked).value,
                where_it_holds: masked == 1,
            });
            return Some(scores.operand(3 - masked));
        }
        let [rest, bias] = scores.either_way(Add).find(|&[rest, _]| comes_from_product(rest, MOST_STEPS_TO_PRODUCT))?;
        self.biases.push(Bias::Values(bias.value, rank));
        Some(rest)
    }
}

/// A value before its reshape, if it has the rows and the columns of `shape` there.
fn with_same_matrices(term: Term<'_>, shape: Dims) -> Option<Term<'_>> {
    let source = term.without_reshapes();
    let is_same = term.graph.likely_equal(source.dims().last_chunk::<2>()?, shape.last_chunk::<2>()?);
    is_same.then_some(source)
}

/// The shape of the queries before an exporter merged their batch and their heads.
fn unmerged_shape(queries: Term<'_>) -> Option<Dims> {
    only_if(queries.without_reshapes().rank() == 4)?;
    with_same_matrices(queries, queries.dims()).map(Term::dims)
}

fn comes_from_product(term: Term<'_>, steps: usize) -> bool {
    let passes = matches!(term.layer(), Some(Layer::ElementwiseBinary(_) | Layer::Reshape(_) | Layer::Select(_)))
        || term.activation(ActivationFunction::TanH).is_some();
    if !passes || steps == 0 {
        return product(term).is_some();
    }
    let operands = term.node().map_or(0, |node| node.inputs.len());
    (0..operands).any(|position| comes_from_product(term.operand(position), steps - 1))
}

/// `x`, of `if x != x { 0 } else { x }`.
fn without_nan(term: Term<'_>) -> Option<Term<'_>> {
    let Layer::Select(_) = term.layer()? else { return None };
    let (test, x) = (term.graph.producer(term.operand(0).value)?, term.operand(2));
    let differs = matches!(test.layer(), Layer::Comparison(layer) if layer.operation == ComparisonOperation::NotEqual);
    (differs && test.inputs == [x.value; 2] && term.operand(1).number()? == 0.0).then_some(x)
}

/// All biases as one of four axes.
fn sum_of(rewriter: &mut Rewriter, node: &Node, biases: Vec<Bias>, heads: BatchAndHeads) -> Option<ValueId> {
    let mut sum = None;
    for bias in biases.into_iter().rev() {
        let (Bias::Values(value, rank) | Bias::Mask { condition: value, rank, .. }) = bias;
        let dims = heads.four_axes(&rewriter.info(value).dims(), rank)?;
        let term = rewriter.add(node, Reshape::sized(dims.to_vec()), &[value])?;
        sum = Some(match (bias, sum) {
            (Bias::Values(..), None) => term,
            (Bias::Values(..), Some(sum)) => rewriter.add(node, ElementwiseBinary::new(Add), &[sum, term])?,
            (Bias::Mask { fill, where_it_holds, .. }, _) => {
                let rest = sum.or_else(|| Some(rewriter.constant(Tensor::from_values([], &[0f32]).ok()?)))?;
                rewriter.add(
                    node,
                    Select::new(),
                    &if where_it_holds { [term, fill, rest] } else { [term, rest, fill] },
                )?
            }
        });
    }
    sum
}

/// Queries, keys or values, as a view of some value.
#[derive(Clone, Copy)]
struct Heads {
    value: ValueId,
    /// What the value is reshaped to.
    dims: [Size; 4],
    /// Which of those are the batch, the heads, the positions and the size.
    axes: [usize; 4],
    /// What it is multiplied by.
    scale: f32,
}

impl Heads {
    fn of(operand: Term<'_>, dims: [Size; 4], is_transposed: bool) -> Self {
        let axes = if is_transposed { [0, 1, 3, 2] } else { BY_HEAD };
        Self { value: operand.value, dims, axes, scale: 1.0 }
    }

    fn heads(self) -> Size {
        self.dims[self.axes[1]]
    }

    fn is_by_position(self) -> bool {
        self.axes == BY_POSITION
    }

    fn is_readable(self) -> bool {
        self.axes == BY_HEAD || self.is_by_position()
    }

    /// Goes back past transposes, and perhaps past factors and the repetition of heads.
    fn look_through(&mut self, graph: &Rewriter, factors: bool, repetition: bool) {
        let mut view = *self;
        for _ in 0..MOST_STEPS {
            let term = Term { graph, value: view.value }.without_reshapes();
            let earlier = match (term.layer(), term.multiple()) {
                (_, Some((rest, factor))) if factors => {
                    Some(Self { value: rest.value, scale: view.scale * factor, ..view })
                }
                (Some(Layer::Transpose(transpose)), _) => view.before_transpose(term, &transpose.sources),
                (Some(Layer::BroadcastTo(_) | Layer::Tile(_)), _) if repetition => view.before_repetition(term),
                _ => None,
            };
            let Some(earlier) = earlier else { break };
            view = earlier;
            if view.is_readable() || !self.is_readable() {
                *self = view;
            }
        }
    }

    fn before_transpose(self, term: Term<'_>, sources: &[usize]) -> Option<Self> {
        let (shape, rewriter) = (term.dims(), term.graph);
        let sources = match *sources {
            [a, b, c, d] if rewriter.likely_equal(&shape, &self.dims) => [a, b, c, d],
            [a, b, c] if self.dims[0] == 1 && rewriter.likely_equal(&shape, &self.dims[1..]) => {
                [0, a + 1, b + 1, c + 1]
            }
            [0, 2, 1] if rewriter.likely_equal(&shape[1..], &self.dims[2..]) => [0, 1, 3, 2],
            _ => return None,
        };
        let mut dims = self.dims;
        (0..4).for_each(|axis| dims[sources[axis]] = self.dims[axis]);
        Some(Self { value: term.operand(0).value, dims, axes: self.axes.map(|axis| sources[axis]), ..self })
    }

    fn before_repetition(self, term: Term<'_>) -> Option<Self> {
        let (axis, [once, repeated]) = (self.axes[1], [term.operand(0).dims(), term.dims()]);
        let (groups, heads) = (repeated.get(axis)?.fixed()?, self.heads().fixed()?);
        only_if(groups > 0 && heads.is_multiple_of(groups))?;
        let (before, after) = (&self.dims[..axis], &self.dims[axis + 1..]);
        only_if(term.graph.likely_equal(&once, &[before, &[groups, 1].map(Size::from), after].concat()))?;
        only_if(
            term.graph.likely_equal(&repeated, &[before, &[groups, heads / groups].map(Size::from), after].concat()),
        )?;
        let mut dims = once.to_vec();
        dims.remove(axis + 1);
        Some(Self { value: term.operand(0).value, dims: dims.try_into().ok()?, ..self })
    }

    fn operand(self, rewriter: &mut Rewriter, node: &Node) -> Option<ValueId> {
        let view = rewriter.add(node, Reshape::sized(self.dims.to_vec()), &[self.value])?;
        if self.is_readable() { Some(view) } else { rewriter.add(node, Transpose::new(self.axes.to_vec()), &[view]) }
    }
}
