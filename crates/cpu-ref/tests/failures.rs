//! Data that a layer cannot take fails the run with a message.

use ulna_core::layers::*;
use ulna_core::{Graph, Layer, Tensor};

fn integers(shape: &[usize], values: &[i32]) -> Tensor {
    Tensor::from_values(shape, values).unwrap()
}

fn graph(layer: impl Into<Layer>, operands: &[&Tensor]) -> Graph {
    let mut graph = Graph::new();
    let inputs: Vec<_> = operands.iter().map(|operand| graph.input("", operand.info().clone())).collect();
    graph.add_node("it", layer, &inputs, &[]).unwrap();
    graph
}

fn failure(layer: impl Into<Layer>, operands: &[&Tensor]) -> String {
    ulna_cpu_ref::evaluate(graph(layer, operands).node(0), operands).unwrap_err().to_string()
}

#[test]
fn each_failure_names_the_layer_and_the_value() {
    let row = &integers(&[1, 3], &[1, 2, 3]);
    let one = |value| integers(&[1], &[value]);
    let cases = [
        (failure(Gather::new().axis(1), &[row, &one(3)]), "(Gather): index 3 is not in 0..3"),
        (failure(GatherNd::new(), &[row, &one(-1)]), "(GatherNd): index -1 is not in 0..1"),
        (
            failure(DynamicSlice::new(vec![1, 2]), &[row, &integers(&[2], &[0, 2])]),
            "(DynamicSlice): start 2 is not in 0..2",
        ),
        (failure(ReverseSequence::new(1, 0), &[row, &one(4)]), "(ReverseSequence): length 4 is not in 0..4"),
        (
            failure(ElementwiseBinary::new(BinaryOperation::FloorMod), &[row, &one(0)]),
            "(ElementwiseBinary): an integer is divided by zero",
        ),
        (
            failure(ElementwiseBinary::new(BinaryOperation::Power), &[row, &one(-1)]),
            "(ElementwiseBinary): integer exponent -1 is out of range",
        ),
    ];
    for (found, expected) in cases {
        assert_eq!(found, format!("layer 0 \"it\" {expected}"));
    }
}

#[test]
fn tensors_must_be_those_of_the_layer() {
    let graph = graph(Activation::relu(), &[&integers(&[2], &[1, 2])]);
    assert!(ulna_cpu_ref::evaluate(graph.node(0), &[]).is_err());
    assert!(ulna_cpu_ref::evaluate(graph.node(0), &[&integers(&[1], &[1])]).is_err());
}

#[test]
fn plain_integers_wrap_round_before_they_are_clamped() {
    let operands = [&integers(&[2], &[i32::MAX, 1]), &integers(&[], &[1])];
    let graph = graph(ElementwiseBinary::new(BinaryOperation::Add).clamp(Clamp::RELU), &operands);
    assert_eq!(ulna_cpu_ref::evaluate(graph.node(0), &operands).unwrap()[0].to_i64(), [0, 2]);
}
