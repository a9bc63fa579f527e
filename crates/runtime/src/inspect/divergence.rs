//! Finds the layer at which two backends start to differ.

use std::fmt;

use ulna_core::dynamic::{Sizes, dimensions_of, resolve};
use ulna_core::layers::ReadSizes;
use ulna_core::semantics::tolerance::{DYNAMIC_RANGE, GPU_FLOAT, INT8_LSBS, INT16_LSBS};
use ulna_core::{BackendRegistry, Budget, DataType, Graph, Layer, NodeView, Tensor, TensorInfo};

use crate::compile::{RUNTIME, partition};
use crate::passes::{Fusions, finish};
use crate::{Difference, Error, Model, Options, Refusal, Session};

/// How two lists of backends differ on one graph and its inputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Divergence {
    /// One entry for each result of each layer, in order. A branch or a loop is one layer.
    pub layers: Vec<LayerDifference>,
    /// The name and the error of each output, when the backends are free to fuse layers as they usually are.
    pub outputs: Vec<(String, Difference)>,
    /// The names of those that then have NaN or infinity, on either side.
    pub non_finite_outputs: Vec<String>,
    /// The [warnings](Model::warnings) of both sides.
    pub warnings: Vec<String>,
}

/// The error in one result of one layer. It prints as messages name the layer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerDifference {
    /// The layer's position in the graph that the backends were given.
    pub position: usize,
    /// Its name.
    pub name: String,
    /// Its kind.
    pub kind: &'static str,
    /// Which of its results this is.
    pub result: usize,
    /// That result's shape and encoding.
    pub info: TensorInfo,
    /// Who ran the layer for the reference, and who for the candidate.
    pub backends: [String; 2],
    /// When both get the reference's operands: the layer's own error.
    pub on_equal_inputs: Difference,
    /// When each side works on its own results from the graph's inputs on.
    pub accumulated: Difference,
    /// For the reference and for the candidate, whether the result holds NaN or infinity when each works on its own.
    pub non_finite: [bool; 2],
    /// Whether an output holds such a value because this result does.
    spoils_output: bool,
    /// Whether it computes with fewer bits than a float result has.
    coarse: bool,
}

/// How far one layer may be off on equal inputs. Plain integers and bools must be equal.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tolerance {
    /// For floats, as a share of the largest value; by default 0.001.
    pub float: f64,
    /// The same for floats that are computed with 8-bit weights or in `f16`; by default 0.03.
    pub coarse_float: f64,
    /// For quantized 8-bit numbers, in LSBs; by default 1.
    pub steps: u64,
    /// For quantized 16-bit numbers, in LSBs; by default 8.
    pub wide_steps: u64,
}

impl Default for Tolerance {
    fn default() -> Self {
        // Either side may be a GPU.
        Self { float: GPU_FLOAT, coarse_float: DYNAMIC_RANGE, steps: INT8_LSBS, wide_steps: INT16_LSBS }
    }
}

impl Tolerance {
    /// Whether a layer's own error is within the tolerance.
    pub fn allows(&self, layer: &LayerDifference) -> bool {
        match layer.on_equal_inputs.steps {
            None => layer.on_equal_inputs.relative <= if layer.coarse { self.coarse_float } else { self.float },
            Some(lsbs) if !layer.info.is_quantized() => lsbs == 0,
            Some(lsbs) if layer.info.data_type() == DataType::I16 => lsbs <= self.wide_steps,
            Some(lsbs) => lsbs <= self.steps,
        }
    }
}

impl Divergence {
    /// The first layer that gives NaN or infinity, of those from which one reaches an output. A mask's infinities, which
    /// a softmax absorbs, do not count.
    pub fn first_non_finite(&self) -> Option<&LayerDifference> {
        self.layers.iter().find(|layer| layer.spoils_output)
    }

    /// The first layer whose own error is past a tolerance.
    pub fn first_past(&self, tolerance: &Tolerance) -> Option<&LayerDifference> {
        self.layers.iter().find(|layer| !tolerance.allows(layer))
    }
}

impl fmt::Display for LayerDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "layer {} {:?} ({})", self.position, self.name, self.kind)
    }
}

