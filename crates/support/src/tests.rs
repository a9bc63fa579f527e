use std::io::{Cursor, Write};

use flatbuffers::FlatBufferBuilder;
use ulna_core::{DataType, Encoding, Graph, Network, Tensor, TensorInfo};

use crate::labels::Numbering;
use crate::metadata_generated as schema;
use crate::*;

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_values(shape, values).unwrap()
}

fn labels(text: &str) -> Labels {
    Labels::read(text.as_bytes()).unwrap()
}

/// A network of one image of 64 by 32, whose outputs are constants.
fn network(input: impl Into<Encoding>, outputs: &[(&str, &Tensor)]) -> Network {
    let mut graph = Graph::new();
    graph.input("image", TensorInfo::new([1, 32, 64, 3], input).unwrap());
    for &(name, tensor) in outputs {
        let value = graph.constant(tensor.clone());
        graph.output(name, value).unwrap();
    }
    graph.into()
}

const SIZE: [usize; 2] = [64, 32];
/// Those of its grids at the strides 8, 16 and 32.
const CELLS: usize = 32 + 8 + 2;

fn zipped(name: &str, text: &str) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(text.as_bytes()).unwrap();
    archive.finish().unwrap().into_inner()
}

/// TFLite's metadata of an image with a mean of 100 and a deviation of 50, and of the outputs scores, boxes and classes.
fn tflite_metadata() -> Vec<u8> {
    use schema::*;
    let b = &mut FlatBufferBuilder::new();
    let [mean, deviation] = [100.0f32, 50.0].map(|number| Some(b.create_vector(&[number])));
    let [name, score, category, file] =
        ["finder", "score", "category", "names.txt"].map(|text| Some(b.create_vector(text.as_bytes())));
    let kind = Some(Normalize::create(b, &NormalizeArgs { mean, deviation }).as_union_value());
    let step = Step::create(b, &StepArgs { kind_type: StepKind::Normalize, kind });
    let steps = Some(b.create_vector(&[step]));
    let positions = Some(b.create_vector(&[1u32, 0, 3, 2]));
    let kind = Some(
        Boxes::create(b, &BoxesArgs { positions, form: BoxForm::CornerAndSize, in_pixels: true }).as_union_value(),
    );
    let content = Some(Content::create(b, &ContentArgs { kind_type: ContentKind::Boxes, kind }));
    let file = Attachment::create(b, &AttachmentArgs { name: file, use_: FileUse::LabelsOfValues });
    let files = Some(b.create_vector(&[file]));
    let ports = [
        PortArgs { steps, ..PortArgs::default() },
        PortArgs { name: score, ..PortArgs::default() },
        PortArgs { content, ..PortArgs::default() },
        PortArgs { name: category, files, ..PortArgs::default() },
    ];
    let ports = ports.map(|port| Port::create(b, &port));
    let [inputs, outputs] = [&ports[..1], &ports[1..]].map(|ports| Some(b.create_vector(ports)));
    let main = Ports::create(b, &PortsArgs { inputs, outputs });
    let subgraphs = Some(b.create_vector(&[main]));
    let about = About::create(b, &AboutArgs { name, subgraphs, ..AboutArgs::default() });
    finish_about_buffer(b, about);
    b.finished_data().to_vec()
}

fn described(input: impl Into<Encoding>, entry: Vec<u8>) -> (Network, [Tensor; 3]) {
    let outputs = [
        floats(&[1, 2], &[0.1, 0.9]),
        floats(&[1, 2, 4], &[0., 0., 1., 1., 8., 32., 16., 16.]),
        floats(&[1, 2], &[0.0, 1.0]),
    ];
    let mut network = network(input, &[("a", &outputs[0]), ("b", &outputs[1]), ("c", &outputs[2])]);
    network.set_metadata("TFLITE_METADATA", entry);
    (network, outputs)
}

