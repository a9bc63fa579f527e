//! What the parser refuses and how it names things. Its answers are tested on the fixtures of the `ulna` crate.

use flatbuffers::FlatBufferBuilder;
use ulna_core::{Buffer, ErrorKind, Layer, Limit, Port};

use crate::schema::{self, Builtin, Element};
use crate::{DynamicDimensions, ParseError, ParserOptions, describe, parse, parse_file};

/// A tensor's shape (-n is a dynamic dimension of n), type and data.
type Tensor<'a> = (&'a [i32], Element, &'a [u8]);
/// An operator's name, operands and result.
type Operator<'a> = (&'a str, &'a [i32], i32);

const FLOATS: Tensor<'_> = (&[-1, 3], Element::FLOAT32, &[]);

/// A model whose input is its first tensor, and whose output is its last. Its WHILE calls the model itself.
fn model(tensors: &[Tensor<'_>], operators: &[Operator<'_>]) -> Vec<u8> {
    let file = &mut FlatBufferBuilder::new();
    let mut blobs = vec![];
    let mut stored = vec![];
    let mut kinds = vec![];
    let mut nodes = vec![];
    blobs.push(schema::Blob::create(file, &Default::default()));
    for (index, &(shape, element, data)) in tensors.iter().enumerate() {
        let data = Some(file.create_vector(data));
        let tensor = schema::TensorArgs {
            shape: Some(file.create_vector_from_iter(shape.iter().map(|dim| dim.abs()))),
            dynamic_shape: Some(file.create_vector(shape)),
            name: Some(file.create_vector(format!("t{index}").as_bytes())),
            blob: blobs.len() as u32,
            element,
            ..Default::default()
        };
        blobs.push(schema::Blob::create(file, &schema::BlobArgs { data, ..Default::default() }));
        stored.push(schema::Tensor::create(file, &tensor));
    }
    for &(name, inputs, output) in operators {
        let builtin = (0..256).map(Builtin).find(|code| code.variant_name() == Some(name)).unwrap_or(Builtin::CUSTOM);
        let kind = schema::OperatorKindArgs { builtin, custom_name: Some(file.create_string(name)), small_builtin: 0 };
        let mut operator = schema::OperatorArgs {
            kind: kinds.len() as u32,
            inputs: Some(file.create_vector(inputs)),
            outputs: Some(file.create_vector(&[output])),
            custom_options: Some(file.create_vector(&[7u8, 36, 1])),
            ..Default::default()
        };
        if builtin == Builtin::WHILE {
            operator.options_type = schema::Options::WhileOptions;
            operator.options = Some(schema::WhileOptions::create(file, &Default::default()).as_union_value());
        }
        kinds.push(schema::OperatorKind::create(file, &kind));
        nodes.push(schema::Operator::create(file, &operator));
    }
    let subgraph = schema::SubgraphArgs {
        tensors: Some(file.create_vector(&stored)),
        inputs: Some(file.create_vector(&[0])),
        outputs: Some(file.create_vector(&[tensors.len() as i32 - 1])),
        operators: Some(file.create_vector(&nodes)),
    };
    let subgraph = schema::Subgraph::create(file, &subgraph);
    let root = schema::ModelArgs {
        version: 3,
        operator_kinds: Some(file.create_vector(&kinds)),
        subgraphs: Some(file.create_vector(&[subgraph])),
        blobs: Some(file.create_vector(&blobs)),
        ..Default::default()
    };
    let root = schema::Model::create(file, &root);
    schema::finish_model_buffer(file, root);
    file.finished_data().into()
}

fn relu() -> Vec<u8> {
    model(&[FLOATS; 2], &[("RELU", &[0], 1)])
}

fn refusal(bytes: Vec<u8>) -> String {
    parse(bytes, &ParserOptions::default()).unwrap_err().to_string()
}

