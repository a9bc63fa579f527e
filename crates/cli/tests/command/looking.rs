//! `inspect`, `dot` and `compare`.

use std::process::Command;

use serde_json::json;
use ulna::layers::{Softmax, StandIn};
use ulna::{DataType, Graph, TensorInfo};

use crate::{Folder, recorded, skip};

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
    assert_eq!(report["arena_bytes"].is_u64(), ulna::default_backends() != ["cpu-ref"], "{report}");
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

    if ulna::default_backends() == ["cpu-ref"] {
        return skip("there is no fast backend for this processor");
    }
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