#[test]
fn metadata_gives_the_normalization_the_roles_and_the_labels() {
    let ((mut network, outputs), file) =
        (described(DataType::F32, tflite_metadata()), zipped("names.txt", "cat\r\ndog\r\n"));
    let from_file = Metadata::read(&network, &file);
    keep_appended_files(&mut network, &file).unwrap();
    for metadata in [from_file, Metadata::read(&network, &[])] {
        assert_eq!(metadata.about, [("name", "finder".into())]);
        assert_eq!(metadata.inputs[0].normalization, Some(Normalization::new([100.0], [50.0])));
        let found = Detector::default().detections(&outputs.each_ref(), &metadata, SIZE).unwrap();
        assert_eq!(found, [Detection { label: Some("dog".into()), ..Detection::new(1, 0.9, [0.5, 0.25, 0.75, 0.75]) }]);
    }
}

#[test]
fn a_normalization_that_a_quantized_input_cannot_hold_is_not_used() {
    for (scale, is_used) in [(0.02, true), (1.0, false)] {
        let (network, _) = described(Encoding::quantized(DataType::U8, scale, 100), tflite_metadata());
        assert_eq!(Metadata::read(&network, &[]).inputs[0].normalization.is_some(), is_used);
    }
}

#[test]
fn damaged_metadata_is_read_or_refused() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let mut entry = tflite_metadata();
        let at = random.usize(..entry.len());
        entry[at] = random.u8(..);
        let (network, outputs) = described(DataType::F32, entry);
        let metadata = Metadata::read(&network, &zipped("names.txt", "cat"));
        Detector::default().detections(&outputs.each_ref(), &metadata, SIZE);
        refused += usize::from(metadata.warnings.concat().contains("metadata is damaged"));
        assert_eq!(metadata.labels, [labels("cat")]);
    }
    assert!((200..1900).contains(&refused), "{refused}");
}

/// Candidates of two classes, in pixels: a box, one that hides behind it, one of the other class there, and a poor one.
const CANDIDATES: [[f32; 6]; 4] = [
    [32., 16., 32., 16., 0.1, 0.9],
    [33., 16., 32., 16., 0.1, 0.8],
    [32., 16., 32., 16., 0.7, 0.0],
    [8., 8., 8., 8., 0.2, 0.0],
];

fn yolo_columns(scale: [f32; 2], fields: usize) -> Tensor {
    let value = |at: usize| {
        let (field, stored) = (at / CELLS, CANDIDATES.get(at % CELLS).and_then(|row| row.get(at / CELLS)));
        stored.map_or(
            if field < 6 { 0.0 } else { 9.0 },
            |value| if field < 4 { value / scale[field % 2] } else { *value },
        )
    };
    floats(&[1, fields, CELLS], &Vec::from_iter((0..fields * CELLS).map(value)))
}

#[test]
fn yolo_is_read_in_each_of_its_layouts() {
    let mut anchored: Vec<_> =
        CANDIDATES.iter().flat_map(|&[x, y, w, h, a, b]| [x, y, w, h, 0.5, 2.0 * a, 2.0 * b]).collect();
    anchored.resize(3 * CELLS * 7, 0.0);
    let mut last = vec![16., 8., 48., 24., 0.7, 0., 16., 8., 48., 24., 0.9, 1.];
    last.resize(1800, 0.0);
    let masks = floats(&[1, 32, 1, 1], &[0.0; 32]);
    for (case, outputs) in [
        ("pixels", vec![yolo_columns([1.0; 2], 6)]),
        ("shares", vec![yolo_columns([64.0, 32.0], 6)]),
        ("with masks", vec![masks, yolo_columns([1.0; 2], 38)]),
        ("anchored", vec![floats(&[1, 3 * CELLS, 7], &anchored)]),
        ("final", vec![floats(&[1, 300, 6], &last)]),
    ] {
        let network = network(DataType::F32, &[("output", outputs.last().unwrap())]);
        let metadata = Metadata::read(&network, &[]);
        assert_eq!(metadata.inputs[0].normalization, Some(Normalization::new([0.0], [255.0])), "{case}");
        let found = Detector::default().detections(&Vec::from_iter(&outputs), &metadata, SIZE).unwrap();
        assert_eq!(
            found,
            [(1, 0.9), (0, 0.7)].map(|(class, score)| Detection::new(class, score, [0.25, 0.25, 0.75, 0.75])),
            "{case}"
        );
    }
    let logits = yolo_columns([1.0; 2], 7);
    assert_eq!(Detector::default().detections(&[&logits], &Metadata::default(), SIZE), None);
}

