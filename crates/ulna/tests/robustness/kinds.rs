//! Each sort of failure keeps its kind up to `ulna::Error`.

use ulna::layers::{Gather, StandIn};
use ulna::{BackendError, CoreError, DataType, Error, ErrorKind, Graph, Limit, Limits, Loader, TensorInfo};

use crate::onnx_writer::{bytes, external_weights, inline_weights, integer_attribute, one_node, squeezed_dense};

const TFLITE: &[u8] = include_bytes!("../../../cli/sample/digits.tflite");

fn load(file: impl Into<Vec<u8>>) -> Result<(), Error> {
    load_with(Loader::new(), file)
}

fn load_with(loader: Loader, file: impl Into<Vec<u8>>) -> Result<(), Error> {
    loader.load_bytes(file.into()).map(drop)
}

fn saved() -> anyhow::Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.ulna");
    ulna::save(&Loader::new().parse(TFLITE)?, &path)?;
    Ok(std::fs::read(path)?)
}

fn with_limits(change: impl FnOnce(&mut Limits)) -> Loader {
    let mut limits = Limits::default();
    change(&mut limits);
    Loader::new().limits(limits)
}

fn stand_in() -> Result<(), Error> {
    let (mut graph, info) = (Graph::new(), TensorInfo::new([1], DataType::F32)?);
    let input = graph.input("x", info.clone());
    let result = graph.add(StandIn::new("Mine".to_owned(), vec![info]), &[input])?;
    graph.output("y", result)?;
    Loader::new().compile(graph).map(drop)
}

fn index_out_of_range() -> Result<(), Error> {
    let mut graph = Graph::new();
    let table = graph.input("table", TensorInfo::new([2], DataType::F32)?);
    let index = graph.input("index", TensorInfo::new([1], DataType::I32)?);
    let result = graph.add(Gather::new(), &[table, index])?;
    graph.output("y", result)?;
    let mut session = Loader::new().compile(graph)?.session()?;
    session.input_mut(1)?.set_f32(&[9.0])?;
    Ok(session.run()?)
}

fn cancelled() -> Result<(), Error> {
    let mut session = Loader::new().load_bytes(TFLITE)?.session()?;

    session.cancellation().cancel();
    Ok(session.run()?)
}

fn resized(loader: Loader, shape: [usize; 2]) -> Result<(), Error> {
    let mut session = loader.load_bytes(squeezed_dense(2, &inline_weights(2, &[0; 16])))?.session()?;
    session.resize_input(0, shape)?;
    Ok(session.run()?)
}

#[test]
fn each_failure_has_its_kind() -> anyhow::Result<()> {
    use ErrorKind::*;

    let folder = tempfile::tempdir()?;
    let (saved, relu) = (saved()?, one_node("Relu", 17, &[]));
    let later = [&saved[..4], &[99, 0, 0, 0], &saved[8..]].concat();
    let dense = squeezed_dense(2, &inline_weights(2, &[0; 16]));
    let external = squeezed_dense(2, &external_weights(2, "data"));
    let few_layers = || with_limits(|limits| limits.layers = 0);
    let cases = [
        ("no model", Damaged, load("some text")),
        ("cut .tflite", Damaged, load(&TFLITE[..100])),
        ("cut .onnx", Damaged, load(&relu[..20])),
        ("cut .ulna", Damaged, load(&saved[..100])),
        ("short weights", Damaged, load(squeezed_dense(2, &inline_weights(2, &[0; 4])))),
        ("missing operand", Damaged, load(one_node("Add", 17, &[]))),
        ("undefined operand", Damaged, load(one_node("Add", 17, &[bytes(1, "nothing")]))),
        ("unknown operator", Unsupported, load(one_node("Frobnicate", 17, &[]))),
        ("unknown attribute", Unsupported, load(one_node("Relu", 17, &[integer_attribute("new", 1)]))),
        ("cast to float8", Unsupported, load(one_node("Cast", 17, &[integer_attribute("to", 17)]))),
        ("later opset", Unsupported, load(one_node("Relu", 99, &[]))),
        ("later .ulna", Unsupported, load(later)),
        ("high rank", Unsupported, TensorInfo::new([1; 20], DataType::F32).map(drop).map_err(Error::from)),
        ("no backend for a layer", Unsupported, stand_in()),
        ("unknown backend", BadArgument, load_with(Loader::new().backends(["other"]), TFLITE)),
        ("unknown signature", BadArgument, load_with(Loader::new().signature("other"), TFLITE)),
        ("unknown .tflite input", BadArgument, load_with(Loader::new().input_shape("other", [1]), TFLITE)),
        ("unknown .onnx input", BadArgument, load_with(Loader::new().input_shape("other", [1]), relu.clone())),
        ("fixed .ulna shape", BadArgument, load_with(Loader::new().input_shape("picture", [1]), saved.clone())),
        ("unsuitable shape at load", BadArgument, load_with(Loader::new().input_shape("x", [1, 5]), dense)),
        ("unsuitable resize", BadArgument, resized(Loader::new(), [1, 5])),
        ("external data without a path", BadArgument, load(external.clone())),
        (".tflite past a limit", Limit, load_with(few_layers(), TFLITE)),
        (".onnx past a limit", Limit, load_with(few_layers(), relu)),
        (".ulna past a limit", Limit, load_with(few_layers(), saved)),
        ("resize past a limit", Limit, resized(with_limits(|limits| limits.tensor_bytes = 1000), [1000, 2])),
        ("index out of range", Backend, index_out_of_range()),
        ("cancelled run", Cancelled, cancelled()),
        ("missing file", Io, ulna::load(folder.path().join("model")).map(drop)),
        ("missing external data", Io, load_with(Loader::new().path(folder.path().join("model")), external)),
    ];
    let mut wrong = Vec::new();
    for (case, kind, outcome) in cases {
        match outcome {
            Err(error) if error.kind() == kind && error.limit().is_some() == (kind == Limit) => {}
            Err(error) => wrong.push(format!("{case}: expected {kind:?}, found {:?}: {error}", error.kind())),
            Ok(()) => wrong.push(format!("{case}: it succeeded")),
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

#[test]
fn a_lack_of_memory_keeps_its_kind_through_a_backend() {
    let refusal = CoreError::OutOfMemory(1);
    assert_eq!(BackendError::from(refusal.clone()).kind(), ErrorKind::OutOfMemory);
    assert_eq!(Error::from(ulna::RuntimeError::from(refusal)).kind(), ErrorKind::OutOfMemory);
}

#[test]
fn each_interface_gives_its_own_advice_on_a_limit() {
    let error = load_with(with_limits(|limits| limits.layers = 1), TFLITE).unwrap_err();
    let refusal = "the model is past the limit of 1 layers";
    assert_eq!(error.to_string(), format!("{refusal}; `Limits::layers`, given to `Loader::limits`, changes the limit"));
    let flag = |limit: Limit| format!("--{}", limit.name());
    assert_eq!(error.with_advice(flag), format!("{refusal}; --layers changes the limit"));
}
