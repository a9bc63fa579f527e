//! Under a cap on the address space, which only Linux enforces.

use std::process::Command;

use ulna::layers::{BroadcastTo, Softmax};
use ulna::{DataType, Graph, TensorInfo};

use crate::{Folder, skip};

fn capped(folder: &Folder, mib: usize, arguments: &str) -> (Option<i32>, String) {
    with_ulimit(folder, &format!("-v {}", mib << 10), arguments)
}

fn with_ulimit(folder: &Folder, limit: &str, arguments: &str) -> (Option<i32>, String) {
    let script = format!("ulimit {limit} && exec \"$0\" {arguments}");
    let output = Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_ulna")]).current_dir(&folder.0).output();
    output.map(|output| (output.status.code(), String::from_utf8(output.stderr).unwrap())).unwrap()
}

#[test]
fn json_takes_no_more_memory_than_text() {
    if std::env::var_os("ULNA_EMULATOR").is_some() {
        return skip("a cap on memory would hit the emulator");
    }
    let folder = Folder::new();
    folder.write("one", "1.0").write_model("model", crate::floats(&[1]), |graph, x| {
        vec![graph.add(BroadcastTo::new(vec![2, 2, 1 << 19]), &[x]).unwrap()]
    });
    let run = |mib, more: &str| {
        capped(&folder, mib, &format!("run model --input one --threads 1 {more} >/dev/null")).0 == Some(0)
    };
    let enough = (8..1024).step_by(8).find(|&mib| run(mib, "")).unwrap();
    assert!(run(enough + 8, "--json"));
}

#[test]
fn a_failed_allocation_is_a_message_and_status_1() {
    if std::env::var_os("ULNA_EMULATOR").is_some() {
        return skip("a cap on memory would hit the emulator");
    }
    // Tensors of 16 MiB, which the backends and the command also copy and convert.
    let mut graph = Graph::new();
    let x = graph.input("x", TensorInfo::new([1], DataType::F32).unwrap());
    let wide = graph.add(BroadcastTo::new(vec![1 << 12, 1 << 10]), &[x]).unwrap();
    let y = graph.add(Softmax::new(), &[wide]).unwrap();
    graph.output("y", y).unwrap();
    let folder = Folder::new();
    ulna::save(&graph.into(), folder.write("one", "1.0").path("model")).unwrap();
    let capped = |mib: usize, arguments: &str| capped(&folder, mib, arguments);
    // Below this, the system cannot even load the program.
    let least = (8..1024).step_by(8).find(|&mib| capped(mib, "--version").0 == Some(0)).unwrap();

    for backends in ["cpu-ref".into(), ulna::default_backends().join(",")] {
        let arguments = format!("run model --input one --threads 4 --max-memory-mib 9999 --backends {backends}");
        let enough = (least..1024).step_by(4).find(|&mib| {
            let (status, stderr) = capped(mib, &arguments);
            // A thread that fails as it starts may have its say first.
            let is_refused = status == Some(1) && stderr.contains("error: ");
            assert!(status == Some(0) || is_refused, "{backends} in {mib} MiB: {status:?}, {stderr}");
            status == Some(0)
        });
        assert!(enough.is_some_and(|mib| mib > least), "{backends} needs {enough:?} MiB");
    }
}

#[test]
fn the_default_limits_follow_the_cap() {
    if std::env::var_os("ULNA_EMULATOR").is_some() {
        return skip("a cap on memory would hit the emulator");
    }
    let folder = Folder::new();
    folder.write("one", "1.0").write_model("model", crate::floats(&[1]), |graph, x| {
        vec![graph.add(BroadcastTo::new(vec![200 << 20]), &[x]).unwrap()]
    });
    let (status, stderr) = capped(&folder, 1024, "run model --input one");
    assert_eq!(status, Some(1));
    assert!(stderr.ends_with("536870912 bytes for one tensor; --max-tensor-mib changes the limit\n"), "{stderr}");
}

#[test]
fn a_large_model_loads_where_no_file_may_be_written() {
    if std::env::var_os("ULNA_EMULATOR").is_some() {
        return skip("the shell cannot start an emulated program");
    }
    let folder = Folder::new();
    folder.write("padded", [crate::MODEL, &vec![0; 2 << 20]].concat());
    assert_eq!(with_ulimit(&folder, "-f 0", "run padded --input seven.png"), (Some(0), String::new()));
}
