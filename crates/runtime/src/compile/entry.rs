//! A compiled signature.

use std::sync::Arc;

use ulna_core::dynamic::all_agree;
use ulna_core::{Budget, Dims, Graph, Shape, Tensor};

use super::fallback::Unfused;
use super::warm_up::{Visit, visit_segments};
use super::{Backends, BoundOutput, Compiler, Plan, Report, Role, dynamic};
use crate::options::Prepared;
use crate::{Error, Options, Port};

/// Tried in turn for dimensions whose default of 1 is too small. The first is near the side of a usual image, since
/// the form in which a convolution's weights are packed follows that. The second holds a window of sound.
const TRIAL_SIZES: [usize; 2] = [256, 2048];

pub struct Entry {
    pub plan: Arc<Plan>,
    /// Those of the inputs.
    shapes: Vec<Dims>,
    /// The name and the initial value of each.
    pub states: Vec<(String, Tensor)>,
    /// The number of results before the next states.
    pub outputs: usize,
    pub bindings: Vec<BoundOutput>,
    /// The graph, if the results of all its layers follow the signature's outputs.
    pub kept: Option<Graph>,
    pub unfused: Option<Unfused>,
}

impl Entry {
    /// Compiles an optimized graph. A dynamic one is specialized for its default shapes, which packs its weights.
    pub fn compile(
        prepared: &Prepared<'_>,
        options: &Options,
        backends: &Backends,
        budget: &Budget,
    ) -> Result<(Self, Report), Error> {
        let graph = &*prepared.graph;
        let bindings = find_bindings(graph, options)?;
        let kept = options.keep_layers.then(|| with_all_results(graph)).transpose()?;
        let graph = kept.as_ref().unwrap_or(graph);
        let (plan, report) = if graph.is_fixed() {
            let mut compiler = Compiler::new(backends, budget);
            (compiler.compile(graph, &bindings)?, compiler.report)
        } else {
            let plan = dynamic::plan(graph, Role::Entry { bindings: &bindings }, backends)?;
            let report = plan_default_shapes(graph, &plan, options, backends)?;
            (plan, report)
        };
        let shapes = graph.inputs().iter().map(|input| graph.info(input.value).dims()).collect();
        let states = graph.states().iter().map(|state| (state.name.clone(), state.initial.clone())).collect();
        let unfused = prepared.unfused.clone().map(Unfused::new);
        Ok((Self { plan, shapes, states, outputs: graph.outputs().len(), bindings, kept, unfused }, report))
    }

    pub fn has_fixed_inputs(&self) -> bool {
        self.shapes.iter().all(Dims::is_fixed)
    }

    /// Whether some shapes differ from its inputs' only in dynamic dimensions.
    pub fn admits(&self, shapes: &[Shape]) -> bool {
        self.shapes.iter().zip(shapes).all(|(own, &other)| all_agree(own, &Dims::from(other)))
    }
}

fn plan_default_shapes(graph: &Graph, plan: &Plan, options: &Options, backends: &Backends) -> Result<Report, Error> {
    let inputs = Port::all(graph, graph.inputs());
    for input in &inputs {
        options.limits.check_tensor(&input.info, format_args!("input {:?}", input.name))?;
    }
    let shapes: Vec<_> = inputs.iter().map(|input| input.info.shape()).collect();
    let (mut report, mut is_refused) = (Report::default(), false);
    visit_segments(plan, &shapes, &mut |visit| match visit.segment.specialize(visit.shapes, visit.sizes, backends) {
        Ok(specialized) => {
            report.partitions.extend_from_slice(&specialized.report.partitions);
            report.warnings.extend_from_slice(&specialized.report.warnings);
            Ok(())
        }
        Err(error @ Error::Unsupported { .. }) => Err(error),
        // Another graph may take these sizes.
        Err(error) if error.is_broken_assumption() => {
            is_refused |= visit.certain;
            Ok(())
        }
        Err(error) if visit.certain && !is_refused && (options.check_default_shapes || error.limit().is_some()) => {
            Err(error)
        }
        Err(_) => {
            is_refused |= visit.certain;
            Ok(())
        }
    })?;
    if is_refused {
        pack_at_trial_sizes(plan, &inputs, backends);
    }
    Ok(report)
}

/// Spares the first run the packing of the weights. Nobody has asked for these shapes, so what fails is no error.
fn pack_at_trial_sizes(plan: &Plan, inputs: &[Port], backends: &Backends) {
    let mut specialize = |visit: Visit<'_>| match visit.segment.specialize(visit.shapes, visit.sizes, backends) {
        Err(error) if visit.certain => Err(error),
        _ => Ok(()),
    };
    for shapes in TRIAL_SIZES.into_iter().map_while(|size| trial_shapes(inputs, size)) {
        if visit_segments(plan, &shapes, &mut specialize).is_ok() {
            return;
        }
    }
}

/// The inputs' shapes with `size` for their dynamic dimensions of 1. First axes are batches and stay, if others can grow.
fn trial_shapes(inputs: &[Port], size: usize) -> Option<Vec<Shape>> {
    let can_grow = |input: &Port, axis: usize| input.dimensions[axis].is_some() && input.info.shape()[axis] == 1;
    let has_any_from =
        |first| inputs.iter().any(|input| (first..input.dimensions.len()).any(|axis| can_grow(input, axis)));
    let first = [1, 0].into_iter().find(|&first| has_any_from(first))?;
    let grown = |input: &Port| {
        let size = |(axis, &own)| if axis >= first && can_grow(input, axis) { size } else { own };
        Shape::new(Vec::from_iter(input.info.shape().iter().enumerate().map(size))).ok()
    };
    inputs.iter().map(grown).collect()
}

/// Those of the options' bindings for which the graph has both names.
fn find_bindings(graph: &Graph, options: &Options) -> Result<Vec<BoundOutput>, Error> {
    let mut found: Vec<BoundOutput> = Vec::new();
    for (output, input) in &options.bindings {
        let Some(from) = graph.outputs().iter().position(|known| known.name == *output) else { continue };
        let Some(to) = graph.inputs().iter().position(|known| known.name == *input) else { continue };
        let refusal =
            |reason: String| Error::Options(format!("output {output:?} cannot be bound to input {input:?}: {reason}"));
        let [given, taken] = [graph.outputs()[from].value, graph.inputs()[to].value].map(|value| graph.info(value));
        if given.encoding() != taken.encoding() || !all_agree(&given.dims(), &taken.dims()) {
            return Err(refusal(format!(
                "they are {} and {}, or differ in quantization",
                graph.describe(given),
                graph.describe(taken)
            )));
        }
        if found.iter().any(|other| other.output == from || other.input == to) {
            return Err(refusal("one of them is bound already".into()));
        }
        found.push(BoundOutput { output: from, input: to });
    }
    Ok(found)
}

/// A graph with further outputs: the results of all its layers, in order.
fn with_all_results(graph: &Graph) -> Result<Graph, Error> {
    let mut all = graph.clone();
    graph.nodes().flat_map(|node| node.outputs.clone()).try_for_each(|result| all.output("", result))?;
    Ok(all)
}
