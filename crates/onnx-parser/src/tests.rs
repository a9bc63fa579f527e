//! The format's own features, and what is refused. The operators' answers are tested in the `ulna` crate.

use std::fs;

use prost::Message;
use ulna_core::{Graph, Limit};

use crate::schema::attribute::Kind;
use crate::schema::{
    self, Attribute, Dimension, Element, Entry, Function, Model, Node, Opset, Port, SparseTensor, Tensor,
};
use crate::{ParseError, ParserOptions, parse, parse_file};

fn names(list: &str) -> Vec<bytes::Bytes> {
    list.split_whitespace().map(|name| name.to_string().into()).collect()
}

fn node(operator: &str, inputs: &str, output: &str) -> Node {
    Node { operator: operator.into(), inputs: names(inputs), outputs: names(output), ..Node::default() }
}

fn with(node: Node, attribute: Attribute) -> Node {
    Node { attributes: vec![attribute], ..node }
}

fn float(name: &str, float: f32) -> Attribute {
    Attribute { name: name.into(), float, kind: Kind::Float.into(), ..Attribute::default() }
}

fn floats(name: &'static str, floats: &[f32]) -> Tensor {
    let (shape, element) = (vec![floats.len() as i64], Element::Float.into());
    Tensor { name: name.into(), shape, element, floats: floats.into(), ..Tensor::default() }
}

/// Rows of three floats.
fn port(name: &'static str) -> Port {
    let dimensions = vec![Dimension { size: None, name: "rows".into() }, Dimension { size: Some(3), name: "".into() }];
    let tensor = schema::TensorType { element: Element::Float.into(), shape: Some(schema::Shape { dimensions }) };
    Port { name: name.into(), declared: Some(schema::Type { tensor: Some(tensor), ..Default::default() }) }
}

fn opsets(version: i64) -> Vec<Opset> {
    vec![Opset { domain: String::new(), version }]
}

/// A model from `x` to `y`.
fn model(nodes: Vec<Node>, change: impl FnOnce(&mut schema::Graph)) -> Model {
    let mut graph = schema::Graph { nodes, inputs: vec![port("x")], outputs: vec![port("y")], ..Default::default() };
    change(&mut graph);
    Model { graph: Some(graph), opsets: opsets(21), ..Model::default() }
}

fn sum_with(weights: Tensor) -> Model {
    model(vec![node("Add", "x w", "y")], |graph| graph.initializers.push(weights))
}

fn read(model: &Model) -> Result<Graph, ParseError> {
    Ok(parse(model.encode_to_vec(), &ParserOptions::default())?.graph().clone())
}

fn weights(graph: &Graph) -> Vec<f32> {
    graph.node(0).constant(1).unwrap().to_f32()
}

