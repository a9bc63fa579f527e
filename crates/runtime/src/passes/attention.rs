//! Finds attention in what exporters spell out: two products of matrices with a softmax between them.

use ulna_core::layers::BinaryOperation::Add;
use ulna_core::layers::{Attention, ComparisonOperation, ElementwiseBinary, Reshape, Select, Transpose};
use ulna_core::semantics::dynamic::is_dynamic;
use ulna_core::{DataType, Layer, Node, Tensor, ValueId};

use super::formulas::{Term, alike};
use super::{Replacement, Rewriter, only_if};

/// The most layers that are looked through between two parts of the pattern.
const MOST_STEPS: usize = 8;
/// Adding a score to a number below this leaves it as it is, so to select it is to add it.
const MASKED: f32 = -1e30;

pub(super) fn fuse(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let mixed = Term { graph: rewriter, value: node.outputs[0] };
    let values_transposed = product(mixed)?;
    let scores = Scores::behind(mixed.operand(0))?;
    let (queries, keys) = (scores.product.operand(0), scores.product.operand(1));
    let heads = batch_and_heads(queries)?;
    only_if(scores.shapes.iter().all(|shape| four_axes(shape, heads).is_some_and(|dims| alike(&dims[..2], &heads))))?;
    let sources = [(queries, false), (keys, !product(scores.product)?), (mixed.operand(1), values_transposed)];
    let [queries, keys, values] = sources.map(|(operand, is_transposed)| Heads::of(operand, heads, is_transposed));
    let mut sources = [queries?, keys?, values?];
    sources[0].look_through(rewriter, true, false);
    let unshared = sources;
    sources[1].look_through(rewriter, true, true);
    sources[2].look_through(rewriter, false, true);
    if sources[1].heads() != sources[2].heads() {
        sources = unshared;
    }

    let [queries, keys, values] = sources.map(|source| source.is_by_position());
    let layer = Attention::new(scores.scale * sources[0].scale * sources[1].scale).nan_as_zero(scores.nan_as_zero);
    let layer = layer.queries_by_position(queries).keys_by_position(keys).values_by_position(values);
    let biases = scores.biases;
    let mut operands: Vec<_> = sources.iter().map(|source| source.operand(rewriter, node)).collect::<Option<_>>()?;
    if !biases.is_empty() {
        operands.push(sum_of(rewriter, node, biases, heads)?);
    }
    let result = rewriter.add(node, layer, &operands)?;
    rewriter.add_like(node, Reshape::new(rewriter.info(node.outputs[0]).shape().to_vec()), &[result])
}

/// For a plain product of matrices, whether the right ones are transposed.
fn product(term: Term<'_>) -> Option<bool> {
    let Layer::BatchMatMul(layer) = term.layer()? else { return None };
    (!layer.transpose_x && term.node()?.input(1).data_type() == DataType::F32).then_some(layer.transpose_y)
}

/// Some exporters make one axis of the two.
fn batch_and_heads(queries: Term<'_>) -> Option<[usize; 2]> {
    let found = match (&*queries.shape(), &*queries.without_reshapes().shape()) {
        (&[batch, heads, _, _], _) => [batch, heads],
        ([_, own @ ..], &[batch, heads, length, size]) if alike(own, &[length, size]) => [batch, heads],
        (&[all, _, _], _) => [all, 1],
        _ => return None,
    };
    (!is_dynamic(found[1])).then_some(found)
}

fn four_axes(shape: &[usize], [batch, heads]: [usize; 2]) -> Option<[usize; 4]> {
    match *shape {
        [1, rows, columns] | [rows, columns] => Some([1, 1, rows, columns]),
        [_, rows, columns] => Some([batch, heads, rows, columns]),
        _ => shape.try_into().ok(),
    }
}

/// What is added to the scores.
enum Bias {
    /// A value, and the rank of the scores that it broadcasts to.
    Values(ValueId, usize),
    /// A condition, what is added where it holds and where it does not, and that rank.
    Mask(ValueId, [f32; 2], usize),
}

