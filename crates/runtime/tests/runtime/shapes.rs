use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use ulna_core::layers::*;
use ulna_core::{
    Backend, BackendError, BackendOptions, BackendRegistry, DataType, Graph, Limit, NodeView, PreparedGraph, Program,
    Shape, Tensor, TensorInfo,
};
use ulna_cpu_ref::CpuRef;
use ulna_runtime::{Error, Model, Options, Session, optimize};

use crate::backend::compiling;
use crate::{binary, compile_with, floats, session, sized, vector};

/// The sums of the pairs of a list, whose default length of 1 it cannot take.
fn pair_sums() -> Graph {
    let mut graph = Graph::new();
    let length = graph.dimension("length", 1);
    let x = graph.input("x", sized(&[length]));
    let half = graph.size(length / 2).unwrap();
    let pairs = graph.add_node("pairs", Reshape::sized(vec![half, 2.into()]), &[x], &[]).unwrap();
    let sums = graph.add(Reduce::new(ReduceOperation::Sum).axes(Some(vec![1])), &pairs).unwrap();
    graph.output("sums", sums).unwrap();
    graph
}

fn run(session: &mut Session, input: &[f32]) -> Result<Vec<f32>, Error> {
    session.set_input(0, vector(input))?;
    session.run()?;
    Ok(session.output(0)?.to_f32())
}

#[test]
fn sessions_of_one_model_are_at_different_shapes_at_once() -> Result<(), Error> {
    let mut first = session(pair_sums());
    let mut second = first.model().session()?;
    assert_eq!(first.signature().outputs[0].dimensions, [Some("length/2".into())]);
    assert_eq!(run(&mut first, &[1.0, 2.0, 3.0, 4.0])?, [3.0, 7.0]);
    assert_eq!(run(&mut second, &[5.0, 6.0])?, [11.0]);
    first.run()?;
    assert_eq!(first.output(0)?.to_f32(), [3.0, 7.0]);
    Ok(())
}

#[test]
fn a_size_that_a_layer_cannot_take_names_it_and_leaves_the_session_usable() -> Result<(), Error> {
    let mut session = session(pair_sums());
    let message = run(&mut session, &[1.0, 2.0, 3.0]).unwrap_err().to_string();
    assert!(message.contains("\"pairs\"") && message.contains("Reshape"), "{message}");
    assert_eq!(run(&mut session, &[1.0, 2.0])?, [3.0]);
    Ok(())
}

#[test]
fn inputs_that_share_a_dimension_must_agree_and_a_fixed_one_stays() -> Result<(), Error> {
    let mut graph = Graph::new();
    let length = graph.dimension("length", 2);
    let [a, b] = ["a", "b"].map(|name| graph.input(name, sized(&[length, 1.into()])));
    let sum = binary(&mut graph, BinaryOperation::Add, a, b);
    graph.output("sum", sum)?;
    let mut session = session(graph);
    session.resize_input("a", [3, 1])?;
    assert!(session.run().unwrap_err().to_string().contains("the other inputs' dimensions make it [2,1]"));
    session.resize_input("b", [3, 1])?;
    session.plan()?;
    assert_eq!(session.output(0)?.shape(), [3, 1]);
    assert!(matches!(session.set_input("a", Tensor::zeros(floats(&[3, 2]))?), Err(Error::Input { .. })));
    session.resize_input("a", [3, 2])?;
    assert!(matches!(session.run(), Err(Error::Resize(_))));
    Ok(())
}

#[test]
fn a_size_from_the_data_is_held_to_the_limits() -> Result<(), Error> {
    let mut graph = Graph::new();
    let size = graph.input("size", TensorInfo::new([1], DataType::I32)?);
    let shape = graph.read_sizes(size)?;
    let ones = graph.add(Fill::sized(shape).value(1.0), &[])?;
    graph.output("ones", ones)?;
    let mut options = Options::new(["cpu-ref"]);
    (options.limits.tensor_bytes, options.limits.memory_bytes) = (1 << 22, 1 << 20);
    let mut session = compile_with(graph, &options)?.session()?;
    let mut fill = |size| {
        session.input_mut(0)?.set_i64(&[size])?;
        session.run().and_then(|()| Ok(session.output(0)?.to_f32()))
    };
    assert_eq!(fill(2_000_000_000).unwrap_err().limit(), Some(Limit::TensorBytes));
    assert_eq!(fill(1 << 19).unwrap_err().limit(), Some(Limit::MemoryBytes));
    assert!(fill(-1).unwrap_err().to_string().contains("expected a size, found -1"));
    assert_eq!(fill(3)?, [1.0; 3]);
    Ok(())
}

