//! `ulna convert`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use ulna::{Loader, SignatureInfo};

use crate::files;
use crate::model_file::{ModelOptions, describe};
use crate::terminal::{printable, scaled};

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
    let mut loader = model.prepare(Loader::new(), &[]).stand_ins(true).dynamic_shapes(true);
    if let Some(name) = &arguments.model.signature {
        loader = loader.signature(name);
    }
    let mut network = model.parse(&loader)?;
    ulna_support::keep_appended_files(&mut network, &model.data.bytes)?;
    ulna::save(&network, path)?;

    let saved = network.signatures().iter().find(|signature| signature.name == model.signatures[model.chosen].name);
    let saved = saved.into_iter().flat_map(|signature| SignatureInfo::from(signature).inputs);
    let fixed = model.inputs.iter().zip(saved).filter(|(input, saved)| {
        input.dimensions.iter().zip(&saved.dimensions).any(|(was, is)| was.is_some() && is.is_none())
    });
    let fixed = fixed.map(|(input, saved)| {
        format!(
            "input {:?} was {}, and is now {}; --shape chooses another",
            input.name,
            describe(input),
            describe(&saved)
        )
    });
    model.print_warnings(&fixed.collect::<Vec<_>>());
    let bytes = path.metadata()?.len();
    if json {
        return Ok(writeln!(out, "{}", json!({ "file": shown, "bytes": bytes }))?);
    }
    Ok(writeln!(out, "{}: {}B", printable(&shown), scaled(bytes))?)
}
