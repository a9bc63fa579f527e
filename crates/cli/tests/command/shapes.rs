//! Dynamic and resized dimensions, and what `convert` keeps.

use serde_json::json;

use crate::{Folder, npy, recorded};

#[test]
fn a_fixed_dimension_changes_only_when_that_is_asked_for() {
    let folder = Folder::new();
    folder.write("abs.tflite", recorded("ABS/float32/model.tflite"));
    folder.write("x.npy", npy("<f4", "False", "1, 1, 2", &[(-1f32).to_le_bytes(), 2f32.to_le_bytes()].concat()));
    assert!(folder.refusal("run abs.tflite --input x.npy").contains("but the file holds float32[1,1,2]"));
    assert_eq!(folder.json("run abs.tflite --input x.npy --shape 1,1,2")["outputs"][0]["values"], json!([1.0, 2.0]));
    let message = folder.refusal("bench digits.tflite --shape 1,2,28,1");
    assert!(message.contains("CONV_2D") || message.contains("Convolution2d"), "{message}");
}

#[test]
fn dynamic_dimensions_are_shown_by_name_and_survive_conversion() {
    let folder = Folder::new();
    folder.write("open.tflite", recorded("open_batch/float32/model.tflite"));
    folder.write("x.npy", recorded("open_batch/float32/0/in0.npy"));
    folder.stdout("convert open.tflite open.ulna");
    for file in ["open.tflite", "open.ulna"] {
        let report = folder.json(&format!("inspect {file} --gmac-per-s 1 --gb-per-s 1"));
        assert_eq!(report["signatures"][0]["outputs"][0]["dimensions"][0], "d0", "{report}");
        assert!(folder.stdout(&format!("dot {file}")).contains("float32[d0,"));
    }
    assert_eq!(folder.json("run open.ulna --input x.npy"), folder.json("run open.tflite --input x.npy"));
}

#[test]
fn labels_survive_conversion() {
    let folder = Folder::new();
    folder.stdout("convert digits.tflite digits.ulna");
    folder.stdout("convert digits.ulna again.ulna");
    assert!(folder.stdout("run again.ulna --input seven.png --top 1").ends_with("seven\n"));
}

#[test]
fn inspect_says_when_its_costs_are_for_guessed_sizes() {
    let archive = include_bytes!("../../../ulna/tests/fixtures/recorded_onnx.zip");
    let folder = Folder::new();
    folder.write("network.onnx", crate::unzipped(archive, "residual_network/float32/model.onnx"));
    let inspect = "inspect network.onnx --gmac-per-s 1 --int8-gmac-per-s 1 --gb-per-s 1";
    let (status, stdout, stderr) = folder.ulna(&format!("{inspect} --json"));
    assert!(
        status == 0 && stderr.contains("[1,3,1,1]") && stderr.contains("the costs are for [1,3,64,64]"),
        "{stderr}"
    );
    let guessed: serde_json::Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(guessed["macs"], folder.json(&format!("{inspect} --shape 1,3,64,64"))["macs"]);
}
