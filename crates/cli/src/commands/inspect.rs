//! `ulna inspect`

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use serde_json::{Map, Value, json};
use ulna::{Bound, Explanation, Graph, Layer, Network, Placement, Port, Rates, State, TensorInfo};
use ulna_support::{Metadata, TensorMetadata};

use crate::compilation::Compilation;
use crate::model_file::{ModelFile, ModelOptions};
use crate::outputs::describe;
use crate::prediction::Predictor;
use crate::rates::{self, RateFlags};
use crate::terminal::{printable, scaled, table};

/// In the place of a backend, for a layer that none takes.
const NOBODY: &str = "none";

#[derive(clap::Args)]
pub struct Arguments {
    /// Also lists each layer with its cost, its backend, and why earlier backends declined it
    #[arg(long)]
    layers: bool,
    #[command(flatten)]
    rates: RateFlags,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    model: ModelOptions,
}

pub fn inspect(arguments: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    let model = arguments.model.open()?;
    let loader = model.prepare(arguments.compilation.loader(), &[]).stand_ins(true);
    let network = model.parse(&loader.clone().dynamic_shapes(true))?;
    // Costs need sizes. A model whose stored shapes cannot run is shown without.
    let sized = if network.signatures().iter().all(|signature| signature.graph.is_fixed()) {
        None
    } else {
        Some(model.parse(&loader))
    };
    let sized = if arguments.model.has_shapes() { sized.transpose()? } else { sized.and_then(Result::ok) };
    let explanation = loader.explain(&sized.as_ref().unwrap_or(&network).signatures()[model.chosen].graph)?;
    let rates =
        arguments.rates.given().map_or_else(|| rates::measure(&arguments.compilation), |given| Ok(Some(given)))?;
    let layers = explanation.layers();
    let are_measured = arguments.rates.given().is_none();
    let predictor =
        rates.map(|rates| Predictor::new(&arguments.compilation, rates, are_measured, &layers)).transpose()?;
    let metadata = model.metadata_of(&network);
    let stored_weight_bytes = loader.stored_weight_bytes(&model.data.bytes);
    let guess = guessed_shapes(&network.signatures()[model.chosen].graph, explanation.graph());
    model.print_warnings(&[explanation.warnings(), guess.as_slice()].concat());

    let (model, network, explanation) = (&model, &network, &explanation);
    let report = Report { model, network, metadata, stored_weight_bytes, layers, explanation, rates, predictor };
    if json {
        let mut object = report.to_json();
        if arguments.layers {
            object["layers"] = report.layers.iter().map(|layer| report.layer_to_json(layer)).collect();
        }
        return Ok(writeln!(out, "{object}")?);
    }
    report.print_signatures(out)?;
    report.print_metadata(out)?;
    if arguments.layers {
        report.print_layers(out)?;
    }
    report.print_totals(out)
}

/// A warning if the parser had to give the inputs other shapes than those that are listed.
fn guessed_shapes(listed: &Graph, explained: &Graph) -> Option<String> {
    let [defaults, guesses] = [listed, explained].map(|graph| {
        Vec::from_iter(Port::all(graph, graph.inputs()).iter().map(|port| port.info.shape().to_string())).join(", ")
    });
    (defaults != guesses)
        .then(|| format!("the model cannot take {defaults}, so the costs are for {guesses}; --shape gives other sizes"))
}

/// All signatures of a model, and the layers of the chosen one.
struct Report<'a> {
    model: &'a ModelFile,
    network: &'a Network,
    metadata: Metadata,
    /// Of all signatures.
    stored_weight_bytes: Option<u64>,
    explanation: &'a Explanation,
    layers: Vec<Placement<'a>>,
    rates: Option<Rates>,
    predictor: Option<Predictor>,
}