#[test]
fn yolo_brings_its_names_and_may_have_a_pose() {
    let output = yolo_columns([1.0; 2], 6 + 51);
    let mut onnx = network(DataType::F32, &[("output", &output)]);
    let tflite = Metadata::read(
        &onnx,
        &zipped("metadata.json", r#"{"stride": 32, "names": {"0": "a", "1": "caf\u00e9: it's"}}"#),
    );
    onnx.set_metadata("names", "{0: 'a', 1: \"café: it's\"}".as_bytes());
    for metadata in [tflite, Metadata::read(&onnx, &[])] {
        let best = &Detector::default().detections(&[&output], &metadata, SIZE).unwrap()[0];
        assert_eq!(
            (best.label.as_deref(), best.keypoints.len(), best.keypoints[16].y),
            (Some("café: it's"), 17, 9.0 / 32.0)
        );
    }
}

#[test]
fn a_graph_of_dynamic_shapes_is_taken_for_yolo_only_by_an_output_of_fixed_size() {
    for has_detections in [false, true] {
        let mut graph = Graph::new();
        let side = graph.dimension("side", 1);
        let image = graph.input("image", TensorInfo::sized([1.into(), side, side, 3.into()], DataType::F32).unwrap());
        graph.output("same", image).unwrap();
        if has_detections {
            let detections = graph.constant(floats(&[1, 300, 6], &[0.0; 1800]));
            graph.output("detections", detections).unwrap();
        }
        assert_eq!(Metadata::read(&graph.into(), &[]).inputs[0].normalization.is_some(), has_detections);
    }
}

#[test]
fn labels_lose_the_syntax_of_their_file() {
    for text in [
        r#"["ant", "bee, wild", "caf\u00e9"]"#,
        "\u{feff}[\r\n  \"ant\",\r\n  \"bee, wild\",\r\n  \"café\"\r\n]\r\n",
        "[\"ant\",\n\"bee, wild\",\n\"café\"]",
        r#"{"2": "café", "0": "ant", "1": "bee, wild"}"#,
        r#"{"café": 2, "ant": 0, "bee, wild": 1}"#,
        r#"{"0": ["n01", "ant"], "1": ["n02", "bee, wild"], "2": ["n03", "café"]}"#,
        "{0: 'ant',\n 1: 'bee, wild',\n 2: \"café\"}",
        "ant\n\"bee, wild\"\ncafé",
        "\"ant\",\n\"bee, wild\",\n\"café\",",
    ] {
        assert_eq!(labels(text).for_classes(3), Some(vec!["ant", "bee, wild", "café"]), "{text}");
    }
    assert_eq!(labels("[PAD]\n\"\n[UNK]").for_classes(3), Some(vec!["[PAD]", "\"", "[UNK]"]));
    assert_eq!(labels(r#"["", "a\nb", ""]"#).for_classes(3), Some(vec!["", "a b", ""]));
    let with_gaps = labels(r#"{"0": "30 km/h", "2": "50 km/h"}"#);
    assert_eq!(with_gaps.by_number(Numbering::WithBackground).get(&2), Some(&"50 km/h"));
}

#[test]
fn json_that_holds_no_labels_is_refused() {
    for (text, cause) in [
        ("[\"ant\",\n\"bee\",\n\"ca", "no JSON list of names: EOF"),
        ("['ant',\n'bee']", "no JSON list of names"),
        (r#"[{"name": "ant"}]"#, "expected a string"),
        (r#"{"names": ["ant"]}"#, "no JSON dictionary"),
        (r#"{"99999999999": "ant"}"#, "past the limit"),
    ] {
        let message = Labels::read(text.as_bytes()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_detectors_labels_are_read_as_they_are_published() {
    for text in [
        "ant\nbee\ncat",
        "???\nant\nbee\ncat",
        "\u{feff}ant\r\n\r\nbee\r\n\r\ncat\r\n",
        "0  ant\n2  cat",
        "2: cat",
        "ant\n\ncat\ndog",
    ] {
        assert_eq!(labels(text).by_number(Numbering::WithoutBackground).get(&2), Some(&"cat"), "{text:?}");
    }
    for (text, numbering, name) in [
        ("__background__\nant", Numbering::WithBackground, "ant"),
        ("background\nant\nbee", Numbering::Plain, "ant"),
        ("1 euro\n2 euro", Numbering::Plain, "2 euro"),
        ("0 ant\n1 bee", Numbering::Plain, "bee"),
    ] {
        assert_eq!(labels(text).by_number(numbering)[&1], name);
    }
    assert!(labels("").by_number(Numbering::WithoutBackground).is_empty());
    assert!(Labels::read(format!("{}x", "\n".repeat(1 << 20)).as_bytes()).is_err());
}

#[test]
fn fifty_two_classes_are_no_pose() {
    let scores = floats(&[1, 56, CELLS], &[0.01; 56 * CELLS]);
    assert_eq!(
        [&scores, &floats(&[1, 56, CELLS], &[0.5; 56 * CELLS])].map(|output| Detector::class_count(&[output], SIZE)),
        [Some(52), Some(1)]
    );
}

#[test]
fn a_damaged_appended_file_leaves_the_normalization() {
    let mut file = zipped("names.txt", "cat");
    file[30 + "names.txt".len() + 1] ^= 1;
    let metadata = Metadata::read(&described(DataType::F32, tflite_metadata()).0, &file);
    assert!(metadata.warnings[0].contains("cannot unzip") && metadata.inputs[0].normalization.is_some());
}

#[test]
fn landmarks_are_told_from_classes() {
    let presence = floats(&[1, 1], &[1.0]);
    let points = |output: &Tensor| {
        Keypoints::find(&[&presence, output], SIZE)
            .map(|found| (found.points.len(), found.points[0].x, found.points[0].y))
    };
    assert_eq!(points(&floats(&[1, 15], &[16.0, 24.0, -3.0].repeat(5))), Some((5, 0.25, 0.75)));
    assert_eq!(points(&floats(&[1, 30], &[16.0, 24.0, -3.0, 1.0, 1.0].repeat(6))), Some((6, 0.25, 0.75)));
    assert_eq!(points(&floats(&[1, 1, 17, 3], &[0.75, 0.25, 0.9].repeat(17))), Some((17, 0.25, 0.75)));
    assert_eq!(points(&floats(&[1, 15], &[2.0, -4.0, 7.0].repeat(5))), None);
}

#[test]
fn a_mask_is_read_in_each_form() {
    let left =
        |inside: f32, outside: f32| Vec::from_iter((0..512).map(|at| if at % 32 < 8 { inside } else { outside }));
    let pairs: Vec<_> = left(2.5, -2.5).into_iter().flat_map(|score| [0.0, score]).collect();
    for output in [
        floats(&[1, 16, 32], &left(1.0, 0.0)),
        floats(&[1, 16, 32, 1], &left(0.6, 0.4)),
        floats(&[1, 1, 16, 32], &left(0.2, -3.5)),
        floats(&[1, 16, 32, 2], &pairs),
        floats(&[1, 2, 16, 32], &[left(0.1, 0.9), left(0.9, 0.1)].concat()),
    ] {
        let mask = Mask::find(&[&output], SIZE).unwrap();
        assert_eq!((mask.size, &mask.classes[39..41]), ([32, 16], &[1, 0][..]), "{}", output.info());
    }
    assert_eq!(Mask::find(&[&floats(&[1, 32, 16], &left(1.0, 0.0))], SIZE), None);
}

#[test]
fn a_dynamic_axis_is_not_taken_for_the_channels() {
    for (stored, dynamic, sized) in [
        ([1, 3, 1, 1], [true, false, true, true], [1, 3, 20, 30]),
        ([1, 1, 1, 3], [true, true, true, false], [1, 20, 30, 3]),
        ([1, 1, 1, 1], [false, false, true, true], [1, 1, 20, 30]),
    ] {
        let input = ImageInput::dynamic(&TensorInfo::new(stored, DataType::F32).unwrap(), &dynamic, [30, 20]).unwrap();
        assert_eq!((&*input.info().fixed_shape().unwrap(), input.size()), (&sized[..], [30, 20]));
    }
    let mut yolo = network(DataType::F32, &[("output", &floats(&[1], &[0.0]))]);
    yolo.set_metadata("imgsz", "[20, 30]".as_bytes());
    assert_eq!(Metadata::read(&yolo, &[]).inputs[0].size, Some([30, 20]));
}
