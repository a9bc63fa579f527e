//! The Vulkan loader can be told to find no driver, which other systems' graphics cannot.

use crate::Folder;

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
