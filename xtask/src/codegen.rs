//! `cargo xtask codegen`

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{program, read, root, run};

/// That of the `flatbuffers` crate. Other versions write other code.
const FLATC_VERSION: &str = "25.12.19";

/// Texts in flatc's output, and what takes their place.
type Edits = &'static [(&'static str, &'static str)];

/// Each schema, the crate that holds its bindings, and the edits to them.
const SCHEMAS: &[(&str, &str, Edits)] =
    &[("tflite", "tflite-parser", OPTIONAL_UNIONS), ("ulna", "serializer", &[]), ("metadata", "support", &[])];

/// LiteRT accepts a union's tag without its table; see the parser's `unions.rs`.
const OPTIONAL_UNIONS: Edits = &[
    (".visit_union::", ".visit_optional_union::"),
    ("extern crate alloc;\n", "extern crate alloc;\nuse crate::unions::OptionalUnion as _;\n"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Changes nothing, and fails if the bindings are out of date
    #[arg(long)]
    check: bool,
}

pub fn codegen(arguments: &Arguments) -> Result<()> {
    let flatc = || Command::new(program("FLATC", "flatc"));
    let advice = format!(
        "codegen needs flatc {FLATC_VERSION} on PATH or in FLATC; conda-forge has it as flatbuffers={FLATC_VERSION}"
    );
    let version = read(flatc().arg("--version")).context(advice.clone())?;
    ensure!(version.trim().ends_with(FLATC_VERSION), "{advice}: found {}", version.trim());

    let scratch = tempfile::tempdir()?;
    for (schema, package, edits) in SCHEMAS {
        let source = format!("schemas/{schema}.fbs");
        run(flatc().current_dir(root()).args(["--rust", "-o"]).arg(scratch.path()).arg(&source))?;
        let name = format!("{schema}_generated.rs");
        let written = fs::read_to_string(scratch.path().join(&name))?;
        let fresh = edits.iter().fold(written, |text, (old, new)| text.replace(old, new));
        commit(&source, &format!("crates/{package}/src/{name}"), &fresh, arguments)?;
    }

    let source = "schemas/onnx.proto";
    let mut prost = prost_build::Config::new();
    // `Bytes` are ranges of the file, so no weight is copied.
    prost.out_dir(scratch.path()).bytes(["."]).disable_comments(["."]);
    for field in ["tensor", "graph", "sparse_tensor"] {
        prost.boxed(format!(".onnx.Attribute.{field}"));
    }
    prost
        .compile_protos(&[root().join(source)], &[root().join("schemas")])
        .context("codegen needs protoc on PATH or in PROTOC; Debian has it as protobuf-compiler")?;
    let fresh = fs::read_to_string(scratch.path().join("onnx.rs"))?;
    commit(source, "crates/onnx-parser/src/onnx_generated.rs", &fresh, arguments)
}

fn commit(source: &str, target: &str, fresh: &str, arguments: &Arguments) -> Result<()> {
    if fs::read_to_string(root().join(target)).is_ok_and(|committed| committed == fresh) {
        println!("{target} is up to date");
    } else {
        ensure!(!arguments.check, "{target} does not match {source}; run `cargo xtask codegen`");
        fs::write(root().join(target), fresh)?;
        println!("wrote {target}");
    }
    Ok(())
}