/// The way from the first product to the weights.
struct Scores<'a> {
    product: Term<'a>,
    scale: f32,
    biases: Vec<Bias>,
    nan_as_zero: bool,
    /// Those of the weights, and of the scores wherever something is added.
    shapes: Vec<Vec<usize>>,
}

impl<'a> Scores<'a> {
    fn behind(weights: Term<'a>) -> Option<Self> {
        let shape = weights.shape();
        let same_matrices = |term: Term<'a>| {
            let (source, own) = (term.without_reshapes(), term.without_reshapes().shape());
            (own.rank() >= 2 && alike(&own[own.rank() - 2..], &shape[shape.rank() - 2..])).then_some(source)
        };
        let guarded = same_matrices(weights)?;
        let softmax = without_nan(guarded).unwrap_or(guarded);
        let Layer::Softmax(layer) = softmax.layer()? else { return None };
        only_if(layer.beta == 1.0 && softmax.shape().axis(layer.axis) == Some(softmax.shape().rank() - 1))?;
        let (scale, nan_as_zero, shapes) = (1.0, softmax != guarded, vec![shape.to_vec()]);
        let mut this = Self { product: softmax.operand(0), scale, biases: Vec::new(), nan_as_zero, shapes };
        for _ in 0..MOST_STEPS {
            let scores = same_matrices(this.product)?;
            this.product = match (product(scores), scores.multiple()) {
                (Some(_), _) => return Some(Self { product: scores, ..this }),
                (_, Some((rest, factor))) => {
                    this.scale *= factor;
                    rest
                }
                _ => this.without_bias(scores).filter(|_| this.scale == 1.0)?,
            };
        }
        None
    }

    fn without_bias(&mut self, scores: Term<'a>) -> Option<Term<'a>> {
        let rank = scores.shape().rank();
        self.shapes.push(scores.shape().to_vec());
        if let Layer::Select(_) = scores.layer()? {
            let masked =
                [1, 2].into_iter().find(|&side| scores.operand(side).number().is_some_and(|fill| fill <= MASKED))?;
            let terms = [1, 2].map(|side| scores.operand(side).number().filter(|_| side == masked).unwrap_or(0.0));
            self.biases.push(Bias::Mask(scores.operand(0).value, terms, rank));
            return Some(scores.operand(3 - masked));
        }
        let [rest, bias] = scores.either_way(Add).find(|&[rest, _]| comes_from_product(rest, MOST_STEPS / 2))?;
        self.biases.push(Bias::Values(bias.value, rank));
        Some(rest)
    }
}

fn comes_from_product(term: Term<'_>, steps: usize) -> bool {
    let passes = matches!(term.layer(), Some(Layer::ElementwiseBinary(_) | Layer::Reshape(_) | Layer::Select(_)));
    let operands = term.node().filter(|_| passes && steps > 0).map_or(0, |node| node.inputs.len());
    product(term).is_some() || (0..operands).any(|position| comes_from_product(term.operand(position), steps - 1))
}

