//! A selection of rows moves before the layers that treat each row alike.

use ulna_conformance::Tolerance;
use ulna_core::layers::*;
use ulna_core::{Dim, Graph, Layer, Size, Tensor, ValueId};
use ulna_runtime::{Options, optimize};

use crate::{binary, compile_with, sized};

const TOKENS: usize = 6;

fn ramp(shape: &[usize]) -> Tensor {
    let values = Vec::from_iter((0..shape.iter().product()).map(|at: usize| (at * 7 % 11) as f32 / 8.0 - 0.6));
    Tensor::from_values(shape, &values).unwrap()
}

fn dense(graph: &mut Graph, x: ValueId, shape: [usize; 2]) -> ValueId {
    let weights = graph.constant(ramp(&shape));
    graph.add(FullyConnected::new().keep_dims(true), &[x, weights]).unwrap()
}

/// What lies between a decoder's last two dense layers, besides its residual sum.
#[derive(Clone, Copy, Debug)]
enum Between {
    Nothing,
    /// The sum is an output too.
    Output,
    SoftmaxOfTokens,
    /// A term that differs between batch entries, but not between tokens.
    PartlyBroadcast,
}

/// The end of a decoder, with its tokens and its logits `[2, tokens, 5]`.
fn decoder(between: Between) -> (Graph, Size, ValueId) {
    let mut graph = Graph::new();
    let tokens = graph.dimension("tokens", TOKENS);
    let x = graph.input("x", sized(&[2.into(), tokens, 4.into()]));
    let scales = graph.constant(ramp(&[4]));
    let normalized = graph.add(LayerNormalization::new(), &[x, scales]).unwrap();
    let [gate, up] = [3, 3].map(|outputs| dense(&mut graph, normalized, [outputs, 4]));
    let gated = binary(&mut graph, BinaryOperation::Mul, gate, up);
    let down = dense(&mut graph, gated, [4, 3]);
    let mut sum = binary(&mut graph, BinaryOperation::Add, x, down);
    match between {
        Between::Nothing => {}
        Between::Output => graph.output("sum", sum).unwrap(),
        Between::SoftmaxOfTokens => sum = graph.add(Softmax::new().axis(1), &[sum]).unwrap(),
        Between::PartlyBroadcast => {
            let term = graph.constant(ramp(&[2, 1, 4]));
            sum = binary(&mut graph, BinaryOperation::Mul, sum, term);
        }
    }
    let logits = dense(&mut graph, sum, [5, 4]);
    (graph, tokens, logits)
}

/// Makes a selection the output, checks the answers, and counts the dense layers that still compute all tokens.
fn dense_layers_of_all_tokens(mut graph: Graph, tokens: Size, selection: Layer, operands: &[ValueId]) -> usize {
    let selected = graph.add(selection, operands).unwrap();
    graph.output("selected", selected).unwrap();
    let [found, expected] = [true, false].map(|optimize| {
        let mut options = Options::new(["cpu-ref"]);
        options.optimize = optimize;
        let mut session = compile_with(graph.clone(), &options).unwrap().session().unwrap();
        session.set_input(0, ramp(&[2, TOKENS, 4])).unwrap();
        session.run().unwrap();
        Vec::from_iter(session.outputs().cloned())
    });
    Tolerance::EXACT.check(&found, &expected).unwrap();
    let optimized = optimize(&graph).unwrap();
    let dense_layers = optimized.nodes().filter(|node| matches!(node.layer(), Layer::FullyConnected(_)));
    dense_layers.filter(|node| node.output(0).dims().contains(&tokens)).count()
}

#[test]
fn a_slice_of_the_last_token_moves_up_to_the_first_layer_that_needs_all() {
    use Between::*;
    for (between, expected) in [(Nothing, 0), (Output, 3), (SoftmaxOfTokens, 3), (PartlyBroadcast, 3)] {
        let (mut graph, tokens, logits) = decoder(between);
        let last = graph.size(Dim::from(tokens) - 1).unwrap();
        let slice = Slice::sized(vec![0.into(), last, 0.into()], [2, 1, 5].map(Size::from).to_vec());
        assert_eq!(dense_layers_of_all_tokens(graph, tokens, slice.into(), &[logits]), expected, "{between:?}");
    }
}

#[test]
fn a_gather_moves_unless_it_takes_columns() {
    for (axis, expected) in [(1, 0), (-2, 0), (2, 4), (-1, 4)] {
        let (mut graph, tokens, logits) = decoder(Between::Nothing);
        let index = graph.constant(Tensor::from_values([], &[2]).unwrap());
        let gather = Gather::new().axis(axis).into();
        assert_eq!(dense_layers_of_all_tokens(graph, tokens, gather, &[logits, index]), expected, "axis {axis}");
    }
}

#[test]
fn a_softmax_stays_on_the_rows_whatever_rank_a_gather_gives_them() {
    for softmax in [Layer::from(Softmax::new().axis(2)), LogSoftmax::new().axis(2).into()] {
        for shape in [&[][..], &[1], &[1, 1]] {
            let (mut graph, tokens, logits) = decoder(Between::Nothing);
            let scores = graph.add(softmax.clone(), &[logits]).unwrap();
            let index = graph.constant(Tensor::from_values(shape, &[2]).unwrap());
            let gather = Gather::new().axis(1).into();
            assert_eq!(dense_layers_of_all_tokens(graph, tokens, gather, &[scores, index]), 0, "{shape:?}");
        }
    }
}

#[test]
fn a_strided_slice_moves_unless_it_cuts_or_reverses_the_rows() {
    for (first_column, stride, expected) in [(None, 1, 0), (None, -1, 4), (Some(1), 1, 4)] {
        let (graph, tokens, logits) = decoder(Between::Nothing);
        let slice = StridedSlice::new(vec![0, -1, first_column.unwrap_or(0)], vec![0; 3], vec![1, 1, stride]);
        let begin_mask = if first_column.is_some() { 0b001 } else { 0b101 };
        let slice = slice.begin_mask(begin_mask).end_mask(0b101).shrink_axis_mask(0b010);
        assert_eq!(dense_layers_of_all_tokens(graph, tokens, slice.into(), &[logits]), expected);
    }
}
