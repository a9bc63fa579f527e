use std::sync::{Arc, Mutex};

use tracing::span;
use ulna_conformance::{Suite, Tolerance};
use ulna_core::layers::*;
use ulna_core::{Backend, BackendError, BackendOptions, BackendRegistry, Graph, NodeView, Program};
use ulna_cpu_ref::CpuRef;
use ulna_runtime::{Error, Model, Options};

use crate::{binary, floats, run};

/// The reference, limited to some layers. Its id says what else is wrong with it.
pub struct Limited(pub &'static str, pub fn(NodeView<'_>) -> bool);

impl Backend for Limited {
    fn id(&self) -> &str {
        self.0
    }

    fn availability(&self) -> Result<String, String> {
        if self.0 == "absent" { Err("no such device".into()) } else { Ok(String::new()) }
    }

    fn last_resort(&self) -> Option<String> {
        (self.0 == "slow").then(|| "it is slow".into())
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        self.1(node).then_some(()).ok_or_else(|| format!("no kernel for {}", node.layer().kind()))
    }

    fn copies_tensors(&self) -> bool {
        self.0 == "device"
    }

    fn compile(&self, graph: &Graph, options: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        let uses = graph.use_counts();
        assert!(graph.inputs().iter().all(|input| uses[input.value.index()] > 0));
        assert!(graph.outputs().iter().all(|output| graph.producer(output.value).is_some()));
        assert!(graph.nodes().all(self.1));
        match self.0 {
            "broken" => Err(BackendError::new("out of registers")),
            "starved" => Err(ulna_core::Error::OutOfMemory(7).into()),
            _ => CpuRef::new().compile(graph, options),
        }
    }
}

pub fn registry() -> BackendRegistry {
    let mut registry = BackendRegistry::new();
    registry
        .register(Limited("binary", |node| matches!(node.layer(), Layer::ElementwiseBinary(_))))
        .register(Limited("odd", |node| node.output(0).elements() % 2 == 1 || node.inputs.len() == 3))
        .register(Limited("device", |node| !matches!(node.layer(), Layer::ElementwiseUnary(_))))
        .register(Limited("unary", |node| matches!(node.layer(), Layer::ElementwiseUnary(_))))
        .register(Limited("broken", |_| true))
        .register(Limited("absent", |_| true))
        .register(Limited("slow", |_| true))
        .register(Limited("starved", |_| true))
        .register(CpuRef::new());
    registry
}

fn compile(graph: &Graph, backends: &[&str]) -> Result<Model, Error> {
    Model::compile(&graph.clone().into(), &registry(), &Options::new(backends.iter().copied()))
}

/// `-2x + |x²| + 2x`, whose binary and unary layers alternate in the order given.
pub fn diamond() -> Graph {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[2]));
    let double = binary(&mut graph, BinaryOperation::Add, x, x);
    let negated = graph.add_node("minus", ElementwiseUnary::new(UnaryOperation::Neg), &[double], &[]).unwrap()[0];
    let square = binary(&mut graph, BinaryOperation::Mul, x, x);
    let size = graph.add(ElementwiseUnary::new(UnaryOperation::Abs), &[square]).unwrap();
    let sum = binary(&mut graph, BinaryOperation::Add, negated, size);
    let y = binary(&mut graph, BinaryOperation::Add, sum, double);
    graph.output("y", y).unwrap();
    graph
}

#[test]
fn layers_go_to_the_first_backend_that_takes_them() {
    let split = vec![("binary", 2), ("cpu-ref", 2), ("binary", 2)];
    let table = [
        (&["cpu-ref", "binary"][..], vec![("cpu-ref", 6)], None),
        (&["binary", "cpu-ref"], split.clone(), None),
        (&["absent", "binary", "cpu-ref"], split.clone(), Some("absent is unavailable and is skipped: no such device")),
        (&["broken", "binary", "cpu-ref"], split, Some("broken: compiling failed: out of registers")),
    ];
    for (backends, expected, warning) in table {
        let model = compile(&diamond(), backends).unwrap();
        let partitions = model.signatures()[0].partitions.iter();
        assert_eq!(partitions.map(|part| (&*part.backend, part.layers.len())).collect::<Vec<_>>(), expected);
        assert_eq!(model.warnings().len(), usize::from(warning.is_some()));
        assert!(warning.is_none_or(|start| model.warnings()[0].starts_with(start)), "{:?}", model.warnings());
        assert_eq!(run(&mut model.session().unwrap(), &[&[3.0, -4.0]]).unwrap(), [[9.0, 16.0]]);
    }
}

