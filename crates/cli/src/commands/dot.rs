//! `ulna dot`

use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::compilation::Compilation;
use crate::files;
use crate::model_file::ModelOptions;

#[derive(clap::Args)]
pub struct Arguments {
    /// Writes a .dot or .gv file or, through Graphviz, an .svg, .png or .pdf file [default: dot text on stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Shows of each layer only what it computes, its position and its backend
    #[arg(long)]
    brief: bool,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    model: ModelOptions,
}

pub fn dot(arguments: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    let model = arguments.model.open()?;
    let loader = model
        .prepare(arguments.compilation.loader(), &[])
        .stand_ins(true)
        .dynamic_shapes(!arguments.model.has_shapes());
    let explanation = loader.explain(&model.parse(&loader)?.signatures()[model.chosen].graph)?;
    let text = explanation.dot().brief(arguments.brief).to_string();
    let mut warnings = explanation.warnings().to_vec();

    let Some(path) = &arguments.output else {
        model.print_warnings(&warnings);
        return Ok(if json { writeln!(out, "{}", json!({ "dot": text })) } else { out.write_all(text.as_bytes()) }?);
    };
    let contents = match &*files::extension(path) {
        "dot" | "gv" => text.into_bytes(),
        format @ ("svg" | "png" | "pdf") => render(&text, format, &mut warnings)?,
        _ => bail!("{}: the name of the file to write must end in .dot, .gv, .svg, .png or .pdf", path.display()),
    };
    files::write(path, &contents)?;
    model.print_warnings(&warnings);
    if json {
        writeln!(out, "{}", json!({ "file": path.to_string_lossy(), "bytes": contents.len() }))?;
    }
    Ok(())
}

fn render(text: &str, format: &str, warnings: &mut Vec<String>) -> Result<Vec<u8>> {
    // From a file, Graphviz reads at its own pace, however much it writes meanwhile.
    let mut source = tempfile::tempfile()?;
    source.write_all(text.as_bytes())?;
    source.rewind()?;
    let output = match Command::new("dot").arg(format!("-T{format}")).stdin(source).output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!(".{format} needs Graphviz, whose `dot` is not on the PATH; install it, or write a .dot file")
        }
        output => output.context("cannot start Graphviz's `dot`")?,
    };
    let complaints = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "Graphviz failed ({}): {}", output.status, complaints.trim());
    warnings.extend(complaints.lines().filter(|line| !line.is_empty()).map(String::from));
    Ok(output.stdout)
}
