//! The commands in the README and the docs.

use std::fs;
use std::path::{Path, PathBuf};

use ulna::{DataType, TensorInfo};

use crate::{Folder, MODEL, SEVEN, npy};

/// How the other commands begin, with the file that does the same and its words for it. Benchmarks and
/// fuzzing take too long for CI, so their commands are only parsed, or their code compiled.
const ELSEWHERE: &[(&str, &str, &str)] = &[
    ("cargo test", "run", "cargo test --workspace"),
    ("cargo xtask", "../xtask/src/main.rs", "fn the_tasks_in_the_docs_exist_with_their_flags"),
    ("cargo +nightly fuzz", "run", "clippy --manifest-path crates/fuzz/Cargo.toml"),
    ("rustup target add", "run", "rustup target add"),
    ("sudo apt install", "run", "apt-get install"),
    ("micromamba create", "run", "micromamba create"),
    ("cargo build", "outside", "cargo build"),
    ("cargo install", "outside", "cargo install"),
    ("pip install", "interfaces", "pip\" install"),
    ("cc program.c", "interfaces", "pkg-config --cflags --libs ulna_tflite_c"),
];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The contents of each block of a language.
fn blocks(language: &str) -> Vec<String> {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([root().join("README.md")]);
    let text: String = pages.map(|path| fs::read_to_string(path).unwrap()).collect();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

/// A folder with the files that the docs speak of.
fn folder() -> Folder {
    let folder = Folder::new();
    fs::create_dir_all(folder.path("crates/cli/sample")).unwrap();
    folder.write("crates/cli/sample/digits.tflite", MODEL).write("crates/cli/sample/seven.png", SEVEN);
    folder
        .write("model.tflite", MODEL)
        .write("detector.tflite", MODEL)
        .write("photo.jpg", SEVEN)
        .write("input.txt", "0 ".repeat(28 * 28));
    folder.write("labels.txt", "digit\n".repeat(10));
    let tokens = TensorInfo::new([1], DataType::I64).unwrap();
    folder.write_identity("model.onnx", &[("ids", &tokens), ("mask", &tokens)]);
    folder.write("ids.npy", npy("<i8", "False", "1,", &[0; 8])).write("mask.npy", folder.read("ids.npy"));
    folder
}

/// The command's arguments, if a line starts it.
fn arguments(line: &str) -> Option<&str> {
    line.strip_prefix("ulna ").or(line.strip_prefix("cargo run --release -p ulna-cli -- "))
}

#[test]
fn every_command_works_or_is_one_that_ci_runs() {
    let (folder, mut ran) = (folder(), 0);
    for line in blocks("sh").iter().flat_map(|block| block.lines()).map(|line| line.split(" #").next().unwrap().trim())
    {
        // Settings of the environment come first.
        let line = line.split_once(' ').filter(|(first, _)| first.contains('=')).map_or(line, |(_, rest)| rest);
        let Some(arguments) = arguments(line) else {
            let (_, script, words) = ELSEWHERE
                .iter()
                .find(|(start, ..)| line.starts_with(start))
                .unwrap_or_else(|| panic!("nothing runs `{line}`"));
            assert!(fs::read_to_string(root().join(".ci").join(script)).unwrap().contains(words), "{line}");
            continue;
        };
        let needs_more = ["wgpu", ".svg"].iter().any(|word| arguments.contains(word));
        if needs_more && !(cfg!(feature = "wgpu") && std::env::var_os("ULNA_REQUIRE_TOOLS").is_some()) {
            continue;
        }
        // The whole suite takes minutes without optimization.
        let (status, _, stderr) = folder.ulna(&arguments.replace("--suite", "--suite ds_cnn"));
        assert_eq!(status, 0, "{line}: {stderr}");
        ran += 1;
    }
    assert!(ran > 5, "{ran}");
}

#[test]
fn the_output_that_is_shown_is_what_is_printed() {
    let (folder, blocks) = (folder(), blocks("console"));
    for block in &blocks {
        let (command, shown) = block.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
        let printed = folder.stdout(arguments(command).unwrap());
        for line in shown.lines().filter(|&line| line != "...") {
            assert!(
                printed.lines().any(|printed| printed.starts_with(line.trim_end_matches("..."))),
                "{line}\nis not in\n{printed}"
            );
        }
    }
    assert!(!blocks.is_empty());
}

#[test]
fn the_excerpts_of_a_new_operator_are_the_source() {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let page = fs::read_to_string(root().join("docs/adding-an-operator.md")).unwrap();
    for excerpt in page.split("```rust\n// ").skip(1) {
        let (path, code) = excerpt.split("```").next().unwrap().split_once('\n').unwrap();
        assert!(
            squeezed(&fs::read_to_string(root().join(path)).unwrap()).contains(&squeezed(code)),
            "{path} lacks\n{code}"
        );
    }
    assert_eq!(page.matches("```rust\n// ").count(), page.matches("```rust").count());
}
