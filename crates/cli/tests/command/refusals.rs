use crate::{Folder, MODEL, SEVEN, npy};

#[test]
fn bad_input_gets_one_message_and_no_output() {
    let folder = Folder::new();
    folder
        .write("empty", "")
        .write("text", "neither a model nor an image")
        .write("cut.tflite", &MODEL[..MODEL.len() / 2])
        .write("cut.png", &SEVEN[..SEVEN.len() / 2])
        .write("cut.npy", npy("|i1", "False", "1, 28, 28, 1", &[0; 100]))
        .write("raw.bin", [0; 784])
        .write("flat.npy", npy("|i1", "False", "784,", &[0; 784]))
        .write("good.npy", npy("|i1", "False", "1, 28, 28, 1", &[0; 784]))
        .write("latin1.txt", b"f\xfcnf");
    let models = ["missing", "empty", "text", "cut.tflite"].map(|model| format!("{model} --input seven.png"));
    let options = [
        "--threads 1",
        "--input seven.png --input seven.png",
        "--input missing",
        "--input empty",
        "--input text",
        "--input cut.png",
        "--input cut.npy",
        "--input raw.bin",
        "--input flat.npy",
        "--input good.npy --mean 1",
        "--input seven.png --mean 1,2,3",
        "--input seven.png --std 0",
        "--input seven.png --shape 1,32,32,1",
        "--input seven.png --shape other=1,28,28,1",
        "--input seven.png --signature other",
        "--input seven.png --labels missing",
        "--input seven.png --max-tensor-mib 0",
        "--input seven.png --max-memory-mib 0 --backends cpu-ref",
        "--input seven.png --max-layers 2",
        "--input seven.png --max-work 2",
        "--input seven.png --labels text",
        "--input seven.png --labels latin1.txt",
    ];
    let mut messages = String::new();
    for arguments in models.into_iter().chain(options.map(|options| format!("digits.tflite {options}"))) {
        let stderr = folder.refusal(&format!("run {arguments} --output-dir out"));
        assert!(!folder.path("out").exists(), "{arguments}");
        messages += &format!("{arguments}\n    {stderr}");
    }
    insta::assert_snapshot!(messages);
}

#[test]
fn wrong_usage_exits_with_2() {
    for arguments in [
        "run",
        "walk",
        "bench digits.tflite --runs 0",
        "run digits.tflite --threads 0",
        "compare digits.tflite --backends cpu-ref",
        "inspect digits.tflite --gmac-per-s 1",
        "inspect digits.tflite --gmac-per-s 0 --gb-per-s 1",
    ] {
        assert_eq!(Folder::new().ulna(arguments).0, 2, "{arguments}");
    }
}

#[test]
fn an_unknown_backend_gets_the_choices() {
    let message = Folder::new().refusal("bench digits.tflite --backends npu");
    assert!(
        message.contains(r#"there is no backend "npu"; the choices are ["avx", "neon", "portable", "#),
        "{message}"
    );
}