/// Runs a graph from a fresh state on the backends of `options` and on those of `reference`, and compares each layer.
///
/// The first backend of each list must be available. The reference never computes in `f16`.
pub fn compare(
    graph: &Graph,
    inputs: &[Tensor],
    registry: &BackendRegistry,
    options: &Options,
    reference: impl IntoIterator<Item = impl Into<String>>,
) -> Result<Divergence, Error> {
    if inputs.len() != graph.inputs().len() {
        return Err(Error::Options(format!("expected {} inputs, found {}", graph.inputs().len(), inputs.len())));
    }
    options.limits.check_graph(graph)?;
    // A comparison is of the numbers that the listed backends give, however slowly.
    let options = &Options { takes_last_resorts: true, ..options.clone() };
    let budget = Budget::new(&options.limits);
    let optimized = options.optimized(graph, &budget)?;
    // Both sides run this one graph, and have none to fall back on.
    let proved = optimized.unfused.map(|unfused| finish(unfused, Fusions::Proved, &budget)).transpose()?;
    let graph = proved.as_ref().unwrap_or(&optimized.graph);
    let candidate = Side::new(registry, options.clone())?;
    let mut options = Options { backends: reference.into_iter().map(Into::into).collect(), ..options.clone() };
    options.backend_options.allow_f16 = false;
    let reference = Side::new(registry, options)?;

    let (outputs, non_finite_outputs, warnings) = {
        let [expected, found] = [reference.run(graph, inputs, false)?, candidate.run(graph, inputs, false)?];
        let errors = expected.outputs().zip(found.outputs()).map(|(a, b)| Difference::between(a, b, None));
        let outputs = graph.outputs().iter().map(|output| output.name.clone()).zip(errors).collect();
        let both = graph.outputs().iter().zip(expected.outputs().zip(found.outputs()));
        let spoilt =
            both.filter(|(_, (a, b))| is_non_finite(a) || is_non_finite(b)).map(|(output, _)| output.name.clone());
        (outputs, spoilt.collect(), [expected.model().warnings(), found.model().warnings()].concat())
    };

    let [expected, found] = [reference.run(graph, inputs, true)?, candidate.run(graph, inputs, true)?];
    let mut values = vec![None; graph.value_count()];
    for state in graph.states() {
        values[state.before.index()] = Some(&state.initial);
    }
    let mut sizes = Sizes::new(dimensions_of(graph));
    for (input, tensor) in graph.inputs().iter().zip(inputs) {
        values[input.value.index()] = Some(tensor);
        sizes.set_shape(&graph.info(input.value).dims(), tensor.shape());
    }
    let (mut layers, mut rows) = (Vec::new(), vec![None; graph.value_count()]);
    for ((node, expected), (_, found)) in expected.layers().zip(found.layers()) {
        let cut = partition::copy_layers(graph, &[node.index()], |_, _| true)?;
        let operands: Vec<_> = cut.inputs.iter().filter_map(|value| values[value.index()].cloned()).collect();
        let single = if node.measures_dimensions() {
            learn_sizes(node, &expected, &mut sizes);
            with_own_dimensions(&cut.graph, &operands)?
        } else {
            resolve(&cut.graph, &operands.iter().map(Tensor::shape).collect::<Vec<_>>(), &mut sizes)?
        };
        let alone = [reference.run(&single, &operands, false)?, candidate.run(&single, &operands, false)?];
        let reduces = matches!(node.layer(), Layer::Reduce(_) | Layer::Pooling2d(_) | Layer::Pooling3d(_));
        let terms = if reduces { operands.first() } else { None };
        let backends = alone.each_ref().map(|session| backend_of(node, session));
        let coarse = candidate.options.backend_options.allow_f16 || is_coarse(node);
        for (result, value) in node.outputs.iter().enumerate() {
            rows[value.index()] = Some(layers.len());
            values[value.index()] = Some(expected[result]);
            layers.push(LayerDifference {
                position: node.index(),
                name: node.name.clone(),
                kind: node.layer().kind(),
                result,
                info: expected[result].info().clone(),
                backends: backends.clone(),
                on_equal_inputs: Difference::between(alone[0].output(result)?, alone[1].output(result)?, terms),
                accumulated: Difference::between(expected[result], found[result], terms),
                non_finite: [expected[result], found[result]].map(is_non_finite),
                spoils_output: false,
                coarse,
            });
        }
    }
    trace_non_finite(graph, &rows, &mut layers);
    Ok(Divergence { layers, outputs, non_finite_outputs, warnings })
}