#[test]
fn refusals_give_every_reason() {
    let lists: [&[&str]; 4] = [&["binary", "broken", "absent"], &["absent"], &[], &["cpu-ref", "npu"]];
    let messages = lists.map(|backends| compile(&diamond(), backends).unwrap_err().to_string());
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn a_profile_joins_the_partitions() {
    let steps = compile(&diamond(), &["binary", "cpu-ref"]).unwrap().session().unwrap().profile().unwrap();
    let (binary, unary) = ("ElementwiseBinary", "ElementwiseUnary");
    let layers: Vec<_> = steps.iter().flat_map(|step| step.layers.clone()).collect();
    assert_eq!(layers, [binary, binary, unary, unary, binary, binary]);
}

#[test]
fn partitioning_never_changes_an_answer() {
    let mut most_partitions = 0;
    for case in Suite::new().seed(1).only("graph:").cases().filter(|case| !case.kind.contains("large")) {
        let model = compile(&case.graph, &["binary", "odd", "cpu-ref"]).unwrap();
        most_partitions = most_partitions.max(model.signatures()[0].partitions.len());
        let mut session = model.session().unwrap();
        for (position, input) in case.inputs.iter().enumerate() {
            session.set_input(position, input.clone()).unwrap();
        }
        session.run().unwrap();
        let outcome = Tolerance::EXACT.check(session.outputs(), &case.reference().unwrap());
        assert_eq!(outcome, Ok(()), "{}\n{case}", case.name);
    }
    assert!(most_partitions > 5);
}

#[test]
fn a_device_keeps_only_partitions_that_pay_for_their_copies() {
    let backends = |graph: &Graph, listed: &[&str]| -> Vec<_> {
        compile(graph, listed).unwrap().signatures()[0]
            .partitions
            .iter()
            .map(|partition| partition.backend.clone())
            .collect()
    };
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[2]));
    let double = binary(&mut graph, BinaryOperation::Add, x, x);
    graph.output("double", double).unwrap();
    assert_eq!(backends(&graph, &["device", "cpu-ref"]), ["device"], "a whole model was asked for");

    assert_eq!(backends(&diamond(), &["device", "cpu-ref"]), ["cpu-ref"]);
    assert_eq!(backends(&diamond(), &["device", "unary"]), ["device", "unary", "device"], "nothing else takes them");

    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[256, 256]));
    let square = graph.add(BatchMatMul::new(), &[x, x]).unwrap();
    let negated = graph.add(ElementwiseUnary::new(UnaryOperation::Neg), &[square]).unwrap();
    let y = binary(&mut graph, BinaryOperation::Add, negated, x);
    graph.output("y", y).unwrap();
    assert_eq!(backends(&graph, &["device", "cpu-ref"]), ["device", "cpu-ref"]);
}

#[test]
fn a_failed_allocation_is_an_error_and_no_reason_to_try_the_next_backend() {
    let refusal = compile(&diamond(), &["starved", "cpu-ref"]).unwrap_err();
    assert_eq!(refusal, Error::Core(ulna_core::Error::OutOfMemory(7)));
}

#[test]
fn a_last_resort_is_used_only_if_nothing_else_is_listed() {
    let model = compile(&diamond(), &["slow", "cpu-ref"]).unwrap();
    assert_eq!(model.signatures()[0].partitions[0].backend, "cpu-ref");
    assert_eq!(model.warnings(), ["slow is unavailable and is skipped: it is slow"]);
    assert_eq!(compile(&diamond(), &["slow"]).unwrap().signatures()[0].partitions[0].backend, "slow");
}

#[test]
fn loading_warns_of_a_layer_on_the_reference_only_if_it_matters() {
    let warnings = |elements: usize, backends: [&str; 2]| {
        let mut graph = Graph::new();
        let x = graph.input("x", floats(&[elements]));
        let sum = binary(&mut graph, BinaryOperation::Add, x, x);
        let y = graph.add(Softmax::new(), &[sum]).unwrap();
        graph.output("y", y).unwrap();
        Model::compile(&graph.into(), &registry(), &Options::new(backends)).unwrap().warnings().join("\n")
    };
    let warning = warnings(1 << 20, ["binary", "cpu-ref"]);
    assert!(warning.starts_with("Softmax runs on cpu-ref") && warning.ends_with("no kernel for Softmax"), "{warning}");
    assert_eq!(warnings(100, ["binary", "cpu-ref"]), "");
    assert_eq!(warnings(1 << 20, ["cpu-ref", "binary"]), "");
}

/// Keeps the messages of `tracing` warnings.
struct Warnings(Arc<Mutex<Vec<String>>>);

impl tracing::Subscriber for Warnings {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        *metadata.level() == tracing::Level::WARN
    }

    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |_: &tracing::field::Field, message: &dyn std::fmt::Debug| {
            self.0.lock().unwrap().push(format!("{message:?}"));
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn a_dynamic_model_warns_once_when_its_sizes_make_such_a_layer_matter() {
    let mut graph = Graph::new();
    let length = graph.dimension("length", 1);
    let x = graph.input("x", crate::sized(&[length]));
    let sum = binary(&mut graph, BinaryOperation::Add, x, x);
    let y = graph.add(Softmax::new(), &[sum]).unwrap();
    graph.output("y", y).unwrap();
    let model = Model::compile(&graph.into(), &registry(), &Options::new(["binary", "cpu-ref"])).unwrap();
    assert!(model.warnings().is_empty());

    let warnings = Arc::default();
    tracing::subscriber::with_default(Warnings(Arc::clone(&warnings)), || {
        for (length, count) in [(100, 0), (100_000, 1), (100_001, 1)] {
            let mut session = model.session().unwrap();
            session.resize_input(0, [length]).unwrap();
            session.run().unwrap();
            assert_eq!(warnings.lock().unwrap().len(), count, "{length}");
        }
    });
    assert!(warnings.lock().unwrap()[0].starts_with("Softmax runs on cpu-ref"));
}