/// `x`, of `if x != x { 0 } else { x }`.
fn without_nan(term: Term<'_>) -> Option<Term<'_>> {
    let Layer::Select(_) = term.layer()? else { return None };
    let (test, x) = (term.graph.producer(term.operand(0).value)?, term.operand(2));
    let differs = matches!(test.layer(), Layer::Comparison(layer) if layer.operation == ComparisonOperation::NotEqual);
    (differs && test.inputs == [x.value; 2] && term.operand(1).number()? == 0.0).then_some(x)
}

/// All biases as one of four axes.
fn sum_of(rewriter: &mut Rewriter, node: &Node, biases: Vec<Bias>, heads: [usize; 2]) -> Option<ValueId> {
    let mut sum = None;
    for bias in biases {
        let (value, rank) = match bias {
            Bias::Values(value, rank) => (value, rank),
            Bias::Mask(condition, terms, rank) => {
                let [then, otherwise] =
                    terms.map(|term| Tensor::from_values([], &[term]).ok().map(|one| rewriter.constant(one)));
                (rewriter.add(node, Select::new(), &[condition, then?, otherwise?])?, rank)
            }
        };
        let shape = rewriter.info(value).shape();
        let dims = four_axes(&[&vec![1; rank - shape.rank()][..], &shape].concat(), heads)?;
        let term = rewriter.add(node, Reshape::new(dims.to_vec()), &[value])?;
        sum = Some(sum.map_or(Some(term), |sum| rewriter.add(node, ElementwiseBinary::new(Add), &[sum, term]))?);
    }
    sum
}

/// Queries, keys or values, as a view of some value.
#[derive(Clone, Copy)]
struct Heads {
    value: ValueId,
    /// What the value is reshaped to.
    dims: [usize; 4],
    /// Which of those are the batch, the heads, the positions and the size.
    axes: [usize; 4],
    /// What it is multiplied by.
    scale: f32,
}

impl Heads {
    fn of(operand: Term<'_>, heads: [usize; 2], is_transposed: bool) -> Option<Self> {
        let axes = if is_transposed { [0, 1, 3, 2] } else { [0, 1, 2, 3] };
        Some(Self { value: operand.value, dims: four_axes(&operand.shape(), heads)?, axes, scale: 1.0 })
    }

    fn heads(self) -> usize {
        self.dims[self.axes[1]]
    }

    fn is_by_position(self) -> bool {
        self.axes == [0, 2, 1, 3]
    }

    fn is_readable(self) -> bool {
        self.axes == [0, 1, 2, 3] || self.is_by_position()
    }

    /// Goes back past transposes, and perhaps past factors and the repetition of heads.
    fn look_through(&mut self, graph: &Rewriter, factors: bool, repetition: bool) {
        let mut view = *self;
        for _ in 0..MOST_STEPS {
            let term = Term { graph, value: view.value }.without_reshapes();
            let earlier = match (term.layer(), term.multiple().filter(|_| factors)) {
                (_, Some((rest, factor))) => Some(Self { value: rest.value, scale: view.scale * factor, ..view }),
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
        let shape = term.shape();
        let sources = match *sources {
            [a, b, c, d] if alike(&shape, &self.dims) => [a, b, c, d],
            [a, b, c] if self.dims[0] == 1 && alike(&shape, &self.dims[1..]) => [0, a + 1, b + 1, c + 1],
            [0, 2, 1] if alike(&shape[1..], &self.dims[2..]) => [0, 1, 3, 2],
            _ => return None,
        };
        let mut dims = self.dims;
        (0..4).for_each(|axis| dims[sources[axis]] = self.dims[axis]);
        Some(Self { value: term.operand(0).value, dims, axes: self.axes.map(|axis| sources[axis]), ..self })
    }

    fn before_repetition(self, term: Term<'_>) -> Option<Self> {
        let (axis, [once, repeated]) = (self.axes[1], [term.operand(0).shape(), term.shape()]);
        let groups = *repeated.get(axis).filter(|&&groups| groups > 0 && self.heads().is_multiple_of(groups))?;
        let with = |times: usize| [&self.dims[..axis], &[groups, times], &self.dims[axis + 1..]].concat();
        only_if(alike(&once, &with(1)) && alike(&repeated, &with(self.heads() / groups)))?;
        // What is dynamic may be repeated too, so the sizes are the operand's own.
        let mut dims = once.to_vec();
        dims.remove(axis + 1);
        Some(Self { value: term.operand(0).value, dims: dims.try_into().ok()?, ..self })
    }

    fn operand(self, rewriter: &mut Rewriter, node: &Node) -> Option<ValueId> {
        let view = rewriter.add(node, Reshape::new(self.dims.to_vec()), &[self.value])?;
        if self.is_readable() { Some(view) } else { rewriter.add(node, Transpose::new(self.axes.to_vec()), &[view]) }
    }
}
