//! Soft caps and the rarer rotary embeddings are fused where a model spells them out, and near misses keep their answers.

use ulna_conformance::Tolerance;
use ulna_core::layers::BinaryOperation::{Add, Div, Mul};
use ulna_core::layers::*;
use ulna_core::{Graph, Layer, Tensor, ValueId};
use ulna_runtime::{Options, optimize};

use crate::{binary, compile_with, floats, session};

/// The layers of the optimized graph, whose answer is first held to that of the plain one.
fn fused_layers(mut graph: Graph, result: ValueId) -> Vec<Layer> {
    graph.output("y", result).unwrap();
    let mut options = Options::new(["cpu-ref"]);
    options.optimize = false;
    let mut sessions = [compile_with(graph.clone(), &options).unwrap().session().unwrap(), session(graph.clone())];
    for session in &mut sessions {
        let mut random = fastrand::Rng::with_seed(1);
        for (position, input) in graph.inputs().iter().enumerate() {
            let info = graph.info(input.value);
            let numbers = Vec::from_iter((0..info.elements()).map(|_| random.f32() * 4.0 - 2.0));
            session.set_input(position, Tensor::from_f32(info.clone(), &numbers).unwrap()).unwrap();
        }
        session.run().unwrap();
    }
    assert_eq!(Tolerance::LAYER.check(sessions[1].outputs(), &Vec::from_iter(sessions[0].outputs().cloned())), Ok(()));
    optimize(&graph).unwrap().nodes().map(|node| node.layer().clone()).collect()
}

fn with_number(graph: &mut Graph, operation: BinaryOperation, value: ValueId, number: f32) -> ValueId {
    let number = graph.constant(Tensor::from_values([], &[number]).unwrap());
    binary(graph, operation, value, number)
}

#[test]
fn a_soft_cap_is_fused_unless_it_follows_the_bias() {
    for is_bias_first in [false, true] {
        let mut graph = Graph::new();
        let [x, bias] = [("x", 4), ("bias", 5)].map(|(name, size)| graph.input(name, floats(&[1, 2, 5, size])));
        let mut scores = graph.add(BatchMatMul::new().transpose_y(true), &[x, x]).unwrap();
        scores = with_number(&mut graph, Mul, scores, 0.5);
        if is_bias_first {
            scores = binary(&mut graph, Add, scores, bias);
        }
        scores = with_number(&mut graph, Div, scores, 2.0);
        scores = graph.add(Activation::new(ActivationFunction::TanH), &[scores]).unwrap();
        scores = with_number(&mut graph, Mul, scores, 2.0);
        scores = binary(&mut graph, Add, scores, bias);
        let weights = graph.add(Softmax::new(), &[scores]).unwrap();
        let mixed = graph.add(BatchMatMul::new(), &[weights, x]).unwrap();
        let is_fused = fused_layers(graph, mixed) == [Attention::new(0.5).soft_cap(2.0).into()];
        assert_eq!(is_fused, !is_bias_first);
    }
}

fn columns(graph: &mut Graph, x: ValueId, first: usize, count: usize) -> ValueId {
    graph.add(Slice::new(vec![0, first], vec![3, count]), &[x]).unwrap()
}

/// Every other one of eight columns, as a parser writes that.
fn every_other(graph: &mut Graph, x: ValueId, first: usize) -> ValueId {
    let reach = columns(graph, x, first, 7);
    graph.add(StridedSlice::new(vec![0; 2], vec![0; 2], vec![1, 2]).begin_mask(3).end_mask(3), &[reach]).unwrap()
}

/// GPT-J's rotary embedding, on eight of twelve columns. With `negated` at 1 and `rest` at 8 it is right.
fn turn_neighbours(negated: usize, rest: usize) -> Vec<Layer> {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[3, 12]));
    let [cosines, sines] = ["cosines", "sines"].map(|name| graph.input(name, floats(&[3, 8])));
    let front = columns(&mut graph, x, 0, 8);
    let mut parts = [negated, 1 - negated].map(|first| every_other(&mut graph, front, first));
    parts[0] = graph.add(ElementwiseUnary::new(UnaryOperation::Neg), &parts[..1]).unwrap();
    let parts = parts.map(|part| graph.add(Reshape::new(vec![3, 4, 1]), &[part]).unwrap());
    let pairs = graph.add(Concat::new(-1), &parts).unwrap();
    let turned = graph.add(Reshape::new(vec![3, 8]), &[pairs]).unwrap();
    let (straight, crossed) = (binary(&mut graph, Mul, front, cosines), binary(&mut graph, Mul, turned, sines));
    let parts = [binary(&mut graph, Add, straight, crossed), columns(&mut graph, x, rest, 4)];
    let whole = graph.add(Concat::new(-1), &parts).unwrap();
    fused_layers(graph, whole)
}

#[test]
fn a_partial_rotary_embedding_of_neighbours_is_one_layer() {
    let layer = RotaryEmbedding::new().interleaved(true);
    assert_eq!(turn_neighbours(1, 8), [layer.clone().width(8).into()]);
    assert!(turn_neighbours(1, 7).contains(&layer.into()));
    assert!(turn_neighbours(0, 8).iter().all(|layer| layer.kind() != "RotaryEmbedding"));
}