#[test]
fn each_refusal_names_its_cause() {
    let with = |second, name, inputs| model(&[FLOATS, second, FLOATS], &[(name, inputs, 2)]);
    let integers = |data: &'static [u8]| (&[1][..], Element::INT32, data);
    let cases = [
        Vec::new(),
        b"TFL3".to_vec(),
        b"\x89PNG\r\n\x1a\n".to_vec(),
        relu()[..40].to_vec(),
        model(
            &[FLOATS; 2],
            &[("WHERE", &[0], 1), ("Flex\nErf", &[0], 1), ("SKIP_GRAM", &[0], 1), ("SKIP_GRAM", &[0], 1)],
        ),
        model(&[(&[2], Element::COMPLEX128, &[])], &[]),
        model(&[(&[1; 9], Element::FLOAT32, &[])], &[]),
        model(&[integers(&[]); 2], &[("EXPAND_DIMS", &[0, 0], 1)]),
        model(&[FLOATS; 2], &[("WHILE", &[0], 1)]),
        with(FLOATS, "ADD", &[0]),
        with(FLOATS, "ADD", &[0, 9]),
        with(FLOATS, "ADD", &[0, 1]),
        with((&[2], Element::FLOAT32, &[0; 8]), "ADD", &[0, 1]),
        with((&[3], Element::FLOAT32, &[0; 8]), "ADD", &[0, 1]),
        with(integers(&[0; 4]), "ADD", &[0, 1]),
        with(integers(&[5, 0, 0, 0]), "RESHAPE", &[0, 1]),
        with(integers(&[5, 0, 0, 0]), "EXPAND_DIMS", &[0, 1]),
        with(integers(&[255; 4]), "TILE", &[0, 1]),
        with((&[], Element::FLOAT32, &[0; 4]), "RANGE", &[1, 1, 1]),
        with(FLOATS, "CONV_2D", &[0, 0]),
        with(FLOATS, "TFLite_Detection_PostProcess", &[0, 0, 0]),
    ];
    insta::assert_snapshot!(cases.map(refusal).join("\n"));
}

#[test]
fn what_a_file_unfolds_to_is_held_to_the_limits() {
    let limit = |bytes: Vec<u8>| {
        let mut options = ParserOptions::default();
        (options.limits.layers, options.limits.memory_bytes) = (2, 1 << 20);
        options.limits.tensor_bytes = 1 << 30;
        match parse(bytes, &options) {
            Err(ParseError::Resources(error)) => error.limit(),
            other => other.map(|_| None).unwrap(),
        }
    };
    let range = |end: i32| {
        let numbers = [0, end, 1].map(i32::to_le_bytes);
        let [start, end, delta] = numbers.each_ref().map(|bytes| (&[][..], Element::INT32, &bytes[..]));
        model(&[FLOATS, start, end, delta, (&[], Element::INT32, &[])], &[("RANGE", &[1, 2, 3], 4)])
    };
    assert_eq!(limit(range(1000)), None);
    assert_eq!(limit(range(1 << 20)), Some(Limit::MemoryBytes));
    assert_eq!(limit(range(1 << 30)), Some(Limit::TensorBytes));
    assert_eq!(limit(model(&[FLOATS; 2], &[("RELU", &[0][..], 1); 2])), None);
    assert_eq!(limit(model(&[FLOATS; 2], &[("RELU", &[0][..], 1); 3])), Some(Limit::Layers));
    assert_eq!(limit(model(&[FLOATS; 2], &[("ADD_N", &[0; 2000], 1)])), Some(Limit::MemoryBytes));
    assert_eq!(limit(model(&[FLOATS, (&[1 << 21], Element::INT4, &[0; 1 << 20])], &[])), Some(Limit::MemoryBytes));
}

#[test]
fn a_model_that_is_cut_anywhere_is_refused() {
    let whole = model(&[FLOATS, (&[3], Element::FLOAT32, &[1; 12]), FLOATS], &[("ADD", &[0, 1], 2)]);
    for length in 0..whole.len() - 4 {
        assert!(parse(whole[..length].to_vec(), &ParserOptions::default()).is_err(), "{length}");
    }
}

#[test]
fn a_path_that_is_no_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |path: &std::path::Path| parse_file(path, &ParserOptions::default()).unwrap_err().to_string();
    assert!(refusal(folder.path()).ends_with("it is not a regular file"));
    let path = folder.path().join("model.tflite");
    assert!(refusal(&path).starts_with(&format!("cannot read {path:?}: ")));
    std::fs::write(&path, []).unwrap();
    assert_eq!(refusal(&path), "not a TFLite model: it is empty");
}

