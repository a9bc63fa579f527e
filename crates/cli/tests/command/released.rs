//! The flags and JSON keys that the released docs show, on which scripts rely.

use serde_json::Value;
use ulna::layers::StandIn;
use ulna::{DataType, Graph, TensorInfo};

use crate::{Folder, recorded};

const MODEL: &str = "--json --signature s --shape x=1,2 --max-tensor-mib 1 --max-memory-mib 1 --max-layers 1 \
                     --max-nesting 1 --max-iterations 1 --max-work 1";
const INPUTS: &str = "--input x=file --numbers real --saturate --mean 1,2,3 --std 1";
const BACKENDS: &str = "--backends avx,cpu-ref --threads 1 --allow-f16 --no-optimize";

#[test]
fn every_released_flag_is_accepted() {
    let gpu = if cfg!(feature = "wgpu") { " --adapter 0 --gpu-cache folder" } else { "" };
    let compiled = format!("model {MODEL} {BACKENDS}{gpu}");
    let commands = [
        format!("run {compiled} {INPUTS} --output-dir a --dump-layers b --dequantize --labels file --top 1"),
        format!("bench {compiled} {INPUTS} --runs 1 --profile --trace file"),
        format!("inspect {compiled} --layers --gmac-per-s 1 --int8-gmac-per-s 1 --gb-per-s 1"),
        format!("compare {compiled} {INPUTS} --tolerance 0.1 --lsbs 1"),
        format!("dot {compiled} --output graph.dot --brief"),
        format!("convert model out.ulna {MODEL}"),
        "dot model -o graph.dot".into(),
        "run model --numbers stored".into(),
    ];
    let folder = Folder::new();
    for command in commands {
        // There is no such model, so a command that is understood is refused. Wrong usage has another status.
        let (status, _, stderr) = folder.ulna(&command);
        assert_eq!(status, 1, "{command}: {stderr}");
        assert_eq!(folder.ulna(&format!("{command} --never-released")).0, 2, "{command}");
    }
    for command in ["-h", "--help", "-V", "--version", "help run", "run -h", "--json backends"] {
        assert_eq!(folder.ulna(command).0, 0, "{command}");
    }
}

/// JSON pointers, each with the keys of the object there.
type Keys = &'static [(&'static str, &'static str)];

const TENSOR: &str = "name type shape quantization";
const QUANTIZATION: &str = "scales zero_points axis";
const RATES: &str = "gmac_per_s int8_gmac_per_s gb_per_s";
const DIFFERENCE: &str = "absolute relative steps";

const REPORTS: &[(&str, Keys)] = &[
    (
        "run digits.tflite --input seven.png --dump-layers layers",
        &[
            ("", "picture outputs"),
            ("/outputs/0", TENSOR),
            ("/outputs/0", "values classes"),
            ("/outputs/0/quantization", QUANTIZATION),
            ("/outputs/0/classes/0", "class score label"),
        ],
    ),
    (
        "bench digits.tflite --runs 1 --profile",
        &[
            ("", "load_ms first_ms median_ms p90_ms p99_ms min_ms max_ms runs gmac_per_s partitions profile rates"),
            ("/partitions/0", "backend layers"),
            ("/profile/0", "step layers kernel median_ms lost_ms share_of_limit gmac_per_s gb_per_s"),
            ("/rates", RATES),
        ],
    ),
    (
        "inspect digits.tflite --layers --gmac-per-s 1 --gb-per-s 1",
        &[
            ("", "signatures signature backends unknown_operators weight_bytes arena_bytes macs bytes_moved"),
            ("", "rates predicted_ms layers"),
            ("/signatures/0", "name inputs outputs states"),
            ("/signatures/0/inputs/0", TENSOR),
            ("/signatures/0/inputs/0", "open"),
            ("/signatures/0/outputs/0", TENSOR),
            ("/signatures/0/outputs/0/quantization", QUANTIZATION),
            ("/rates", RATES),
            ("/layers/0", "path name kind parameters inputs outputs backend declined macs bytes_moved"),
            ("/layers/0", "predicted_ms bound"),
        ],
    ),
    ("inspect stateful --gmac-per-s 1 --gb-per-s 1", &[("/signatures/0/states/0", TENSOR)]),
    ("inspect unknown --layers --gmac-per-s 1 --gb-per-s 1", &[("/layers/0/declined/0", "backend reason")]),
    (
        "compare digits.tflite",
        &[
            ("", "backends layers outputs first_past_tolerance"),
            ("/layers/0", "layer name kind result backends within_tolerance on_equal_inputs accumulated"),
            ("/layers/0/on_equal_inputs", DIFFERENCE),
            ("/layers/0/accumulated", DIFFERENCE),
            ("/outputs/0", "name error"),
            ("/outputs/0/error", DIFFERENCE),
        ],
    ),
    ("dot digits.tflite", &[("", "dot")]),
    ("dot digits.tflite -o graph.dot", &[("", "file bytes")]),
    ("convert digits.tflite digits.ulna", &[("", "file bytes")]),
    ("backends", &[("", "backends adapters default"), ("/backends/0", "id available")]),
];

/// The pointers to those keys that a report lacks.
fn missing(report: &Value, keys: Keys) -> Vec<String> {
    let pointers = keys.iter().flat_map(|(object, keys)| keys.split(' ').map(move |key| format!("{object}/{key}")));
    pointers.filter(|pointer| report.pointer(pointer).is_none()).collect()
}

#[test]
fn every_released_json_key_is_printed() {
    let folder = Folder::new();
    folder.write("stateful", recorded("signatures_share_a_variable/float32/model.tflite"));
    let (mut graph, info) = (Graph::new(), TensorInfo::new([4], DataType::F32).unwrap());
    let input = graph.input("x", info.clone());
    let output = graph.add(StandIn::new("unknown".into(), vec![info]), &[input]).unwrap();
    graph.output("y", output).unwrap();
    ulna::save(&graph.into(), folder.path("unknown")).unwrap();
    // A GPU's driver may write to stderr.
    let report = |command: &str| serde_json::from_str::<Value>(&folder.ulna(&format!("{command} --json")).1).unwrap();

    let mut lost: Vec<_> = REPORTS.iter().map(|&(command, keys)| (command, missing(&report(command), keys))).collect();
    let index = serde_json::from_slice(&folder.read("layers/layers.json")).unwrap();
    lost.push(("layers.json", missing(&index, &[("/0", "file layer kind tensor"), ("/0/tensor", TENSOR)])));
    for backend in report("backends")["backends"].as_array().unwrap() {
        let keys: Keys = if backend["available"] == true { &[("", "device")] } else { &[("", "reason")] };
        lost.push(("backends", missing(backend, keys)));
    }
    lost.retain(|(_, pointers)| !pointers.is_empty());
    assert!(lost.is_empty(), "{lost:#?}");
    assert_eq!(missing(&index, &[("/0", "file never_released")]), ["/0/never_released"]);
}
