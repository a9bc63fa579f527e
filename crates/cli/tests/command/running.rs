//! `run`, `bench`, `convert` and `backends`.

use std::fs;

use serde_json::Value;

use crate::{Folder, parts, recorded};

#[test]
fn the_sample_is_a_seven() {
    let stdout = Folder::new().stdout("run digits.tflite --input seven.png --backends cpu-ref --top 2");
    insta::assert_snapshot!(stdout);
}

#[test]
fn a_signature_is_chosen_by_name() {
    let folder = Folder::new();
    folder.write("model", recorded("signatures_share_a_variable/float32/model.tflite"));
    for (name, run, output) in [("add", 0, "y: float32[3]"), ("scale", 1, "y: float32[2,3]")] {
        folder.write("in.npy", recorded(&format!("signatures_share_a_variable/float32/{run}.{name}/in0.npy")));
        assert!(folder.stdout(&format!("run model --signature {name} --input in.npy")).starts_with(output));
    }
}

#[test]
fn labels_are_read_as_editors_save_them() {
    let text = "null\neins\nzwei\ndrei\nvier\nfünf\nsechs\nsieben\nacht\nneun";
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = Folder::new();
    for file in [
        text.into(),
        format!("\u{feff}{}\r\n\r\n", text.replace('\n', " \r\n")).into(),
        text.replace('\n', "\r").into(),
        text.replace('\n', "\n\n").into(),
        text.replace("null", "").into(),
        utf16(&format!("\u{feff}{text}")),
    ] as [Vec<u8>; _]
    {
        assert_eq!(folder.write("labels.txt", &file).classify("--input seven.png --labels labels.txt"), "sieben");
    }
    folder.write("labels.txt", text.replace("sieben", "\x1b[2J"));
    assert_eq!(folder.classify("--input seven.png --labels labels.txt"), "\\u{1b}[2J");
}

#[test]
fn outputs_are_dequantized_if_asked() {
    let folder = Folder::new();
    let stored = &folder.json("run digits.tflite --input seven.png --output-dir stored")["outputs"][0];
    let dequantized =
        &folder.json("run digits.tflite --input seven.png --output-dir floats --dequantize")["outputs"][0];
    let [scale, zero_point] = ["scales", "zero_points"].map(|key| stored["quantization"][key][0].as_f64().unwrap());
    assert_eq!(dequantized["values"][7], scale * (stored["values"][7].as_f64().unwrap() - zero_point));
    assert_eq!(["stored/0.npy", "floats/0.npy"].map(|file| parts(&folder.read(file)).0), ["'|i1'", "'<f4'"]);
}

#[test]
fn dumped_layers_are_those_that_inspect_lists() {
    let folder = Folder::new();
    folder.stdout("run digits.tflite --input seven.png --output-dir out --dump-layers layers");
    let index: Vec<Value> = serde_json::from_slice(&folder.read("layers/layers.json")).unwrap();
    let report = folder.json("inspect digits.tflite --layers --gmac-per-s 1 --gb-per-s 1");
    assert!(index.iter().map(|it| &it["kind"]).eq(report["layers"].as_array().unwrap().iter().map(|it| &it["kind"])));
    assert_eq!(fs::read_dir(folder.path("layers")).unwrap().count(), index.len() + 1);
    let last = index.last().unwrap()["file"].as_str().unwrap();
    assert_eq!(folder.read(&format!("layers/{last}")), folder.read("out/0.npy"));
}

#[test]
fn a_converted_model_gives_the_same_bytes() {
    let folder = Folder::new();
    assert_eq!(folder.json("convert digits.tflite digits.ulna")["bytes"], folder.read("digits.ulna").len());
    let [original, converted] = ["tflite", "ulna"].map(|format| {
        folder.stdout(&format!("run digits.{format} --input seven.png --output-dir {format}"));
        (folder.read(&format!("{format}/0.npy")), folder.stdout(&format!("dot digits.{format}")))
    });
    assert_eq!(original, converted);
    assert!(folder.refusal("convert digits.ulna digits.tflite").contains("must end in .ulna"));

    folder.write("dynamic", recorded("open_batch/float32/model.tflite"));
    folder.stdout("convert dynamic fixed.ulna --shape 3,2,4");
    folder.write("in.npy", recorded("open_batch/float32/0/in0.npy"));
    assert!(folder.stdout("run fixed.ulna --input in.npy").contains("float32[3,8]"));
}

