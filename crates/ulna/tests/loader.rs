//! What an application can bring to a `Loader`: a backend of its own, and its threads.

mod onnx_writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ulna::layers::{Activation, StandIn};
use ulna::{
    Backend, BackendError, BackendOptions, DataType, Executor, Graph, Inputs, Layer, Loader, NodeView, Program, Tensor,
    TensorInfo,
};
use ulna_conformance::Suite;

/// Runs one operator that Ulna does not know.
struct Mirror;

impl Backend for Mirror {
    fn id(&self) -> &str {
        "mirror"
    }

    fn availability(&self) -> Result<String, String> {
        Ok("anywhere".into())
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        match node.layer() {
            Layer::StandIn(layer) if layer.operator == "Mirror" => Ok(()),
            _ => Err("it only mirrors".into()),
        }
    }

    fn compile(&self, _: &Graph, _: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        Ok(Arc::new(Self))
    }
}

impl Program for Mirror {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        Ok(Box::new(Self))
    }
}

impl Executor for Mirror {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        let mirrored: Vec<_> = inputs.get(0).to_f32().into_iter().rev().collect();
        Ok(outputs[0].set_f32(&mirrored)?)
    }
}

#[test]
fn a_listed_backend_of_the_application_runs_a_stand_in() -> Result<(), ulna::Error> {
    let mut graph = Graph::new();
    let info = TensorInfo::new([3], DataType::F32)?;
    let x = graph.input("x", info.clone());
    let mirrored = graph.add(StandIn::new("Mirror".into(), vec![info]), &[x])?;
    let y = graph.add(Activation::relu(), &[mirrored])?;
    graph.output("y", y)?;

    let loader = Loader::new().register(Mirror);
    assert!(loader.compile(graph.clone()).unwrap_err().to_string().starts_with("no listed backend takes layer 0"));
    let mut session = loader.backends(["mirror", "cpu-ref"]).compile(graph)?.session()?;
    session.input_mut("x")?.set_f32(&[-1.0, 2.0, 3.0])?;
    session.run()?;
    assert_eq!(session.output("y")?.to_f32(), [3.0, 2.0, 0.0]);
    assert_eq!(session.profile()?[0].kernel, "mirror");
    Ok(())
}

#[test]
fn further_threads_come_from_the_pool_that_is_given() -> Result<(), ulna::Error> {
    static JOBS: AtomicUsize = AtomicUsize::new(0);
    let pool = |job: Box<dyn FnOnce() + Send>| {
        JOBS.fetch_add(1, Ordering::Relaxed);
        std::thread::spawn(job);
    };
    let case = Suite::new().only("graph:large_dense I8").cases().next().unwrap();
    let mut session = Loader::new().threads(2).pool(pool).compile(case.graph.clone())?.session()?;
    session.set_input(0, case.inputs[0].clone())?;
    session.run()?;
    assert_eq!(case.tolerance.check(session.outputs(), &case.reference().unwrap()), Ok(()));
    // The reference has no use for threads.
    assert_eq!(JOBS.load(Ordering::Relaxed) > 0, ulna::default_backends() != ["cpu-ref"]);
    Ok(())
}

#[test]
fn an_unknown_onnx_operator_becomes_a_stand_in() -> anyhow::Result<()> {
    use onnx_writer::{bytes, declaration, integer_attribute, message, one_node};

    let attribute = integer_attribute("level", 7);
    let direct = one_node("Mine", 17, &[bytes(7, "com.example"), attribute.clone()]);
    let loader = ulna::Loader::new().stand_ins(true).input_shape("x", [5, 3]);
    let network = loader.parse(direct)?;
    let ulna::Layer::StandIn(layer) = network.graph().node(0).layer() else { panic!("{}", network.graph()) };
    assert_eq!((&*layer.operator, &layer.options), ("com.example.Mine", &attribute));
    assert_eq!(layer.outputs, [ulna::TensorInfo::new([5, 3], ulna::DataType::F32)?]);

    // A second graph field adds to the first: `inner` is the result of an unknown node, and an operand of the sum.
    let unknown = message(1, &[bytes(1, "x"), bytes(2, "inner"), bytes(4, "Mine")]);
    let undeclared = [one_node("Add", 17, &[bytes(1, "inner")]), bytes(7, unknown)].concat();
    let refusal = loader.parse(undeclared.clone()).unwrap_err();
    assert_eq!(refusal.kind(), ulna::ErrorKind::Unsupported);
    assert!(refusal.to_string().contains("declares no type and shape"), "{refusal}");
    let declared = [undeclared, bytes(7, declaration(13, "inner"))].concat();
    let network = loader.dynamic_shapes(true).parse(declared)?;
    assert_eq!(network.graph().node(0).output_infos().next().unwrap().shape(), [5, 3]);
    Ok(())
}

#[test]
fn an_output_can_be_cut_to_its_last_row() {
    let mut graph = Graph::new();
    let shape = [2.into(), graph.dimension("tokens", 1), 2.into()];
    let x = graph.input("x", TensorInfo::sized(shape, DataType::F32).unwrap());
    let y = graph.add(Activation::bounded_relu(0.0, 10.0), &[x]).unwrap();
    let scalar = graph.constant(Tensor::from_values([], &[1f32]).unwrap());
    for (name, value) in [("last", y), ("all", y), ("scalar", scalar)] {
        graph.output(name, value).unwrap();
    }
    for refused in ["scalar", "missing"] {
        assert!(Loader::new().last_row(refused).compile(graph.clone()).is_err());
    }

    let mut session = Loader::new().last_row("last").compile(graph).unwrap().session().unwrap();
    let values = Vec::from_iter((0..12u8).map(f32::from));
    session.resize_input(0, [2, 3, 2]).unwrap();
    session.set_input(0, Tensor::from_values([2, 3, 2], &values).unwrap()).unwrap();
    session.run().unwrap();
    assert_eq!(*session.output("last").unwrap(), Tensor::from_values([2, 1, 2], &[4f32, 5.0, 10.0, 10.0]).unwrap());
    assert_eq!(session.output("all").unwrap().shape(), [2, 3, 2]);
}
