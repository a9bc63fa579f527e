//! The Vulkan loader can be told to find no driver, which other systems' graphics cannot.

use ulna::layers::Activation;

use crate::{Folder, floats, skip};

#[test]
fn without_an_adapter_the_next_backend_runs_and_there_is_a_warning() {
    let folder = Folder::new();
    let run = |backends: &str| {
        let mut command = folder.command(&format!("run digits.tflite --input seven.png --top 1 --backends {backends}"));
        let output = command.env("VK_ICD_FILENAMES", "none").env("VK_DRIVER_FILES", "none").output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code(), stdout.ends_with("seven\n"), stderr)
    };
    let reason = "there is no Vulkan, Metal or DirectX 12 adapter\n";
    assert_eq!(run("wgpu,cpu-ref"), (Some(0), true, format!("warning: wgpu is unavailable and is skipped: {reason}")));
    let refusal = format!("error: digits.tflite: no listed backend is available; wgpu: {reason}");
    assert_eq!(run("GpuAcc"), (Some(1), false, refusal));
}

#[test]
fn a_software_adapter_is_taken_only_if_it_is_named_or_alone() {
    if ulna::gpu::adapters().first().is_none_or(|best| best.kind != ulna::gpu::AdapterKind::Software) {
        return skip("the best adapter is not software");
    }
    let folder = Folder::new();
    folder.write_model("model", floats(&[4]), |graph, x| vec![graph.add(Activation::relu(), &[x]).unwrap()]);
    for (arguments, variable, expected) in [
        ("wgpu,cpu-ref", "", "cpu-ref"),
        ("wgpu", "", "wgpu"),
        ("wgpu,cpu-ref --adapter software", "", "wgpu"),
        ("wgpu,cpu-ref", "software", "wgpu"),
    ] {
        let mut command = folder.command(&format!("bench model --runs 1 --json --backends {arguments}"));
        let output = command.env("WGPU_ADAPTER_NAME", variable).output().unwrap();
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["partitions"][0]["backend"], expected, "{arguments}");
        let is_warned = String::from_utf8(output.stderr).unwrap().contains("software) is far slower");
        assert_eq!(is_warned, expected != "wgpu", "{arguments}");
    }
    // The command lists `cpu-ref` after each side by itself.
    let (_, _, stderr) = folder.ulna("compare model --backends cpu-ref,wgpu");
    assert!(!stderr.contains("skipped"), "{stderr}");
}
