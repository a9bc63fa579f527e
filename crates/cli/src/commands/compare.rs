//! `ulna compare`

use std::io::Write;

use anyhow::{Result, bail, ensure};
use clap::error::ErrorKind;
use serde_json::{Value, json};
use ulna::{Difference, Divergence, LayerDifference, Tolerance};

use crate::compilation::Compilation;
use crate::inputs::InputOptions;
use crate::model_file::ModelOptions;
use crate::terminal::table;

/// What runs the layers that a compared backend declines.
const FALLBACK: &str = "cpu-ref";

#[derive(clap::Args)]
#[command(mut_arg("backends", |backends| {
    backends.help("The reference and the backend that is held to it [default: cpu-ref and the fastest CPU backend]")
}))]
pub struct Arguments {
    /// How far a float layer may be off, as a share of its largest value [default: 0.001; 0.03 where it is quantized]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    tolerance: Option<f64>,
    /// How many LSBs a quantized layer may be off [default: 1; 8 in int16]
    #[arg(long, value_name = "N")]
    lsbs: Option<u64>,
    #[command(flatten)]
    inputs: InputOptions,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    model: ModelOptions,
}

fn parse_share(text: &str) -> Result<f64> {
    let share: f64 = text.parse()?;
    ensure!(share >= 0.0, "a tolerance cannot be negative");
    Ok(share)
}

impl Arguments {
    fn tolerance(&self) -> Tolerance {
        let mut tolerance = Tolerance::default();
        if let Some(share) = self.tolerance {
            (tolerance.float, tolerance.coarse_float) = (share, share);
        }
        if let Some(lsbs) = self.lsbs {
            (tolerance.steps, tolerance.wide_steps) = (lsbs, lsbs);
        }
        tolerance
    }
}

pub fn compare(arguments: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    let [reference, candidate] = match &arguments.compilation.backends[..] {
        [] => [FALLBACK, ulna::default_backends()[0]],
        [reference, candidate] => [&**reference, candidate],
        _ => clap::Error::raw(ErrorKind::WrongNumberOfValues, "--backends needs two, such as cpu-ref,neon\n").exit(),
    };
    let model = arguments.model.open()?;
    let tensors = arguments.inputs.read_or_invent(&model)?;
    let loader = model.prepare(arguments.compilation.loader(), &tensors).backends([candidate, FALLBACK]);
    let network = model.parse(&loader)?;
    let divergence = loader.compare(&network.signatures()[model.chosen].graph, &tensors, [reference, FALLBACK])?;

    let tolerance = arguments.tolerance();
    let first_past = divergence.first_past(&tolerance);
    if json {
        let outputs = divergence.outputs.iter().map(|(name, error)| json!({ "name": name, "error": to_json(error) }));
        let report = json!({
            "backends": [reference, candidate],
            "layers": divergence.layers.iter().map(|layer| layer_to_json(layer, &tolerance)).collect::<Vec<_>>(),
            "outputs": outputs.collect::<Vec<_>>(),
            "first_non_finite": divergence.first_non_finite().map(|layer| layer_to_json(layer, &tolerance)),
            "first_past_tolerance": first_past.map(|layer| layer_to_json(layer, &tolerance)),
        });
        writeln!(out, "{report}")?;
    } else {
        print(&divergence, &tolerance, out)?;
    }
    if let Some(layer) =
        divergence.first_non_finite().filter(|layer| first_past.is_none_or(|past| layer.position <= past.position))
    {
        let mut backends: Vec<_> =
            layer.backends.iter().zip(layer.non_finite).filter(|side| side.1).map(|side| &**side.0).collect();
        backends.dedup();
        bail!(
            "{layer} is the first that gives NaN or infinity, on {}, and that reaches an output",
            backends.join(" and ")
        );
    }
    if let Some(layer) = first_past {
        let backends = layer.backends.join(" and ");
        let error = layer.on_equal_inputs;
        bail!("{layer} is the first past the tolerance: on equal inputs, {backends} differ by {error}");
    }
    if let Some(name) = divergence.non_finite_outputs.first() {
        bail!("output {name:?} has NaN or infinity, from an input, from constants, or from layers that are fused");
    }
    if let Some(layer) = divergence.layers.iter().find(|layer| layer.non_finite.contains(&true)) {
        model.warn(format!("{layer} is the first that gives NaN or infinity; no output has one"));
    }
    model.print_warnings(&divergence.warnings);
    Ok(())
}

fn print(divergence: &Divergence, tolerance: &Tolerance, out: &mut impl Write) -> Result<()> {
    let cells = |layer: &LayerDifference| {
        let mark = if !tolerance.allows(layer) {
            "PAST"
        } else if layer.non_finite.contains(&true) {
            "NOT FINITE"
        } else {
            ""
        };
        let alone = layer.on_equal_inputs.to_string();
        let accumulated = layer.accumulated.to_string();
        let position = layer.position.to_string();
        let backends = layer.backends.join(",");
        let result = layer.info.to_string();
        [position, layer.kind.into(), result, backends, alone, mark.into(), accumulated, layer.name.clone()]
    };
    let headings = [">layer", "kind", "result", "backends", ">on equal inputs", "", ">accumulated", "name"];
    table(out, headings, divergence.layers.iter().map(cells))?;
    writeln!(out)?;
    let outputs = divergence.outputs.iter().map(|(name, error)| [error.to_string(), name.clone()]);
    table(out, [">whole model", "output"], outputs)?;
    if divergence.first_past(tolerance).is_none()
        && divergence.first_non_finite().is_none()
        && divergence.non_finite_outputs.is_empty()
    {
        writeln!(out, "\nOn equal inputs, every layer is within the tolerance.")?;
    }
    Ok(())
}

fn layer_to_json(layer: &LayerDifference, tolerance: &Tolerance) -> Value {
    json!({
        "layer": layer.position, "name": layer.name, "kind": layer.kind, "result": layer.result,
        "backends": layer.backends, "within_tolerance": tolerance.allows(layer), "non_finite": layer.non_finite,
        "on_equal_inputs": to_json(&layer.on_equal_inputs), "accumulated": to_json(&layer.accumulated),
    })
}

fn to_json(error: &Difference) -> Value {
    json!({ "absolute": error.absolute, "relative": error.relative, "steps": error.steps })
}