#[test]
fn a_plan_shapes_the_outputs_that_do_not_depend_on_the_data() -> Result<(), Error> {
    let mut graph = pair_sums();
    let size = graph.input("size", TensorInfo::new([1], DataType::I32)?);
    let shape = graph.read_sizes(size)?;
    let ones = graph.add(Fill::sized(shape).value(1.0), &[])?;
    graph.output("ones", ones)?;
    let mut session = session(graph);
    for pairs in [3, 50, 2] {
        session.resize_input("x", [2 * pairs])?;
        assert!(!session.plan()?);
        assert!(session.is_output_planned("sums")? && !session.is_output_planned("ones")?);
        assert_eq!(session.output("sums")?.shape(), [pairs]);
        let memory = session.output("sums")?.bytes().as_ptr();
        assert_eq!(run(&mut session, &vec![1.0; 2 * pairs])?, vec![2.0; pairs]);
        assert_eq!(session.output("sums")?.bytes().as_ptr(), memory);
    }
    Ok(())
}

/// A model, and a channel that tells the shape of the first input whenever its backend compiles.
fn watched(graph: Graph) -> Result<(Model, Receiver<Shape>), Error> {
    let ((sender, receiver), mut registry) = (channel(), BackendRegistry::new());
    registry.register(compiling("released", move |graph, options| {
        sender.send(graph.info(graph.inputs()[0].value).shape()).unwrap();
        CpuRef::new().compile(graph, options)
    }));
    Ok((Model::compile(&graph.into(), &registry, &Options::new(["released"]))?, receiver))
}

/// Pools images of any number and size with a window of some width, and passes on a length for each.
fn pooling(width: usize) -> Graph {
    let mut graph = Graph::new();
    let [batch, rows, columns] = ["batch", "rows", "columns"].map(|name| graph.dimension(name, 1));
    let x = graph.input("x", sized(&[batch, rows, columns, 1.into()]));
    let pooled = graph.add(Pooling2d::new(PoolingAlgorithm::Max, [1, width]), &[x]).unwrap();
    graph.output("pooled", pooled).unwrap();
    let lengths = graph.input("lengths", sized(&[batch]));
    graph.output("lengths", lengths).unwrap();
    graph
}

#[test]
fn loading_compiles_for_the_default_sizes_and_for_no_others() -> Result<(), Error> {
    let (_, compiled) = watched(pooling(1))?;
    assert_eq!(Vec::from_iter(compiled.try_iter()), [[1, 1, 1, 1]]);

    let (model, compiled) = watched(pooling(3))?;
    assert_eq!(compiled.try_iter().count(), 0);
    let mut session = model.session()?;
    session.resize_input(0, [1, 1, 3, 1])?;
    session.run()?;
    assert_eq!(session.output(0)?.shape(), [1, 1, 1, 1]);
    Ok(())
}

#[test]
fn a_backend_compiles_each_shape_behind_a_bounded_cache() -> Result<(), Error> {
    let (model, compiled) = watched(pair_sums())?;
    let mut session = model.session()?;
    let mut compilations = |pairs: &[usize]| {
        pairs.iter().for_each(|&pairs| assert_eq!(run(&mut session, &vec![1.0; 2 * pairs]).unwrap(), vec![2.0; pairs]));
        compiled.try_iter().count()
    };
    assert_eq!(compilations(&[1, 1, 2, 1, 2]), 2);
    assert_eq!(compilations(&(3..30).collect::<Vec<_>>()), 27);
    assert_eq!(compilations(&[28, 1]), 1);
    Ok(())
}

