//! `inspect`, `dot` and `compare`.

use std::process::Command;

use serde_json::json;
use ulna::layers::{Softmax, StandIn};
use ulna::{DataType, Graph, TensorInfo};

use crate::{Folder, floats, recorded, skip};

const BOARD: &str = "--backends cpu-ref --gmac-per-s 1 --int8-gmac-per-s 2 --gb-per-s 0.5";

#[test]
fn inspect_predicts_from_given_rates() {
    insta::assert_snapshot!(Folder::new().stdout(&format!("inspect digits.tflite --layers {BOARD}")));
}

#[test]
fn the_totals_are_the_sums_over_the_layers() {
    let report = Folder::new().json("inspect digits.tflite --layers");
    for key in ["macs", "bytes_moved", "predicted_ms"] {
        let sum: f64 = report["layers"].as_array().unwrap().iter().map(|layer| layer[key].as_f64().unwrap()).sum();
        assert!(sum > 0.0 && (sum / report[key].as_f64().unwrap() - 1.0).abs() < 1e-9, "{key}: {report}");
    }
    assert_eq!(report["layers"][0]["parameters"]["DataLayout"], "NHWC");
    assert!(report["arena_bytes"].is_u64(), "{report}");
}

#[test]
fn inspect_lists_all_signatures_and_dynamic_dimensions() {
    let folder = Folder::new();
    folder.write("two", recorded("signatures_share_a_variable/float32/model.tflite"));
    let report = folder.json(&format!("inspect two --signature scale {BOARD}"));
    assert_eq!([&report["signatures"][0]["name"], &report["signature"]], ["add", "scale"]);
    assert_eq!(report["signatures"][1]["states"].as_array().unwrap().len(), 1);
    folder.write("dynamic", recorded("open_batch/float32/model.tflite"));
    let text = folder.stdout(&format!("inspect dynamic --shape 5,2,4 {BOARD}"));
    assert!(text.contains("float32[5,2,4] of float32[d0,2,4]") && text.contains("float32[5,8]"), "{text}");
}

#[test]
fn unknown_operators_and_odd_names_are_shown() {
    let mut graph = Graph::new();
    let info = TensorInfo::new([4], DataType::F32).unwrap();
    let name = "\x1b[2J\"a\"\n\u{202e}";
    let input = graph.input(name, info.clone());
    let unknown = graph.add_node(name, StandIn::new(name.into(), vec![info]), &[input], &[]).unwrap();
    let output = graph.add(Softmax::new(), &unknown).unwrap();
    graph.output(name, output).unwrap();
    let folder = Folder::new();
    ulna::save(&graph.into(), folder.path("model")).unwrap();

    insta::assert_snapshot!(folder.stdout(&format!("inspect model --layers {BOARD}")));
    let report = folder.json(&format!("inspect model --layers {BOARD}"));
    assert_eq!((&report["unknown_operators"], &report["layers"][0]["backend"]), (&json!([name]), &json!(null)));
    assert!(folder.stdout("dot model").contains("{StandIn|"));
    assert!(folder.refusal("bench model").contains("no listed backend takes layer 0"));
}

#[test]
fn dot_draws_the_graph_before_or_after_optimizing() {
    let mut graph = Graph::new();
    let input = graph.input("x", TensorInfo::new([4], DataType::F32).unwrap());
    graph.add(Softmax::new(), &[input]).unwrap();
    graph.output("y", input).unwrap();
    let folder = Folder::new();
    ulna::save(&graph.into(), folder.path("dead")).unwrap();
    assert!(
        !folder.stdout("dot dead").contains("Softmax") && folder.stdout("dot dead --no-optimize").contains("Softmax")
    );
}

#[test]
fn images_go_through_graphviz() {
    let folder = Folder::new();
    folder.stdout("dot digits.tflite -o graph.dot");
    assert_eq!(folder.read("graph.dot"), folder.stdout("dot digits.tflite").as_bytes());
    assert!(folder.refusal("dot digits.tflite -o graph.bmp").contains("must end in .dot"));
    if Command::new("dot").arg("-V").output().is_err() {
        assert!(std::env::var_os("ULNA_REQUIRE_TOOLS").is_none(), "Graphviz's dot is not installed");
        assert!(folder.refusal("dot digits.tflite -o graph.svg").contains("needs Graphviz"));
        return skip("Graphviz's dot is not installed");
    }
    for file in ["graph.svg", "graph.PNG"] {
        assert_eq!(folder.ulna(&format!("dot digits.tflite -o {file}")).0, 0);
    }
    assert!(String::from_utf8(folder.read("graph.svg")).unwrap().contains(">Convolution2d</text>"));
    assert!(image::load_from_memory(&folder.read("graph.PNG")).unwrap().height() > 500);
}

