//! Where composite layers stay whole, and where they are expanded.

use std::sync::Arc;

use ulna_conformance::{Suite, Tolerance};
use ulna_core::layers::*;
use ulna_core::{BackendRegistry, DataType, Graph, Layer, NodeView, Size, Tensor, TensorInfo};
use ulna_cpu_ref::CpuRef;
use ulna_runtime::{Error, Model, Options, explain};

use crate::assignment::Limited;
use crate::{binary, floats, sized, vector};

fn is_plain(node: NodeView<'_>) -> bool {
    use ActivationFunction::{Gelu, GeluTanH, HardSwish};
    match node.layer() {
        Layer::Attention(_) | Layer::DynamicQuantize(_) | Layer::LayerNormalization(_) | Layer::RotaryEmbedding(_) => {
            false
        }
        Layer::GroupNormalization(_) | Layer::WeightedGather(_) => false,
        Layer::GatherElements(_) => node.constant(1).is_none(),
        Layer::Activation(layer) => !matches!(layer.function, Gelu | GeluTanH | HardSwish),
        _ => true,
    }
}

fn registry() -> BackendRegistry {
    let mut registry = BackendRegistry::new();
    registry
        .register(Limited("plain", is_plain))
        .register(Limited("products", |node| matches!(node.layer(), Layer::BatchMatMul(_))))
        .register(Limited("softmax", |node| matches!(node.layer(), Layer::Softmax(_))))
        .register(Limited("short", |node| node.output(0).shape()[2] < 3))
        .register(CpuRef::new());
    registry
}

/// Attention, spelled out.
fn attention(graph: &mut Graph, length: Size) {
    let x = graph.input("x", sized(&[1.into(), 2.into(), length, 4.into()]));
    let scores = graph.add(BatchMatMul::new().transpose_y(true), &[x, x]).unwrap();
    let weights = graph.add(Softmax::new(), &[scores]).unwrap();
    let mixed = graph.add(BatchMatMul::new(), &[weights, x]).unwrap();
    graph.output("y", mixed).unwrap();
}

fn compile(graph: &Graph, backends: &[&str]) -> Result<Model, Error> {
    Model::compile(&graph.clone().into(), &registry(), &Options::new(backends.iter().copied()))
}

#[test]
fn a_composite_is_expanded_only_for_a_preferred_backend_that_does_its_main_work() {
    let cases: [(&[&str], &str); 6] = [
        (&["cpu-ref"], "cpu-ref: Attention"),
        (&["cpu-ref", "plain"], "cpu-ref: Attention"),
        (&["softmax", "cpu-ref"], "cpu-ref: Attention"),
        (&["plain"], "plain: BatchMatMul Softmax BatchMatMul"),
        (&["plain", "cpu-ref"], "plain: BatchMatMul Softmax BatchMatMul"),
        (&["products", "cpu-ref"], "products: BatchMatMul, cpu-ref: Softmax, products: BatchMatMul"),
    ];
    for is_dynamic in [false, true] {
        let mut graph = Graph::new();
        let length = if is_dynamic { graph.dimension("length", 3) } else { 3.into() };
        attention(&mut graph, length);
        for (backends, expected) in cases {
            let model = compile(&graph, backends).unwrap();
            let partitions = model.signatures()[0].partitions.iter();
            let found = Vec::from_iter(partitions.map(|part| format!("{}: {}", part.backend, part.layers.join(" "))));
            assert_eq!(found.join(", "), expected, "{backends:?}");
        }
        let refusal = compile(&graph, &["products"]).err().unwrap().to_string();
        assert!(refusal.contains("no kernel for Attention"), "{refusal}");
    }
}

#[test]
fn the_choice_is_made_again_for_each_shape() {
    let mut graph = Graph::new();
    let length = graph.dimension("length", 2);
    attention(&mut graph, length);
    let mut session = compile(&graph, &["short", "plain"]).unwrap().session().unwrap();
    for (length, is_whole) in [(2, true), (5, false), (1, true)] {
        session.set_input(0, Tensor::zeros(floats(&[1, 2, length, 4])).unwrap()).unwrap();
        let steps = session.profile().unwrap();
        assert_eq!(steps.iter().any(|step| step.layers.contains(&"Attention")), is_whole, "length {length}");
    }
}