/// Takes note of what a layer that measures dimensions has found.
fn learn_sizes(node: NodeView<'_>, results: &[&Tensor], sizes: &mut Sizes) {
    if let Layer::ReadSizes(layer) = node.layer() {
        return sizes.set_all(&layer.sizes, results[0].to_i64());
    }
    for (declared, found) in node.output_infos().zip(results) {
        sizes.set_shape(&declared.dims(), found.shape());
    }
}

fn is_non_finite(tensor: &Tensor) -> bool {
    tensor.data_type().is_float() && tensor.to_f64().iter().any(|value| !value.is_finite())
}

/// Follows NaN and infinity back from the outputs. `rows` has the position of each value among the layers' results.
fn trace_non_finite(graph: &Graph, rows: &[Option<usize>], layers: &mut [LayerDifference]) {
    let mut pending = Vec::from_iter(graph.outputs().iter().map(|output| output.value));
    while let Some(value) = pending.pop() {
        let (Some(row), Some(producer)) = (rows[value.index()], graph.producer(value)) else { continue };
        if !layers[row].spoils_output && layers[row].non_finite.contains(&true) {
            layers[row].spoils_output = true;
            pending.extend(&producer.inputs);
        }
    }
}

/// A graph of one layer that measures dimensions, for inputs of fixed shapes.
fn with_own_dimensions(cut: &Graph, inputs: &[Tensor]) -> Result<Graph, Error> {
    let (node, mut graph) = (cut.node(0), Graph::new());
    let mut inputs = inputs.iter();
    for value in cut.values().filter(|&value| cut.producer(value).is_none()) {
        match cut.constant_value(value) {
            Some(constant) => graph.constant(constant.clone()),
            None => graph.input("", inputs.next().map_or(cut.info(value), Tensor::info).clone()),
        };
    }
    let layer: Layer = match node.layer() {
        Layer::If(layer) => layer.clone().shapes(None).into(),
        Layer::While(layer) => layer.clone().shapes(None).into(),
        _ => ReadSizes::new().into(),
    };
    for result in graph.add_node(&node.name, layer, &node.inputs, &[])? {
        graph.output("", result)?;
    }
    Ok(graph)
}

/// One of the two lists of backends.
struct Side<'a> {
    registry: &'a BackendRegistry,
    options: Options,
}

impl<'a> Side<'a> {
    /// If the first backend were skipped, the fallback would be compared with itself.
    fn new(registry: &'a BackendRegistry, options: Options) -> Result<Self, Error> {
        if let Some(first) = options.backends.first().and_then(|id| registry.get(id))
            && let Err(reason) = first.availability()
        {
            return Err(Error::Unavailable(vec![Refusal { backend: first.id().into(), reason }]));
        }
        Ok(Self { registry, options })
    }

    fn run(&self, graph: &Graph, inputs: &[Tensor], keep_layers: bool) -> Result<Session, Error> {
        let options = Options { optimize: false, keep_layers, bindings: Vec::new(), ..self.options.clone() };
        let mut session = Model::compile(&graph.clone().into(), self.registry, &options)?.session()?;
        for (position, input) in inputs.iter().enumerate() {
            session.set_input(position, input.clone())?;
        }
        session.run()?;
        Ok(session)
    }
}

/// Who runs a layer in a session of that layer alone.
fn backend_of(node: NodeView<'_>, session: &Session) -> String {
    match session.signature().partitions.first() {
        Some(partition) if node.layer().subgraphs().next().is_none() => partition.backend.clone(),
        _ => RUNTIME.into(),
    }
}

fn is_coarse(node: NodeView<'_>) -> bool {
    node.cost().integer
        || node.output_infos().any(|info| info.data_type() == DataType::F16)
        || node.layer().subgraphs().any(|graph| graph.nodes().any(is_coarse))
}