#[test]
fn weights_stay_in_the_mapping_and_survive_a_release() {
    let data: Vec<u8> = (0..300_000u32).map(|at| (at % 251) as u8).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, model(&[FLOATS, (&[75_000], Element::INT32, &data)], &[])).unwrap();
    let bytes = ulna_core::Buffer::map(&file).unwrap();
    let network = parse(bytes.clone(), &ParserOptions::default()).unwrap();
    let weights = network.graph().constant_value(network.graph().outputs()[0].value).unwrap();
    assert!(bytes.as_ptr_range().contains(&weights.bytes().as_ptr()));
    weights.release();
    assert!(weights.bytes() == data);
}

#[test]
fn bytes_need_no_alignment() {
    let whole = model(&[FLOATS, (&[1], Element::INT32, &[7, 0, 0, 0])], &[]);
    let shifted = Buffer::from([&[0], &whole[..]].concat()).slice(1..whole.len() + 1).unwrap();
    assert_eq!(parse(shifted, &ParserOptions::default()).unwrap(), parse(whole, &ParserOptions::default()).unwrap());
}

#[test]
fn an_unknown_operator_can_become_a_stand_in() {
    let bytes = model(&[FLOATS, (&[5], Element::INT32, &[])], &[("Mine", &[0, -1], 1)]);
    let mut options = ParserOptions::default();
    options.stand_ins = true;
    let network = parse(bytes, &options).unwrap();
    let node = network.graph().node(0);
    let Layer::StandIn(layer) = node.layer() else { panic!("{node} is no stand-in") };
    assert_eq!((&*layer.operator, &*layer.options), ("Mine", &[7, 36, 1][..]));
    assert_eq!((node.inputs.len(), node.output(0).to_string()), (1, "int32[5]".into()));
}

#[test]
fn a_name_need_not_be_utf8() {
    let mut bytes = relu();
    let at = bytes.windows(2).position(|name| name == b"t0").unwrap();
    bytes[at] = 0xff;
    assert_eq!(describe(&bytes.into(), &Default::default()).unwrap()[0].inputs[0].name, "\u{fffd}0");
}

#[test]
fn an_input_can_be_given_any_shape() {
    let input = &describe(&relu().into(), &Default::default()).unwrap()[0].inputs[0];
    assert_eq!((&*input.name, &*input.dynamic_axes()), ("t0", &[true, false][..]));
    let result = |name: &str, shape: &[usize]| {
        let mut options = ParserOptions::default();
        options.input_shapes = vec![(name.into(), shape.into())];
        parse(relu(), &options)
            .map_or_else(|error| error.to_string(), |network| network.graph().node(0).output(0).to_string())
    };
    assert_eq!(result("t0", &[4, 3]), "float32[4,3]");
    assert_eq!(result("t0", &[1, 4]), "float32[1,4]");
    assert_eq!(result("t0", &[3]), "float32[3]");
    assert_eq!(result("x", &[4, 3]), r#"there is no input "x"; the model has ["t0"]"#);
}

#[test]
fn a_shape_rule_tells_an_unsupported_form_from_damage() {
    let kind = |tensors: &[Tensor<'_>], operator| {
        parse(model(tensors, &[operator]), &ParserOptions::default()).unwrap_err().kind()
    };
    let flags = (&[3][..], Element::BOOL, &[][..]);
    assert_eq!(kind(&[flags; 2], ("NEG", &[0], 1)), ErrorKind::Unsupported);
    assert_eq!(kind(&[FLOATS, (&[2], Element::FLOAT32, &[0; 8]), FLOATS], ("ADD", &[0, 1], 2)), ErrorKind::Damaged);
}

/// Which axes of the input stay dynamic, and the rank of the output.
fn dynamic_axes_and_rank(bytes: Vec<u8>) -> (Vec<bool>, usize) {
    let mut options = ParserOptions::default();
    options.dynamic = DynamicDimensions::Declared;
    let network = parse(bytes, &options).unwrap();
    let graph = network.graph();
    (Port::all(graph, graph.inputs())[0].dynamic_axes(), graph.info(graph.outputs()[0].value).rank())
}

#[test]
fn a_squeeze_without_axes_fixes_only_the_dimensions_that_it_drops() {
    let bytes = model(&[(&[-1, -5, 3], Element::FLOAT32, &[]), FLOATS], &[("SQUEEZE", &[0], 1)]);
    assert_eq!(dynamic_axes_and_rank(bytes), (vec![false, true, false], 2));
}
