//! `ulna convert`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use ulna::Loader;

use crate::files;
use crate::model_file::{ModelOptions, describe};
use crate::terminal::{printable, scaled, warn};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to write
    #[arg(index = 2, value_name = "OUT.ulna")]
    output: PathBuf,
    #[command(flatten)]
    model: ModelOptions,
}

pub fn convert(arguments: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    let path = &arguments.output;
    let shown = arguments.output.to_string_lossy();
    // With the two files in the wrong order, the original would be lost.
    ensure!(files::extension(path) == "ulna", "{shown}: the name of the file to write must end in .ulna");
    let model = arguments.model.open()?;
    let mut loader = model.prepare(Loader::new(), &[]).stand_ins(true);
    if let Some(name) = &arguments.model.signature {
        loader = loader.signature(name);
    }
    ulna::save(&model.parse(&loader)?, path)?;

    let fixed = model.inputs.iter().filter(|input| input.open.contains(&true)).map(|input| {
        format!("input {:?} was {}, and is now {}; --shape chooses another", input.name, describe(input), input.info)
    });
    warn(&fixed.collect::<Vec<_>>());
    let bytes = path.metadata()?.len();
    if json {
        return Ok(writeln!(out, "{}", json!({ "file": shown, "bytes": bytes }))?);
    }
    Ok(writeln!(out, "{}: {}B", printable(&shown), scaled(bytes))?)
}