#[test]
fn compare_passes_what_is_within_the_tolerance_and_names_what_is_not() {
    let folder = Folder::new();
    let report = folder.json("compare digits.tflite --input seven.png");
    assert_eq!(
        (&report["backends"], &report["first_past_tolerance"]),
        (&json!(["cpu-ref", ulna::default_backends()[0]]), &json!(null))
    );
    assert!(
        folder.stdout("compare digits.tflite --backends CpuRef,cpu-ref --lsbs 0").contains("every layer is within")
    );

    // A fast backend's exponential is its own, and does not give the reference's very bits.
    let mut graph = Graph::new();
    let input = graph.input("x", TensorInfo::new([1000], DataType::F32).unwrap());
    let output = graph.add_node("odds", Softmax::new(), &[input], &[]).unwrap();
    graph.output("y", output[0]).unwrap();
    ulna::save(&graph.into(), folder.path("model")).unwrap();
    let (status, stdout, stderr) = folder.ulna("compare model --tolerance 0");
    let named =
        status == 1 && stdout.contains("PAST") && stderr.starts_with(r#"error: layer 0 "odds" (Softmax) is the first"#);
    assert!(named, "{stdout}{stderr}");
}

#[test]
fn compare_names_the_layer_from_which_nan_reaches_an_output() {
    use ulna::layers::{Activation, ElementwiseUnary, UnaryOperation};
    let folder = Folder::new();
    for (name, outputs) in [("spoilt", 0..2), ("absorbed", 0..1)] {
        folder.write_model(name, floats(&[4]), |graph, x| {
            let mut add =
                |name: &str, layer: ulna::Layer, input| graph.add_node(name, layer, &[input], &[]).unwrap()[0];
            let huge = add("huge", ElementwiseUnary::new(UnaryOperation::Exp).into(), x);
            let root = add("root", ElementwiseUnary::new(UnaryOperation::Sqrt).into(), x);
            [
                add("bounded", Activation::bounded_relu(0.0, 6.0).into(), huge),
                add("later", Activation::relu().into(), root),
            ][outputs]
                .into()
        });
    }
    let (status, stdout, stderr) = folder.write("x", "-1 1 2 100").ulna("compare spoilt --input x");
    assert!(
        status == 1 && stderr.starts_with(r#"error: layer 1 "root" (ElementwiseUnary) is the first that gives NaN"#),
        "{stderr}"
    );
    assert!(stdout.contains("NOT FINITE") && !stdout.contains("every layer is within"), "{stdout}");
    let (status, _, stderr) = folder.ulna("compare absorbed --input x");
    assert!(status == 0 && stderr.starts_with(r#"warning: layer 0 "huge""#), "{stderr}");
}

#[test]
fn inspect_tells_stored_weights_from_widened_ones() {
    let folder = Folder::new();
    let report =
        folder.write("model", recorded("int4_table/dynamic/model.tflite")).json(&format!("inspect model {BOARD}"));
    // Each of the 30 weights gets a byte, and the five rows' scales become a constant.
    assert_eq!([&report["weight_bytes"], &report["loaded_weight_bytes"]], [15, 50]);
}

#[test]
fn a_layer_that_falls_back_is_predicted_to_be_slow() {
    let folder = Folder::new();
    folder.write_model("model", floats(&[1000]), |graph, x| {
        graph.add_node("", ulna::layers::FakeQuantization::new(), &[x], &[]).unwrap()
    });
    let ms = |backends: &str| {
        folder.json(&format!("inspect model --gmac-per-s 1 --gb-per-s 1 --backends {backends}"))["predicted_ms"]
            .as_f64()
            .unwrap()
    };
    assert!(ms("portable,cpu-ref") > 10.0 * ms("cpu-ref"));
}

#[test]
fn compare_fails_for_nan_that_no_layer_gives() {
    let folder = Folder::new();
    folder.write_model("model", floats(&[1]), |graph, _| {
        vec![graph.constant(ulna::Tensor::from_values([1], &[f32::NAN]).unwrap())]
    });
    let (status, stdout, stderr) = folder.ulna("compare model");
    assert!(status == 1 && stderr.contains("has NaN or infinity") && !stdout.contains("every layer"), "{stderr}");
}

#[test]
fn compare_has_a_row_for_each_part_of_a_wide_split() {
    let folder = Folder::new();
    folder.write_model("model", floats(&[20_000]), |graph, x| {
        graph.add_node("", ulna::layers::Splitter::along(&[20_000], 0, &[1; 20_000]), &[x], &[]).unwrap()
    });
    assert_eq!(folder.json("compare model")["layers"].as_array().unwrap().len(), 20_000);
}

#[test]
fn inspect_predicts_a_layer_whose_shape_depends_on_the_data() {
    let folder = Folder::new();
    folder.write_model("model", ulna::TensorInfo::new([1], ulna::DataType::I32).unwrap(), |graph, count| {
        let shape = graph.read_sizes(count).unwrap();
        let ones = graph.add(ulna::layers::Fill::sized(shape).value(1.0), &[]).unwrap();
        vec![graph.add(ulna::layers::Softmax::new(), &[ones]).unwrap()]
    });
    let ms = folder.json(&format!("inspect model {BOARD}"))["predicted_ms"].as_f64().unwrap();
    assert!(ms > 0.0 && ms < 1.0, "{ms}");
}