impl Report<'_> {
    /// As the file stores them, and as they are once loaded.
    fn weight_bytes(&self) -> [u64; 2] {
        let loaded = self.network.signatures()[self.model.chosen].graph.weight_bytes();
        [self.stored_weight_bytes.unwrap_or(loaded).min(loaded), loaded]
    }

    /// Multiply-adds and bytes.
    fn total_cost(&self) -> (u64, u64) {
        let costs = self.layers.iter().map(|layer| layer.cost);
        costs.fold((0, 0), |(macs, bytes), cost| (cost.multiply_adds.saturating_add(macs), bytes + cost.bytes))
    }

    /// The predicted milliseconds, and how many of them are spent in compute-bound layers.
    fn total_time(&self) -> Option<(f64, f64)> {
        let predictor = self.predictor.as_ref()?;
        let predictions = self.layers.iter().map(|layer| predictor.predict(layer));
        Some(predictions.fold((0.0, 0.0), |(all, computing), (seconds, bound)| {
            (all + 1e3 * seconds, computing + if bound == Bound::Compute { 1e3 * seconds } else { 0.0 })
        }))
    }

    fn prediction(&self, layer: &Placement<'_>) -> Option<(f64, &'static str)> {
        let (seconds, bound) = self.predictor.as_ref()?.predict(layer);
        Some((1e3 * seconds, if bound == Bound::Compute { "compute" } else { "memory" }))
    }

    fn layers_by_backend(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        self.layers.iter().for_each(|layer| *counts.entry(layer.backend.unwrap_or(NOBODY)).or_default() += 1);
        counts
    }

    fn unknown_operators(&self) -> BTreeSet<&str> {
        let operators = self.layers.iter().filter_map(|layer| match layer.node.layer() {
            Layer::StandIn(stand_in) => Some(&*stand_in.operator),
            _ => None,
        });
        operators.collect()
    }

    fn print_signatures(&self, out: &mut impl Write) -> Result<()> {
        for signature in self.network.signatures() {
            let mut rows = Vec::new();
            for (role, ports) in ["input", "output", "state"].into_iter().zip(ports(&signature.graph)) {
                for (position, (name, info, dimensions)) in ports.into_iter().enumerate() {
                    let tensor = with_dimensions(&info, &dimensions);
                    rows.push([format!("{role} {position}"), tensor, quantization(&info), name]);
                }
            }
            writeln!(out, "signature {}", printable(&signature.name))?;
            table(out, ["", "tensor", "quantization", "name"], rows)?;
            writeln!(out)?;
        }
        Ok(())
    }

    fn print_metadata(&self, out: &mut impl Write) -> Result<()> {
        let Metadata { about, inputs, outputs, labels, .. } = &self.metadata;
        let mut lines: Vec<_> = about.iter().map(|(key, text)| (key.to_string(), text.clone())).collect();
        for (kind, tensors) in [("input", inputs), ("output", outputs)] {
            lines.extend(
                tensors.iter().enumerate().map(|(position, tensor)| (format!("{kind} {position}"), summary(tensor))),
            );
        }
        let unowned =
            labels.iter().filter(|&labels| outputs.iter().all(|output| output.labels.as_ref() != Some(labels)));
        lines.extend(unowned.map(|labels| ("labels".into(), labels.count().to_string())));
        lines.retain(|(_, text)| !text.is_empty());
        lines.iter().try_for_each(|(key, text)| writeln!(out, "{key:<11} {}", printable(text)))?;
        Ok(if lines.is_empty() { Ok(()) } else { writeln!(out) }?)
    }

    fn print_layers(&self, out: &mut impl Write) -> Result<()> {
        let cells = |layer: &Placement<'_>| {
            let (node, cost) = (layer.node, layer.cost);
            let results: Vec<_> = node.output_infos().map(|info| node.graph().describe(info)).collect();
            let (ms, bound) = self.prediction(layer).map_or(("-".into(), "-"), |(ms, it)| (format!("{ms:.4}"), it));
            let refusals: String = layer.refusals.iter().map(|refusal| format!("[declined by {refusal}] ")).collect();
            let missed = layer.missed_fusion.map_or(String::new(), |reason| format!("[not fused as {reason}] "));
            [
                layer.path.iter().map(usize::to_string).collect::<Vec<_>>().join("."),
                node.layer().kind().into(),
                if results.len() > 2 { format!("{} tensors", results.len()) } else { results.join(" ") },
                scaled(cost.multiply_adds),
                scaled(cost.bytes),
                ms,
                bound.into(),
                layer.backend.unwrap_or(NOBODY).into(),
                refusals + &missed + &node.name,
            ]
        };
        let headings = ["layer", "kind", "result", ">MACs", ">bytes", ">ms", "bound", "backend", "name"];
        table(out, headings, self.layers.iter().map(cells))?;
        Ok(writeln!(out)?)
    }

    fn print_totals(&self, out: &mut impl Write) -> Result<()> {
        let mut line = |key: &str, value: &str| writeln!(out, "{key:<10} {}", printable(value));
        if self.network.signatures().len() > 1 {
            line("totals of", &self.network.signatures()[self.model.chosen].name)?;
        }
        let counts: Vec<_> = self.layers_by_backend().iter().map(|(id, count)| format!("{count} on {id}")).collect();
        line("layers", &if counts.is_empty() { "0".into() } else { counts.join(", ") })?;
        let unknown = Vec::from_iter(self.unknown_operators());
        if !unknown.is_empty() {
            line("unknown", &unknown.join(", "))?;
        }
        let [stored, loaded] = self.weight_bytes();
        let widened = if loaded > stored + stored / 100 {
            format!(", and {}B once widened", scaled(loaded))
        } else {
            String::new()
        };
        line("weights", &format!("{}B{widened}", scaled(stored)))?;
        let arena = self.explanation.arena_bytes().map(|bytes| format!("{}B", scaled(bytes)));
        line("arena", arena.as_deref().unwrap_or("none of these backends plans one"))?;
        let (macs, bytes) = self.total_cost();
        line("cost", &format!("{} multiply-adds, {}B moved", scaled(macs).trim_end(), scaled(bytes)))?;
        let Some((rates, (all, computing))) = self.rates.zip(self.total_time()) else {
            return Ok(line("predicted", "for a GPU, give --gmac-per-s and --gb-per-s")?);
        };
        line("rates", &rates::to_text(&rates))?;
        Ok(line(
            "predicted",
            &format!("{all:.3} ms: {computing:.3} compute-bound, {:.3} memory-bound", all - computing),
        )?)
    }

    fn to_json(&self) -> Value {
        let signatures = self.network.signatures().iter().zip(&self.model.signatures).map(|(signature, stored)| {
            let describe_one = |(name, info, dimensions): Described| {
                let mut port = describe(&name, &info);
                port["dimensions"] = json!(dimensions);
                port
            };
            let describe_all = |ports: Vec<_>| ports.into_iter().map(describe_one).collect();
            let [mut inputs, outputs, states]: [Vec<_>; 3] = ports(&signature.graph).map(describe_all);
            inputs
                .iter_mut()
                .zip(&stored.inputs)
                .for_each(|(input, stored)| input["open"] = json!(stored.dynamic_axes()));
            json!({ "name": signature.name, "inputs": inputs, "outputs": outputs, "states": states })
        });
        let (macs, bytes) = self.total_cost();
        json!({
            "signatures": signatures.collect::<Vec<_>>(),
            "signature": self.network.signatures()[self.model.chosen].name,
            "backends": self.layers_by_backend(),
            "unknown_operators": self.unknown_operators(),
            "metadata": metadata_to_json(&self.metadata),
            "weight_bytes": self.weight_bytes()[0],
            "loaded_weight_bytes": self.weight_bytes()[1],
            "arena_bytes": self.explanation.arena_bytes(),
            "macs": macs,
            "bytes_moved": bytes,
            "rates": self.rates.as_ref().map(rates::to_json),
            "predicted_ms": self.total_time().map(|(all, _)| all),
        })
    }

    fn layer_to_json(&self, layer: &Placement<'_>) -> Value {
        let node = layer.node;
        let cost = layer.cost;
        let (ms, bound) = self.prediction(layer).unzip();
        let parameters: Map<_, _> = node.parameters().into_iter().map(|(key, value)| (key, value.into())).collect();
        let refusals = layer.refusals.iter().map(|it| json!({ "backend": it.backend, "reason": it.reason }));
        json!({
            "path": layer.path, "name": node.name, "kind": node.layer().kind(), "parameters": parameters,
            "inputs": node.input_infos().map(|info| node.graph().describe(info)).collect::<Vec<_>>(),
            "outputs": node.output_infos().map(|info| node.graph().describe(info)).collect::<Vec<_>>(),
            "backend": layer.backend, "declined": refusals.collect::<Vec<_>>(), "missed_fusion": layer.missed_fusion,
            "macs": cost.multiply_adds, "bytes_moved": cost.bytes, "predicted_ms": ms, "bound": bound,
        })
    }
}

