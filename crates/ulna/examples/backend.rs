//! A backend of the application's own, which runs float activations and a custom operator, and is held to the
//! reference: `cargo run -p ulna --example backend`

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use ulna::layers::{Activation, Softmax, StandIn};
use ulna::{
    Backend, BackendError, BackendOptions, DataType, Executor, Graph, Inputs, Layer, Loader, NodeView, Program, Tensor,
    TensorInfo, ValueId,
};

fn main() -> Result<()> {
    let report = ulna_conformance::Suite::new().only("Activation").run(&Scalar);
    report.assert_passed();
    println!("{report}");

    // With `Loader::stand_ins(true)`, the custom operators of a .tflite file become such layers.
    let mut graph = Graph::new();
    let info = TensorInfo::new([3], DataType::F32)?;
    let x = graph.input("x", info.clone());
    let cubes = graph.add(StandIn::new("Cube".into(), vec![info]), &[x])?;
    let positive = graph.add(Activation::relu(), &[cubes])?;
    let shares = graph.add(Softmax::new(), &[positive])?;
    graph.output("shares", shares)?;

    let backends = ["scalar"].into_iter().chain(ulna::default_backends());
    let model = Loader::new().register(Scalar).backends(backends).compile(graph)?;
    for partition in &model.signatures()[0].partitions {
        println!("{} runs {}", partition.backend, partition.layers.join(", "));
    }
    let mut session = model.session()?;
    session.input_mut("x")?.set_f32(&[-2.0, 1.0, 1.5])?;
    session.run()?;
    println!("{:.3?}", session.output("shares")?.to_f32());
    Ok(())
}

type Function = Box<dyn Fn(f32) -> f32 + Send + Sync>;

/// What a layer does to each number, or why this backend declines it.
fn function(node: NodeView<'_>) -> Result<Function, String> {
    // Nothing checks a stand-in's operands but its backend.
    let alike = node.inputs.len() == 1 && node.input_infos().eq(node.output_infos());
    if !alike || node.input(0).data_type() != DataType::F32 {
        return Err("it only maps one float32 tensor to another".into());
    }
    match node.layer().clone() {
        Layer::Activation(activation) => Ok(Box::new(move |x| activation.evaluate(x))),
        Layer::StandIn(custom) if custom.operator == "Cube" => Ok(Box::new(|x| x * x * x)),
        _ => Err("it only has activations and Cube".into()),
    }
}

struct Scalar;

impl Backend for Scalar {
    fn id(&self) -> &str {
        "scalar"
    }

    fn availability(&self) -> Result<String, String> {
        Ok("any processor".into())
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        function(node).map(drop)
    }

    fn compile(&self, graph: &Graph, _: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        let functions = graph.nodes().map(function).collect::<Result<_, _>>().map_err(BackendError::new)?;
        Ok(Arc::new(ScalarProgram { graph: graph.clone(), functions }))
    }
}

/// A partition, with a function for each of its layers. All sessions share it.
struct ScalarProgram {
    graph: Graph,
    functions: Vec<Function>,
}

impl Program for ScalarProgram {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        Ok(Box::new(ScalarExecutor { program: self, values: HashMap::new() }))
    }
}

/// One session's working memory.
struct ScalarExecutor {
    program: Arc<ScalarProgram>,
    values: HashMap<ValueId, Vec<f32>>,
}

impl Executor for ScalarExecutor {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        let ScalarProgram { graph, functions } = &*self.program;
        let values = &mut self.values;
        values.extend(graph.inputs().iter().map(|input| input.value).zip(inputs.iter().map(Tensor::to_f32)));
        for (node, function) in graph.nodes().zip(functions) {
            let operand = node.constant(0).map_or_else(|| values[&node.inputs[0]].clone(), Tensor::to_f32);
            values.insert(node.outputs[0], operand.into_iter().map(function).collect());
        }
        for (binding, output) in graph.outputs().iter().zip(outputs) {
            output.set_f32(&values[&binding.value])?;
        }
        Ok(())
    }
}
