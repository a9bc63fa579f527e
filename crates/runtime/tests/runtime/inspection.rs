use ulna_core::layers::*;
use ulna_core::{Backend, BackendRegistry, Graph, Tensor};
use ulna_cpu_ref::CpuRef;
use ulna_runtime::{Divergence, Error, Options, Tolerance, compare, explain};

use crate::assignment::{diamond, registry};
use crate::backend::compiling;
use crate::control::fibonacci;
use crate::{binary, compile_with, floats, run, vector};

/// The reference, but wherever it should compute one function it computes another.
fn confused(right: UnaryOperation, other: UnaryOperation) -> impl Backend {
    compiling("confused", move |graph, options| {
        let mut wrong = Graph::new();
        let mut copies = vec![None; graph.value_count()];
        for input in graph.inputs() {
            copies[input.value.index()] = Some(wrong.input("", graph.info(input.value).clone()));
        }
        for node in graph.nodes() {
            let [right, other] = [right, other].map(|operation| Layer::from(ElementwiseUnary::new(operation)));
            let layer = if *node.layer() == right { other } else { node.layer().clone() };
            let operands: Vec<_> = node.inputs.iter().map(|value| copies[value.index()].unwrap()).collect();
            copies[node.outputs[0].index()] = Some(wrong.add(layer, &operands)?);
        }
        graph.outputs().iter().try_for_each(|output| wrong.output("", copies[output.value.index()].unwrap()))?;
        CpuRef::new().compile(&wrong, options)
    })
}

fn diverge(backend: impl Backend + 'static) -> Divergence {
    let mut registry = registry();
    registry.register(backend);
    compare(&diamond(), &[vector(&[3.0, -4.0])], &registry, &Options::new(["confused"]), ["cpu-ref"]).unwrap()
}

#[test]
fn compare_names_the_wrong_layer() {
    let divergence = diverge(confused(UnaryOperation::Neg, UnaryOperation::Abs));
    let first = divergence.first_past(&Tolerance::default()).unwrap();
    assert_eq!(first.to_string(), "layer 1 \"minus\" (ElementwiseUnary)");
    assert_eq!(first.backends, ["cpu-ref", "confused"]);
    assert_eq!((first.on_equal_inputs.absolute, first.on_equal_inputs.relative), (12.0, 1.5));

    // The sums after it are right in themselves, and only pass the error on.
    let errors = divergence.layers.iter().map(|layer| [layer.on_equal_inputs.absolute, layer.accumulated.absolute]);
    assert_eq!(errors.collect::<Vec<_>>(), [[0.0; 2], [12.0; 2], [0.0; 2], [0.0; 2], [0.0, 12.0], [0.0, 12.0]]);
    assert_eq!((&*divergence.outputs[0].0, divergence.outputs[0].1.absolute), ("y", 12.0));

    let mut generous = Tolerance::default();
    generous.float = 1.5;
    assert!(divergence.first_past(&generous).is_none());
}

#[test]
fn compare_takes_a_graph_of_one_layer_with_an_unused_result() {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[3]));
    let top = graph.add_node("top", TopK::new(2), &[x], &[]).unwrap();
    graph.output("positions", top[1]).unwrap();
    let divergence = compare(&graph, &[vector(&[1.0, 3.0, 2.0])], &registry(), &Options::new(["cpu-ref"]), ["cpu-ref"]);
    assert_eq!(divergence.unwrap().layers.len(), 2);
}

#[test]
fn a_lone_nan_is_past_any_tolerance() {
    let divergence = diverge(confused(UnaryOperation::Neg, UnaryOperation::Sqrt));
    assert_eq!(divergence.first_past(&Tolerance::default()).unwrap().on_equal_inputs.relative, f64::INFINITY);
}

#[test]
fn compare_needs_both_backends_and_all_inputs() {
    let outcome = |inputs: &[Tensor], first| {
        compare(&fibonacci(), inputs, &registry(), &Options::new([first, "cpu-ref"]), ["cpu-ref"])
    };
    assert!(matches!(outcome(&[vector(&[9.0])], "absent"), Err(Error::Unavailable(_))));
    assert_eq!(outcome(&[], "binary").unwrap_err().to_string(), "expected 1 inputs, found 0");
    let layers = outcome(&[vector(&[9.0])], "binary").unwrap().layers;
    assert!(layers.len() == 3 && layers.iter().all(|layer| layer.backends == ["runtime"; 2]), "{layers:?}");
}

#[test]
fn a_session_keeps_every_layers_results_if_asked() {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[1]));
    let total = graph.state("total", vector(&[10.0])).unwrap();
    let sum = binary(&mut graph, BinaryOperation::Add, total, x);
    let square = binary(&mut graph, BinaryOperation::Mul, sum, sum);
    let y = binary(&mut graph, BinaryOperation::Sub, square, x);
    graph.update_state(total, sum).unwrap();
    graph.output("y", y).unwrap();

    let mut options = Options::new(["cpu-ref"]);
    assert_eq!(compile_with(graph.clone(), &options).unwrap().session().unwrap().layers().count(), 0);
    options.keep_layers = true;
    let mut session = compile_with(graph, &options).unwrap().session().unwrap();
    for expected in [[11.0, 121.0, 120.0], [12.0, 144.0, 143.0]] {
        assert_eq!(run(&mut session, &[&[1.0]]).unwrap(), [[expected[2]]]);
        assert_eq!(session.layers().map(|(_, results)| results[0].to_f32()[0]).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn an_explanation_gives_each_layers_backend_and_every_refusal() {
    let mut graph = fibonacci();
    let last = graph.outputs()[0].value;
    let unknown = graph.add(StandIn::new("Mystery".into(), vec![floats(&[1])]), &[last]).unwrap();
    graph.output("", unknown).unwrap();

    let mut lines = Vec::new();
    for (graph, backends) in [(&graph, &["absent", "binary", "cpu-ref"][..]), (&fibonacci(), &["broken", "cpu-ref"])] {
        let explanation = explain(graph, &registry(), &Options::new(backends.iter().copied())).unwrap();
        lines.push(backends.join(","));
        for layer in explanation.layers() {
            lines.push(format!("  {:?} {} on {:?}", layer.path, layer.node.layer().kind(), layer.backend));
            lines.extend(layer.refusals.iter().map(|refusal| format!("    {refusal}")));
        }
    }
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn arm_nns_names_choose_backends() {
    let mut registry = BackendRegistry::new();
    registry.register(CpuRef::new());
    let explanation = explain(&diamond(), &registry, &Options::new(["CpuRef"])).unwrap();
    assert!(explanation.layers().iter().all(|layer| layer.backend == Some("cpu-ref")));
    assert!(registry.get("CpuAcc").is_none() && registry.get("GpuAcc").is_none());
}
