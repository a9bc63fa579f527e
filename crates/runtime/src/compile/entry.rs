//! A compiled signature.

use std::sync::Arc;

use ulna_core::dynamic::all_agree;
use ulna_core::{Budget, Dims, Graph, Shape, Tensor};

use super::fallback::Unfused;
use super::visit::visit_segments;
use super::{Backends, BoundOutput, Compiler, Plan, Report, Role, dynamic};
use crate::options::Optimized;
use crate::{Error, Options, Port};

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
    /// Compiles an optimized graph. A dynamic one is specialized for its default shapes.
    pub fn compile(
        optimized: &Optimized<'_>,
        options: &Options,
        backends: &Backends,
        budget: &Budget,
    ) -> Result<(Self, Report), Error> {
        let graph = &*optimized.graph;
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
        let unfused = optimized.unfused.clone().map(Unfused::new);
        Ok((Self { plan, shapes, states, outputs: graph.outputs().len(), bindings, kept, unfused }, report))
    }

    /// The input that an output becomes after each run, if it is bound.
    pub fn input_bound_to(&self, output: usize) -> Option<usize> {
        self.bindings.iter().find(|binding| binding.output == output).map(|binding| binding.input)
    }

    pub fn has_fixed_inputs(&self) -> bool {
        self.shapes.iter().all(Dims::is_fixed)
    }

    /// Whether some shapes differ from its inputs' only in dynamic dimensions.
    pub fn admits(&self, shapes: &[Shape]) -> bool {
        self.shapes.iter().zip(shapes).all(|(own, &other)| all_agree(own, &Dims::from(other)))
    }
}

/// Specializes the segments whose shapes follow from the default ones, which packs their weights.
fn plan_default_shapes(graph: &Graph, plan: &Plan, options: &Options, backends: &Backends) -> Result<Report, Error> {
    let inputs = Port::all(graph, graph.inputs());
    for input in &inputs {
        options.limits.check_tensor(&input.info, format_args!("input {:?}", input.name))?;
    }
    let shapes: Vec<_> = inputs.iter().map(|input| input.info.shape()).collect();
    let (mut report, mut is_refused) = (Report::default(), false);
    visit_segments(plan, &shapes, None, &mut |visit| {
        match visit.segment.specialize(visit.shapes, visit.sizes, backends) {
            Ok(specialized) => report.append(&specialized.report),
            Err(error @ Error::Unsupported { .. }) => return Err(error),
            Err(error) => {
                // Another graph may take sizes that break an assumption, and a branch may never run.
                let is_final = visit.is_sure_to_run && !is_refused && !error.is_broken_assumption();
                if is_final && (options.check_default_shapes || error.limit().is_some()) {
                    return Err(error);
                }
                is_refused |= visit.is_sure_to_run;
            }
        }
        Ok(())
    })?;
    Ok(report)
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