fn external(entries: &[(&'static str, &str)]) -> Model {
    let entry = |&(key, value): &(&'static str, &str)| Entry { key: key.into(), value: value.to_string().into() };
    let external = entries.iter().map(entry).collect();
    sum_with(Tensor { floats: Vec::new(), external, is_external: true, ..floats("w", &[0.0; 3]) })
}

#[test]
fn an_initializer_that_is_also_an_input_is_a_constant() {
    let mut model = sum_with(floats("w", &[1.0, 2.0, 3.0]));
    model.graph.as_mut().unwrap().inputs.push(port("w"));
    let graph = read(&model).unwrap();
    assert_eq!((graph.inputs().len(), weights(&graph)), (1, vec![1.0, 2.0, 3.0]));
}

#[test]
fn only_such_an_initializer_can_be_fed() {
    let mut options = ParserOptions::default();
    options.fed_initializers.push("w".into());
    let mut model = sum_with(floats("w", &[1.0, 2.0, 3.0]));
    assert!(matches!(parse(model.encode_to_vec(), &options), Err(ParseError::Options(_))));
    model.graph.as_mut().unwrap().inputs.insert(0, port("w"));
    let network = parse(model.encode_to_vec(), &options).unwrap();
    assert_eq!(Vec::from_iter(network.graph().inputs().iter().map(|input| &*input.name)), ["x", "w"]);
}

#[test]
fn a_sparse_initializer_is_filled_in() {
    let indices = Tensor { shape: vec![1], element: Element::Int64.into(), longs: vec![2], ..Tensor::default() };
    let sparse = SparseTensor { values: Some(floats("w", &[5.0])), indices: Some(indices), shape: vec![3] };
    let model = model(vec![node("Add", "x w", "y")], |graph| graph.sparse_initializers.push(sparse));
    assert_eq!(weights(&read(&model).unwrap()), [0.0, 0.0, 5.0]);
}

fn calling(body: Node, call: Node) -> Model {
    let (inputs, outputs, defaults) = (names("a"), names("b"), vec![float("slope", 0.25)]);
    let function = Function {
        name: "Own".into(),
        inputs,
        outputs,
        defaults,
        nodes: vec![body],
        opsets: opsets(21),
        ..Function::default()
    };
    Model { functions: vec![function], ..model(vec![call], |_| ()) }
}

#[test]
fn a_local_function_gets_its_callers_attributes_or_its_defaults() {
    let body = with(node("LeakyRelu", "a", "b"), Attribute { reference: "slope".into(), ..float("alpha", 0.0) });
    for (call, slope) in [(node("Own", "x", "y"), 0.25), (with(node("Own", "x", "y"), float("slope", 0.5)), 0.5)] {
        let direct = model(vec![with(node("LeakyRelu", "x", "y"), float("alpha", slope))], |_| ());
        assert_eq!(read(&calling(body.clone(), call)).unwrap().node(0).layer(), read(&direct).unwrap().node(0).layer());
    }
}

#[test]
fn metadata_and_the_names_of_dimensions_are_kept() {
    let metadata = vec![Entry { key: "labels".into(), value: "cat".into() }];
    let bytes = Model { metadata, ..model(vec![node("Relu", "x", "y")], |_| ()) }.encode_to_vec();
    let mut options = ParserOptions::default();
    options.dynamic = crate::DynamicDimensions::Declared;
    let network = parse(bytes, &options).unwrap();
    assert!(network.metadata().any(|(name, bytes)| name == "labels" && **bytes == *b"cat"));
    assert!(network.graph().to_string().contains("rows"), "{}", network.graph());
}

#[test]
fn external_data_is_read_from_the_models_folder_alone() {
    let root = tempfile::tempdir().unwrap();
    let (folder, secret) = (root.path().join("model"), root.path().join("secret"));
    let data = [9.0_f32, 1.0, 2.0, 3.0].map(f32::to_le_bytes).concat();
    fs::create_dir(&folder).unwrap();
    [&folder.join("data"), &secret].iter().for_each(|path| fs::write(path, &data).unwrap());
    let load = |location: &str, offset: &str| {
        fs::write(folder.join("model.onnx"), external(&[("location", location), ("offset", offset)]).encode_to_vec())
            .unwrap();
        parse_file(folder.join("model.onnx"), &ParserOptions::default()).map_err(|error| error.to_string())
    };
    assert_eq!(weights(load("./data", "4").unwrap().graph()), [1.0, 2.0, 3.0]);
    assert!(load("data", "8").unwrap_err().contains("has 16 bytes, too few for 12 at offset 8"));
    #[cfg(unix)]
    std::os::unix::fs::symlink(&secret, folder.join("link")).unwrap();
    for location in ["../secret", secret.to_str().unwrap()].into_iter().chain(cfg!(unix).then_some("link")) {
        assert!(load(location, "0").unwrap_err().contains("lies outside the model's folder"), "{location}");
    }
}

#[test]
fn graphs_that_nest_too_deeply_are_refused() {
    let nest = |inner: Model, _| {
        let branch = Attribute {
            name: "then_branch".into(),
            kind: Kind::Graph.into(),
            graph: inner.graph.map(Box::new),
            ..Attribute::default()
        };
        model(vec![with(node("If", "x", "y"), branch)], |_| ())
    };
    let refusal = read(&(0..200).fold(model(Vec::new(), |_| ()), nest)).unwrap_err();
    assert_eq!(refusal.limit(), Some(Limit::Nesting), "{refusal}");
}

#[test]
fn each_refusal_names_its_cause() {
    let plain = |nodes| model(nodes, |_| ());
    let relu = || node("Relu", "x", "y");
    let models = [
        plain(vec![node("Frobnicate", "x", "a"), Node { domain: "odd\u{1b}".into(), ..node("Relu", "a", "y") }]),
        plain(vec![with(relu(), float("alpha", 1.0))]),
        plain(vec![with(node("Softmax", "x", "y"), float("axis", 1.0))]),
        plain(vec![node("Relu", "nothing", "y")]),
        plain(vec![node("Relu", "y", "a"), node("Relu", "a", "y")]),
        plain(vec![node("Add", "x", "y")]),
        plain(Vec::new()),
        Model { opsets: opsets(6), ..plain(vec![relu()]) },
        Model { opsets: Vec::new(), ..plain(vec![relu()]) },
        calling(node("Own", "a", "b"), node("Own", "x", "y")),
        sum_with(floats("w", &[1.0, 2.0])),
        sum_with(Tensor { shape: vec![3], ..floats("w", &[1.0]) }),
        sum_with(Tensor { shape: vec![-3], ..floats("w", &[1.0]) }),
        sum_with(Tensor { shape: vec![1 << 40], ..floats("w", &[]) }),
        sum_with(Tensor { element: Element::String.into(), ..floats("w", &[1.0]) }),
        sum_with(Tensor { element: Element::String.into(), texts: vec![vec![0xff].into()], ..floats("w", &[1.0]) }),
        sum_with(Tensor { element: Element::Float8e5m2.into(), ..floats("w", &[1.0]) }),
        external(&[("location", "data")]),
        external(&[("location", "data"), ("offset", "-1")]),
    ];
    insta::assert_snapshot!(models.map(|model| read(&model).unwrap_err().to_string()).join("\n"));
}