#[test]
fn bench_reports_times_and_steps() {
    let folder = Folder::new();
    let report = folder.json("bench digits.tflite --runs 3 --profile");
    assert!(["load_ms", "first_ms", "median_ms"].iter().all(|key| report[key].as_f64().unwrap() > 0.0), "{report}");
    let times = ["min_ms", "median_ms", "p90_ms", "p99_ms", "max_ms"].map(|key| report[key].as_f64().unwrap());
    assert!(times.is_sorted(), "{report}");
    let steps = report["profile"].as_array().unwrap();
    assert!(steps.iter().map(|step| step["lost_ms"].as_f64().unwrap()).rev().is_sorted(), "{report}");
    let sum = |key: &str, field: &str| -> f64 {
        report[key].as_array().unwrap().iter().map(|entry| entry[field].as_f64().unwrap()).sum()
    };
    assert!(sum("totals", "steps") == steps.len() as f64, "{report}");
    assert!((sum("totals", "ms") - sum("profile", "median_ms")).abs() < 1e-6, "{report}");

    let mentions = |more: &str| {
        folder.stdout(&format!("bench digits.tflite --runs 1 --profile{more}")).matches("Convolution2d").count()
    };
    assert_eq!([mentions(""), mentions(" --steps")], [1, 4]);
    let mut totals = report["totals"].as_array().unwrap().iter();
    let convolutions = totals.find(|total| total["layer"] == "Convolution2d").unwrap();
    assert_eq!([&convolutions["operator"], &convolutions["backend"]], ["CONV_2D", ulna::default_backends()[0]]);
}