#[test]
fn an_explanation_shows_an_expanded_composite_on_the_backend_of_its_plain_layers() {
    let mut branch = Graph::new();
    attention(&mut branch, 3.into());
    let branch = Arc::new(branch);
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[1, 2, 3, 4]));
    let flag = graph.input("flag", TensorInfo::new([], DataType::Bool).unwrap());
    let mixed = graph.add(Attention::new(0.5), &[x, x, x]).unwrap();
    let chosen = graph.add(If::new(branch.clone(), branch), &[flag, mixed]).unwrap();
    let sum = binary(&mut graph, BinaryOperation::Add, chosen, x);
    graph.output("y", sum).unwrap();

    let explanation = explain(&graph, &registry(), &Options::new(["products", "cpu-ref"])).unwrap();
    let layers = explanation.layers();
    let found = Vec::from_iter(layers.iter().map(|layer| (layer.node.layer().kind(), layer.backend.unwrap())));
    let attention = ("Attention", "products");
    assert_eq!(found, [attention, ("If", "runtime"), attention, attention, ("ElementwiseBinary", "cpu-ref")]);
}

#[test]
fn expansions_give_the_answers_of_their_composites() {
    let mut activations = 0;
    for kind in [
        "Attention",
        "DynamicQuantize",
        "LayerNormalization",
        "RotaryEmbedding",
        "GroupNormalization",
        "WeightedGather",
        "GatherElements",
        "Activation",
    ] {
        for case in Suite::new().only(kind).cases() {
            let is_float = case.graph.nodes().all(|node| node.output(0).data_type() == DataType::F32);
            if !(is_float || kind == "DynamicQuantize") || case.graph.nodes().all(is_plain) {
                continue;
            }
            activations += usize::from(kind == "Activation");
            let mut session = compile(&case.graph, &["plain"]).unwrap().session().unwrap();
            for (position, input) in case.inputs.iter().enumerate() {
                session.set_input(position, input.clone()).unwrap();
            }
            session.run().unwrap();
            let outcome = Tolerance::LAYER.check(session.outputs(), &case.reference().unwrap());
            assert_eq!(outcome, Ok(()), "{}\n{case}", case.name);
        }
    }
    assert!(activations >= 3);
}

fn missed_fusions(graph: &Graph) -> Vec<(&'static str, &'static str)> {
    let explanation = explain(graph, &registry(), &Options::new(["cpu-ref"])).unwrap();
    let layers = explanation.layers();
    layers.iter().filter_map(|layer| Some((layer.node.layer().kind(), layer.missed_fusion?))).collect()
}

#[test]
fn an_explanation_says_why_attention_was_not_fused() {
    let cases = [
        (false, -1, None),
        (true, -1, Some("Attention: the number of heads is dynamic")),
        (false, 2, Some("Attention: the softmax has a beta, or is not along the last axis")),
    ];
    for (has_dynamic_heads, axis, reason) in cases {
        let mut graph = Graph::new();
        let heads = if has_dynamic_heads { graph.dimension("heads", 2) } else { 2.into() };
        let x = graph.input("x", sized(&[1.into(), heads, 3.into(), 4.into()]));
        let scores = graph.add(BatchMatMul::new().transpose_y(true), &[x, x]).unwrap();
        let weights = graph.add(Softmax::new().axis(axis), &[scores]).unwrap();
        let mixed = graph.add(BatchMatMul::new(), &[weights, x]).unwrap();
        graph.output("y", mixed).unwrap();
        assert_eq!(missed_fusions(&graph), Vec::from_iter(reason.map(|reason| ("BatchMatMul", reason))));
    }
}

#[test]
fn an_explanation_says_why_a_normalization_was_not_fused() {
    let cases = [
        (false, 1, None),
        (true, 1, Some("LayerNormalization: the length of a row is dynamic, or 1")),
        (false, 0, Some("LayerNormalization: a mean is not one number for each row along the last axis")),
    ];
    for (has_dynamic_rows, axis, reason) in cases {
        let mut graph = Graph::new();
        let length = if has_dynamic_rows { graph.dimension("length", 4) } else { 4.into() };
        let x = graph.input("x", sized(&[3.into(), length]));
        let squares = binary(&mut graph, BinaryOperation::Mul, x, x);
        let mean = Reduce::new(ReduceOperation::Mean).axes(Some(vec![axis])).keep_dims(true);
        let variance = graph.add(mean, &[squares]).unwrap();
        let epsilon = graph.constant(vector(&[1e-5]));
        let sum = binary(&mut graph, BinaryOperation::Add, variance, epsilon);
        let inverse = graph.add(ElementwiseUnary::new(UnaryOperation::Rsqrt), &[sum]).unwrap();
        let normalized = binary(&mut graph, BinaryOperation::Mul, x, inverse);
        graph.output("y", normalized).unwrap();
        assert_eq!(missed_fusions(&graph), Vec::from_iter(reason.map(|reason| ("ElementwiseBinary", reason))));
    }
}