/// An RMS normalization whose statistics take their number of rows from another input. With `joins`, a Concat of the
/// two inputs requires that they have the same number.
fn normalization_by_other_rows(joins: bool) -> Result<Graph, Error> {
    let mut graph = Graph::new();
    let [rows, other_rows] = ["rows", "other rows"].map(|name| graph.dimension(name, 2));
    let x = graph.input("x", sized(&[rows, 4.into()]));
    let other = graph.input("other", sized(&[other_rows, 4.into()]));
    if joins {
        let joined = graph.add(Concat::new(1), &[x, other])?;
        graph.output("joined", joined)?;
    }
    let squares = binary(&mut graph, BinaryOperation::Mul, x, x);
    let mean = graph.add(Reduce::new(ReduceOperation::Mean).axes(Some(vec![1])), &[squares])?;
    let mean = graph.add(Reshape::sized(vec![other_rows, 1.into()]), &[mean])?;
    let epsilon = graph.constant(vector(&[1e-5]));
    let sum = binary(&mut graph, BinaryOperation::Add, mean, epsilon);
    let inverse = graph.add(ElementwiseUnary::new(UnaryOperation::Rsqrt), &[sum])?;
    let y = binary(&mut graph, BinaryOperation::Mul, x, inverse);
    graph.output("y", y)?;
    Ok(graph)
}

#[test]
fn an_equality_that_a_layer_requires_proves_a_fusion_and_is_still_checked() -> Result<(), Error> {
    let kinds = |graph: &Graph| Vec::from_iter(graph.nodes().map(|node| node.layer().kind()));
    assert!(!kinds(&optimize(&normalization_by_other_rows(false)?)?).contains(&"LayerNormalization"));
    let graph = normalization_by_other_rows(true)?;
    assert_eq!(kinds(&optimize(&graph)?), ["Concat", "LayerNormalization"]);

    let mut session = session(graph);
    session.resize_input("x", [3, 4])?;
    let refusal = session.run().unwrap_err().to_string();
    assert!(refusal.contains("(Concat)"), "{refusal}");
    session.resize_input("other", [3, 4])?;
    session.run()?;
    assert_eq!(session.output("y")?.shape(), [3, 4]);
    Ok(())
}

/// Tells each of its calls. It specializes for inputs of up to four elements, declines six, and fails for more.
#[derive(Clone)]
struct Preparing(Sender<&'static str>);

impl Backend for Preparing {
    fn id(&self) -> &str {
        "preparing"
    }

    fn availability(&self) -> Result<String, String> {
        Ok(String::new())
    }

    fn supports(&self, _: NodeView<'_>) -> Result<(), String> {
        Ok(())
    }

    fn compile(&self, graph: &Graph, options: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        self.0.send("compile").unwrap();
        CpuRef::new().compile(graph, options)
    }

    fn prepare(&self, _: &Graph, _: &BackendOptions) -> Option<Box<dyn PreparedGraph>> {
        self.0.send("prepare").unwrap();
        Some(Box::new(self.clone()))
    }
}

impl PreparedGraph for Preparing {
    fn specialize(
        &mut self,
        graph: &Graph,
        options: &BackendOptions,
    ) -> Result<Option<Arc<dyn Program>>, BackendError> {
        self.0.send("specialize").unwrap();
        match graph.info(graph.inputs()[0].value).elements() {
            ..=4 => CpuRef::new().compile(graph, options).map(Some),
            6 => Ok(None),
            _ => Err(BackendError::new("out of registers")),
        }
    }
}

#[test]
fn a_backend_prepares_once_and_compiles_only_what_it_cannot_specialize() -> Result<(), Error> {
    let ((sender, calls), mut registry) = (channel(), BackendRegistry::new());
    registry.register(Preparing(sender));
    let mut session = Model::compile(&pair_sums().into(), &registry, &Options::new(["preparing"]))?.session()?;
    let expected =
        [["prepare", "specialize"].as_slice(), &["specialize", "compile"], &["specialize", "compile"], &["specialize"]];
    for (pairs, expected) in [1, 3, 4, 2].into_iter().zip(expected) {
        assert_eq!(run(&mut session, &vec![1.0; 2 * pairs])?, vec![2.0; pairs]);
        assert_eq!(Vec::from_iter(calls.try_iter()), expected);
    }
    Ok(())
}
