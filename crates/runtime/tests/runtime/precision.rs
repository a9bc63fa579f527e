use std::sync::{Arc, Mutex};

use ulna_core::layers::*;
use ulna_core::{Backend, BackendRegistry, Graph, Network, Tensor, ValueId};
use ulna_cpu_ref::CpuRef;
use ulna_runtime::{Model, Options, compare, explain};

use crate::backend::compiling;
use crate::{binary, floats, vector};

/// A backend that notes for each partition whether `f16` was allowed, and options that allow it.
fn witnessed() -> (Arc<Mutex<Vec<bool>>>, BackendRegistry, Options) {
    let (witness, mut registry, mut options) =
        (Arc::new(Mutex::new(Vec::new())), BackendRegistry::new(), Options::new(["witness"]));
    let notes = Arc::clone(&witness);
    registry.register(CpuRef::new()).register(compiling("witness", move |graph, options| {
        notes.lock().unwrap().push(options.allow_f16);
        CpuRef::new().compile(graph, options)
    }));
    options.backend_options.allow_f16 = true;
    (witness, registry, options)
}

/// A graph whose last output is what `build` makes of the input and its sigmoid.
fn graph(shape: &[usize], build: impl FnOnce(&mut Graph, ValueId, ValueId) -> ValueId) -> Graph {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(shape));
    let plain = graph.add(Activation::relu(), &[x]).unwrap();
    let sigmoid = graph.add(Activation::new(ActivationFunction::Sigmoid), &[x]).unwrap();
    let y = build(&mut graph, x, sigmoid);
    graph.output("plain", plain).unwrap();
    graph.output("y", y).unwrap();
    graph
}

/// Whether such a graph may use `f16`, on which compiling, explaining and comparing must agree.
fn may_use_f16(shape: &[usize], build: impl FnOnce(&mut Graph, ValueId, ValueId) -> ValueId) -> bool {
    let (graph, (witness, registry, options)) = (graph(shape, build), witnessed());
    let warnings = [
        Model::compile(&graph.clone().into(), &registry, &options).unwrap().warnings().to_vec(),
        explain(&graph, &registry, &options).unwrap().warnings().to_vec(),
        compare(&graph, &[Tensor::zeros(floats(shape)).unwrap()], &registry, &options, ["cpu-ref"]).unwrap().warnings,
    ];
    let allowed = witness.lock().unwrap().clone();
    assert!(allowed.iter().all(|&each| each == allowed[0]), "{allowed:?}");
    let warning = r#"f16 is not used: it is too coarse for output "y", a map of probabilities"#;
    assert!(warnings.iter().all(|each| each[..] == [warning][usize::from(allowed[0])..]), "{warnings:?}");
    allowed[0]
}

const IMAGE: &[usize] = &[1, 4, 4, 2];

#[test]
fn a_model_that_ends_in_a_map_of_probabilities_stays_in_f32() {
    assert!(!may_use_f16(&[1, 4, 4, 1], |_, _, sigmoid| sigmoid));
    assert!(!may_use_f16(&[1, 5, 9], |g, x, _| g.add(Softmax::new(), &[x]).unwrap()));
    assert!(!may_use_f16(&[1, 16], |g, _, sigmoid| g.add(Reshape::new(vec![1, 1, 4, 4]), &[sigmoid]).unwrap()));
    assert!(!may_use_f16(IMAGE, |g, _, sigmoid| {
        let (clamped, white) = (g.add(Activation::relu(), &[sigmoid]).unwrap(), g.constant(vector(&[255.0])));
        let scaled = binary(g, BinaryOperation::Mul, white, clamped);
        g.add(Concat::new(3), &[sigmoid, scaled]).unwrap()
    }));
}

#[test]
fn a_mask_stays_one_when_it_is_rearranged_or_resized() {
    let layers: [Layer; 5] = [
        Transpose::new(vec![0, 3, 1, 2]).into(),
        Permute::new(vec![0, 2, 3, 1]).into(),
        Slice::new(vec![0; 4], vec![1, 4, 4, 1]).into(),
        Stack::new(1).into(),
        Resize::new(ResizeMethod::Bilinear, [8, 8]).into(),
    ];
    for layer in layers {
        assert!(!may_use_f16(IMAGE, |g, _, sigmoid| g.add(layer.clone(), &[sigmoid]).unwrap()), "{layer:?}");
    }
    let pool = Pooling2d::new(PoolingAlgorithm::Average, [2, 2]);
    assert!(may_use_f16(IMAGE, |g, _, sigmoid| g.add(pool, &[sigmoid]).unwrap()));
}

#[test]
fn classifiers_gates_and_scores_beside_boxes_keep_f16() {
    assert!(may_use_f16(&[8, 1, 1, 10], |g, x, _| g.add(Softmax::new(), &[x]).unwrap()));
    assert!(may_use_f16(&[1, 10], |_, _, sigmoid| sigmoid));
    assert!(may_use_f16(IMAGE, |g, x, sigmoid| binary(g, BinaryOperation::Mul, x, sigmoid)));
    assert!(may_use_f16(IMAGE, |g, x, sigmoid| g.add(Concat::new(3), &[sigmoid, x]).unwrap()));
}

#[test]
fn one_signature_with_a_mask_keeps_all_in_f32() {
    let mut network = Network::new("features", graph(IMAGE, |_, x, _| x));
    network.add_signature("mask", graph(IMAGE, |_, _, sigmoid| sigmoid)).unwrap();
    let (witness, registry, options) = witnessed();
    Model::compile(&network, &registry, &options).unwrap();
    assert_eq!(*witness.lock().unwrap(), [false, false]);
}
