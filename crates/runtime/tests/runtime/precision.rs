use std::sync::{Arc, Mutex};

use ulna_core::layers::*;
use ulna_core::{Backend, BackendError, BackendOptions, BackendRegistry, Graph, NodeView, Program, Tensor};
use ulna_cpu_ref::CpuRef;
use ulna_runtime::{Model, Options, compare, explain};

use crate::floats;

/// The reference, which notes for each partition whether `f16` was allowed.
#[derive(Clone, Debug, Default)]
struct Witness(Arc<Mutex<Vec<bool>>>);

impl Backend for Witness {
    fn id(&self) -> &str {
        "witness"
    }

    fn availability(&self) -> Result<String, String> {
        Ok(String::new())
    }

    fn supports(&self, _: NodeView<'_>) -> Result<(), String> {
        Ok(())
    }

    fn compile(&self, graph: &Graph, options: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        self.0.lock().unwrap().push(options.allow_f16);
        CpuRef::new().compile(graph, options)
    }
}

/// Whether a chain of layers may use `f16`, on which compiling, explaining and comparing must agree.
fn may_use_f16(shape: &[usize], layers: Vec<Layer>) -> bool {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(shape));
    let y = layers.into_iter().fold(x, |x, layer| graph.add(layer, &[x]).unwrap());
    graph.output("y", y).unwrap();

    let (witness, mut registry, mut options) = (Witness::default(), BackendRegistry::new(), Options::new(["witness"]));
    registry.register(witness.clone()).register(CpuRef::new());
    options.backend_options.allow_f16 = true;
    let warnings = [
        Model::compile(&graph.clone().into(), &registry, &options).unwrap().warnings().to_vec(),
        explain(&graph, &registry, &options).unwrap().warnings().to_vec(),
        compare(&graph, &[Tensor::zeros(floats(shape)).unwrap()], &registry, &options, ["cpu-ref"]).unwrap().warnings,
    ];
    let allowed = witness.0.lock().unwrap().clone();
    assert!(allowed[0] || !allowed.contains(&true), "{allowed:?}");
    let warning = r#"f16 is not used: it is too coarse for output "y", a map of probabilities"#;
    assert!(warnings.iter().all(|each| each[..] == [warning][usize::from(allowed[0])..]), "{warnings:?}");
    allowed[0]
}

fn sigmoid() -> Layer {
    Activation::new(ActivationFunction::Sigmoid).into()
}

#[test]
fn a_model_that_ends_in_a_map_of_probabilities_stays_in_f32() {
    assert!(!may_use_f16(&[1, 4, 4, 1], vec![Activation::relu().into(), sigmoid()]));
    assert!(!may_use_f16(&[1, 5, 9], vec![Softmax::new().into()]));
    let rearranged = [Reshape::new(vec![1, 4, 4, 1]).into(), Transpose::new(vec![0, 3, 1, 2]).into()];
    assert!(!may_use_f16(&[1, 16], [sigmoid()].into_iter().chain(rearranged).collect()));
}

#[test]
fn classifiers_and_inner_gates_keep_f16() {
    assert!(may_use_f16(&[8, 1, 1, 10], vec![Softmax::new().into()]));
    assert!(may_use_f16(&[1, 10], vec![sigmoid()]));
    assert!(may_use_f16(&[1, 4, 4, 2], vec![Activation::relu().into()]));
    assert!(may_use_f16(&[1, 4, 4, 2], vec![sigmoid(), Pooling2d::new(PoolingAlgorithm::Average, [2, 2]).into()]));
}