#[test]
fn bench_takes_a_session_through_a_series_of_sizes() {
    let mut graph = ulna::Graph::new();
    let dims = [graph.dimension("rows", 1), graph.dimension("columns", 2)];
    let x = graph.input("x", ulna::TensorInfo::sized(dims, ulna::DataType::F32).unwrap());
    let top = graph.add_node("top", ulna::layers::TopK::new(2), &[x], &[]).unwrap();
    graph.output("top", top[0]).unwrap();
    let folder = Folder::new();
    ulna::save(&graph.into(), folder.path("top.ulna")).unwrap();
    let report = folder.json("bench top.ulna --runs 2 --sizes rows=3 --sizes columns=4,9");
    let sizes = Vec::from_iter(report["series"].as_array().unwrap().iter().map(|step| step["sizes"].to_string()));
    assert_eq!(sizes, [r#"{"rows":3,"columns":4}"#, r#"{"rows":3,"columns":9}"#]);
    assert!(folder.refusal("bench top.ulna --sizes columns=4,1").contains("at columns=1"));
    assert!(folder.refusal("bench top.ulna --sizes length=4").contains(r#"["columns", "rows"]"#));
}

#[test]
fn the_suite_needs_no_files_and_names_the_kernels() {
    let folder = Folder::new();
    let report = folder.json("bench --suite ds_cnn --backends portable");
    assert_eq!(report["kernels"], "portable (portable vectors)");
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(rows.iter().map(|row| &row["type"]).collect::<Vec<_>>(), ["float32", "int8"]);
    assert!((1e-9..1e-4).contains(&rows[0]["error"].as_f64().unwrap()), "{report}");
    assert!(folder.stdout("bench --suite ds_cnn").contains("\n| ds_cnn       | int8    | "));
    assert_eq!([folder.ulna("bench").0, folder.ulna("bench digits.tflite --suite").0], [2, 2]);
}

#[test]
fn a_trace_has_the_load_the_runs_and_their_steps() {
    let folder = Folder::new();
    folder.stdout("bench digits.tflite --runs 2 --backends cpu-ref --trace trace.json");
    let events: Vec<Value> = serde_json::from_slice(&folder.read("trace.json")).unwrap();
    let count = |name: &str, phase: &str| events.iter().filter(|it| it["name"] == name && it["ph"] == phase).count();
    for (name, expected) in [("parse", 1), ("optimize", 1), ("run", 3), ("Softmax", 3)] {
        assert_eq!([count(name, "B"), count(name, "E")], [expected; 2], "{name}: {events:?}");
    }
}

#[test]
fn an_unavailable_backend_is_explained_and_skipped() {
    let folder = Folder::new();
    let foreign = if cfg!(target_arch = "aarch64") { "avx" } else { "neon" };
    // A GPU's driver may write to stderr when it is asked for its adapters.
    let (_, list, _) = folder.ulna("backends");
    assert!(list.contains(&format!("{foreign:<8} unavailable")) && list.contains("cpu-ref  available"), "{list}");
    let run = |backends: &str| folder.ulna(&format!("run digits.tflite --input seven.png --backends {backends}"));
    let (status, _, stderr) = run(&format!("{foreign},cpu-ref"));
    assert!(status == 0 && stderr.starts_with(&format!("warning: {foreign} is unavailable")), "{stderr}");
    assert_eq!(run(foreign).0, 1);
}

#[test]
fn arm_nns_names_choose_backends() {
    let folder = Folder::new();
    let fastest = serde_json::from_str::<Value>(&folder.ulna("backends --json").1).unwrap()["default"][0].clone();
    for (names, backend) in [("CpuRef", "cpu-ref".into()), ("CpuAcc,CpuRef", fastest)] {
        let (_, stdout, _) = folder.ulna(&format!("bench digits.tflite --runs 1 --json --backends {names}"));
        assert_eq!(serde_json::from_str::<Value>(&stdout).unwrap()["partitions"][0]["backend"], backend);
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let folder = Folder::new();
    for arguments in ["run digits.tflite --input seven.png", "dot digits.tflite", "compare digits.tflite --json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = folder.command(arguments).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]), "{arguments}");
    }
}

#[test]
#[cfg(feature = "wgpu")]
fn a_gpu_is_chosen_by_arm_nns_name_and_by_its_adapter() {
    let arguments = "bench digits.tflite --runs 1 --backends GpuAcc,CpuRef --adapter no-such-adapter";
    let (status, stdout, stderr) = Folder::new().ulna(arguments);
    assert!(
        status == 0 && stdout.contains("on cpu-ref") && stderr.contains("warning: wgpu is unavailable"),
        "{stderr}"
    );
}

#[test]
fn a_seed_makes_random_numbers_repeat() {
    let folder = Folder::new();
    folder.write("random.tflite", recorded("RANDOM_UNIFORM/float32/model.tflite"));
    let draw = |seed| folder.stdout(&format!("run random.tflite --seed {seed}"));
    assert_eq!(draw(7), draw(7));
    assert_ne!(draw(7), draw(8));
}

#[test]
fn a_dump_removes_the_files_of_the_one_before_and_no_others() {
    let folder = Folder::new();
    folder.stdout("run digits.tflite --input seven.png --dump-layers dump");
    let index =
        String::from_utf8(folder.read("dump/layers.json")).unwrap().replacen("0000_Convolution2d.npy", "../0.npy", 1);
    folder
        .write("dump/layers.json", index)
        .write("0.npy", "mine")
        .write("dump/9999_mine.npy", "mine")
        .write("x", "1.0");
    folder.write_model("model", crate::floats(&[1]), |graph, x| {
        vec![graph.add(ulna::layers::Activation::relu(), &[x]).unwrap()]
    });
    folder.stdout("run model --input x --dump-layers dump");
    let mut names: Vec<_> =
        std::fs::read_dir(folder.path("dump")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["0000_Activation.npy", "0000_Convolution2d.npy", "9999_mine.npy", "layers.json"]);
    assert!(folder.path("0.npy").exists());
}

#[test]
#[cfg(unix)]
fn a_private_file_stays_private() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new();
    for (name, command) in [("out.ulna", "convert digits.tflite"), ("out.dot", "dot digits.tflite -o")] {
        std::fs::set_permissions(folder.write(name, "old").path(name), PermissionsExt::from_mode(0o600)).unwrap();
        folder.stdout(&format!("{command} {name}"));
        assert!(
            folder.read(name).len() > 99 && folder.path(name).metadata().unwrap().permissions().mode() & 0o777 == 0o600
        );
    }
}

/// The limit on a file's size ends the process in the middle of writing, with a signal.
#[test]
#[cfg(target_os = "linux")]
fn an_interrupted_conversion_leaves_nothing() {
    let folder = Folder::new();
    let mut command = std::process::Command::new("sh");
    let ulna = folder.command("convert digits.tflite out.ulna");
    command
        .args(["-c", "ulimit -c 0 && ulimit -f 8 && exec \"$@\"", "sh"])
        .arg(ulna.get_program())
        .args(ulna.get_args());
    assert_eq!(command.current_dir(&folder.0).output().unwrap().status.code(), None);
    assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 2);
}
