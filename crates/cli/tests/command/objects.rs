//! Inputs and outputs that are strings, sequences, optionals or maps.

use serde_json::{Value, json};
use ulna::{DataType, Graph, TensorInfo};

use crate::{Folder, npy, parts, unzipped, zipped};

/// A folder with a model that gives back an input of one dynamic axis, or else a scalar.
fn identity(data_type: DataType, is_vector: bool) -> Folder {
    let mut graph = Graph::new();
    let dims = Vec::from_iter(is_vector.then(|| graph.dimension("length", 1)));
    let input = graph.input("x", TensorInfo::sized(dims, data_type).unwrap());
    graph.output("y", input).unwrap();
    let folder = Folder::new();
    ulna::save(&graph.into(), folder.path("model")).unwrap();
    folder
}

fn values(folder: &Folder, file: impl AsRef<[u8]>) -> Value {
    folder.write("file", file).json("run model --input file --output-dir out")["outputs"][0]["values"].take()
}

fn code_points(text: &str, bytes: fn(u32) -> [u8; 4]) -> Vec<u8> {
    text.chars().flat_map(|letter| bytes(letter.into())).collect()
}

#[test]
fn strings_come_from_numpy_or_json_and_are_saved_for_numpy() {
    let (folder, padded) = (identity(DataType::String, true), "ü\0\0\0ab");
    for file in [
        npy("<U2", "False", "3,", &code_points(padded, u32::to_le_bytes)),
        npy(">U2", "False", "3,", &code_points(padded, u32::to_be_bytes)),
        npy("|S2", "False", "3,", "ü\0\0ab".as_bytes()),
        zipped(&[("x.npy", &npy("|S2", "False", "3,", "ü\0\0ab".as_bytes()))]),
        "\u{feff}[\"ü\", \"\",\r\n \"ab\"]".into(),
    ] {
        assert_eq!(values(&folder, file), json!(["ü", "", "ab"]));
        assert_eq!(
            parts(&folder.read("out/0.npy")),
            ("'<U2'".into(), vec![3], &*code_points(padded, u32::to_le_bytes))
        );
    }
}

#[test]
fn a_string_cannot_steer_the_terminal() {
    let folder = identity(DataType::String, true);
    folder.write("file", r#"["\u001b[2J"]"#);
    assert_eq!(folder.stdout("run model --input file"), "y: string[1]\n  \"\\u{1b}[2J\"\n");
}

#[test]
fn files_that_hold_no_strings_are_refused() {
    let folder = identity(DataType::String, true);
    for (file, cause) in [
        (npy("<f4", "False", "1,", &[0; 4]), "takes strings, but the file holds float32[1]"),
        (npy("|O", "False", "1,", b"pickle"), "astype(str)"),
        (npy("<U1", "False", "1,", &[0xff; 4]), "not Unicode"),
        (npy("<U2", "False", "2,", &[0; 4]), "cut off"),
        (br#"[["a"], ["b", "c"]]"#.into(), "differ in length"),
        (br#"["a", ["b"]]"#.into(), "differ in length"),
        (b"[1]".into(), "expected lists of strings"),
    ] {
        let refusal = folder.write("file", file).refusal("run model --input file");
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_sequence_is_the_arrays_of_an_archive() {
    let folder = identity(DataType::Tensor, true);
    let file = zipped(&[("b.npy", &npy("|u1", "False", "2,", &[1, 2])), ("a.npy", &npy("|u1", "False", "1, 1", &[3]))]);
    let items = json!([
        { "type": "uint8", "shape": [2], "values": [1, 2] },
        { "type": "uint8", "shape": [1, 1], "values": [3] },
    ]);
    assert_eq!(values(&folder, file), items);
    assert_eq!(parts(&unzipped(&folder.read("out/0.npz"), "arr_1.npy")), ("'|u1'".into(), vec![1, 1], &[3][..]));
}

#[test]
fn an_optional_is_an_array_or_null() {
    let folder = identity(DataType::Tensor, false);
    assert_eq!(
        values(&folder, npy("|b1", "False", "", &[1])),
        json!([{ "type": "bool", "shape": [], "values": [true] }])
    );
    assert_eq!(values(&folder, "null\n"), json!([null]));
}

#[test]
fn maps_are_objects_in_json() {
    let (folder, maps) = (identity(DataType::Map, true), json!([{ "b": 1.5, "a": -2.0 }, { "7": "seven" }]));
    assert_eq!(values(&folder, maps.to_string()), maps);
    assert_eq!(folder.read("out/0.json"), maps.to_string().as_bytes());
}