/// All that is known of a tensor, in one line.
fn summary(tensor: &TensorMetadata) -> String {
    let facts = [
        tensor.role.map(|role| role.to_string()),
        tensor.normalization.as_ref().map(|it| format!("mean {:?}, std {:?}", it.mean, it.std)),
        tensor.sample_rate.map(|rate| format!("{rate} Hz")),
        tensor.labels.as_ref().map(|labels| format!("{} labels", labels.count())),
        Some(tensor.description.clone()).filter(|text| !text.is_empty()),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn metadata_to_json(metadata: &Metadata) -> Value {
    let tensor = |it: &TensorMetadata| {
        let (mean, std) = it.normalization.as_ref().map(|it| (&it.mean, &it.std)).unzip();
        json!({
            "role": it.role.map(|role| role.to_string()), "description": it.description, "mean": mean, "std": std,
            "sample_rate": it.sample_rate, "labels": it.labels.as_ref().map(|labels| labels.count()),
        })
    };
    let tensors = [("inputs", &metadata.inputs), ("outputs", &metadata.outputs)]
        .map(|(key, all)| (key, all.iter().map(tensor).collect()));
    metadata.about.iter().map(|(key, text)| (*key, json!(text))).chain(tensors).collect()
}

/// A tensor's name, what it is by default, and the names of its dynamic dimensions.
type Described = (String, TensorInfo, Vec<Option<String>>);

/// The inputs, the outputs and the states.
fn ports(graph: &Graph) -> [Vec<Described>; 3] {
    let [inputs, outputs] = [graph.inputs(), graph.outputs()]
        .map(|all| Port::all(graph, all).into_iter().map(|port| (port.name, port.info, port.dimensions)).collect());
    let state =
        |state: &State| (state.name.clone(), state.initial.info().clone(), vec![None; state.initial.shape().rank()]);
    [inputs, outputs, graph.states().iter().map(state).collect()]
}

fn with_dimensions(info: &TensorInfo, dimensions: &[Option<String>]) -> String {
    if dimensions.iter().all(Option::is_none) {
        return info.to_string();
    }
    let size = |(size, name): (&usize, &Option<String>)| name.clone().unwrap_or_else(|| size.to_string());
    let sizes: Vec<_> = info.shape().iter().zip(dimensions).map(size).collect();
    format!("{info} of {}[{}]", info.data_type(), sizes.join(","))
}

fn quantization(info: &TensorInfo) -> String {
    match info.quantization().map(|quantization| (quantization.axis(), quantization.params())) {
        Some((None, [params])) => format!("scale {}, zero point {}", params.scale, params.zero_point),
        Some((Some(axis), params)) => format!("{} scales along axis {axis}", params.len()),
        _ => "-".into(),
    }
}
