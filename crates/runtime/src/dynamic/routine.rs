//! A dynamic graph as segments, and the layers between them that measure dimensions.

use std::collections::HashMap;
use std::sync::Arc;

use ulna_core::semantics::dynamic::{Dimensions, Sizes, dimensions_of};
use ulna_core::{Error, Graph, Layer, NodeView, Shape, Step, Tensor, TensorInfo, ValueId};

use super::segment::Segment;
use crate::compiler::{RUNTIME, summarize};
use crate::partition;
use crate::plan::Carried;

pub(crate) struct Routine {
    pub dimensions: Dimensions,
    /// With their names.
    pub inputs: Vec<(String, TensorInfo)>,
    pub body: Body,
}

pub(crate) enum Body {
    /// No layer measures dimensions.
    Whole(Arc<Segment>),
    Staged(Arc<Stages>),
}

/// Stages over one table of tensors, which begins with the graph's inputs and states.
#[derive(Default)]
pub(crate) struct Stages {
    /// Each with its contents, if it is a constant.
    pub slots: Vec<(TensorInfo, Option<Tensor>)>,
    pub stages: Vec<Stage>,
    pub results: Vec<usize>,
    /// For each result, whether a stage can write it to the caller's tensor.
    pub direct: Vec<bool>,
}

pub(crate) struct Stage {
    /// The position of its first layer, and how messages name that.
    pub layer: usize,
    pub owner: String,
    pub action: Action,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// A branch or a loop in a profile.
    pub summary: Step,
}

pub(crate) enum Action {
    Segment(Arc<Segment>),
    /// The dimensions that its operand's elements are the sizes of.
    ReadSizes(Vec<usize>),
    /// Then and else.
    If([Arc<Routine>; 2]),
    /// The condition and the body.
    While([Arc<Routine>; 2]),
}

impl Routine {
    /// The graph may overwrite the inputs that outputs are bound to.
    pub fn new(graph: Graph, bindings: &[Carried]) -> Result<Arc<Self>, Error> {
        let inputs = graph.inputs().iter().map(|input| (input.name.clone(), graph.info(input.value).clone())).collect();
        let dimensions = dimensions_of(&graph).clone();
        let body = if graph.nodes().any(NodeView::measures_dimensions) {
            Body::Staged(Arc::new(Cutter::new(&graph).finish(bindings)?))
        } else {
            Body::Whole(Arc::new(Segment::new(graph, 0, bindings.into())))
        };
        Ok(Arc::new(Self { dimensions, inputs, body }))
    }

    /// Gives the free dimensions the sizes that some inputs have.
    pub fn bind(&self, sizes: &mut Sizes, shapes: impl Iterator<Item = Shape> + Clone) -> Result<(), Error> {
        sizes.bind_all(self.inputs.iter().map(|input| input.1.shape()).zip(shapes.clone())).map_err(
            |(position, expected)| {
                let (name, found) = (&self.inputs[position].0, shapes.clone().nth(position).unwrap_or_default());
                let expected = expected.unwrap_or(self.inputs[position].1.shape());
                Error::Binding(format!(
                    "input {name:?} is {found}, but the other inputs' dimensions make it {expected}"
                ))
            },
        )
    }
}

/// Takes note of what a layer that measures dimensions has found.
pub(crate) fn learn_sizes(node: NodeView<'_>, results: &[&Tensor], sizes: &mut Sizes) {
    if let Layer::ReadSizes(layer) = node.layer() {
        return sizes.set_all(&layer.sizes, results[0].to_i64());
    }
    for (declared, found) in node.output_infos().zip(results) {
        sizes.set_all(&declared.shape(), found.shape().iter().map(|&size| size as i64));
    }
}

/// [`Stages`] in the making.
struct Cutter<'a> {
    graph: &'a Graph,
    uses: Vec<usize>,
    slots: HashMap<ValueId, usize>,
    stages: Stages,
}

impl<'a> Cutter<'a> {
    fn new(graph: &'a Graph) -> Self {
        let mut cutter = Self { graph, uses: graph.use_counts(), slots: HashMap::new(), stages: Stages::default() };
        let inputs = graph.inputs().iter().map(|input| input.value);
        cutter.slots_of(inputs.chain(graph.states().iter().map(|state| state.before)));
        cutter
    }

    fn finish(mut self, bindings: &[Carried]) -> Result<Stages, Error> {
        let graph = self.graph;
        let given = self.stages.slots.len();
        let layers: Vec<_> = (0..graph.nodes().len()).collect();
        let measures = |layer: &usize| graph.node(*layer).measures_dimensions();
        for run in layers.chunk_by(|a, b| !measures(a) && !measures(b)) {
            let first = graph.node(run[0]);
            if measures(&run[0]) {
                self.push(first, measuring(first)?, &first.inputs, &first.outputs);
                continue;
            }
            let cut = partition::cut(graph, &self.uses, run)?;
            // Only the last stage may overwrite an input: nothing reads it afterwards, and no later stage can fail.
            let within = |binding: &Carried| {
                let (output, input) = (graph.outputs()[binding.output].value, graph.inputs()[binding.input].value);
                let is_private = graph.results().filter(|&result| result == output || result == input).count() == 1;
                let output = cut.outputs.iter().position(|&value| value == output)?;
                let input = cut.inputs.iter().position(|&value| value == input)?;
                (is_private && run.last() == layers.last()).then_some(Carried { output, input })
            };
            let bindings = bindings.iter().filter_map(within).collect();
            self.push(
                first,
                Action::Segment(Arc::new(Segment::new(cut.graph.into_owned(), run[0], bindings))),
                &cut.inputs,
                &cut.outputs,
            );
        }
        let mut taken: Vec<_> =
            self.stages.slots.iter().enumerate().map(|(slot, own)| slot < given || own.1.is_some()).collect();
        self.stages.results = self.slots_of(graph.results());
        taken.resize(self.stages.slots.len(), true);
        self.stages.direct =
            self.stages.results.iter().map(|&slot| !std::mem::replace(&mut taken[slot], true)).collect();
        Ok(self.stages)
    }

    fn push(&mut self, first: NodeView<'_>, action: Action, reads: &[ValueId], gives: &[ValueId]) {
        let (inputs, outputs) = (self.slots_of(reads.iter().copied()), self.slots_of(gives.iter().copied()));
        let (layer, owner, summary) = (first.index(), first.to_string(), summarize([first], RUNTIME));
        self.stages.stages.push(Stage { layer, owner, action, inputs, outputs, summary });
    }

    /// The slots of some values. Those that have none yet get the next ones.
    fn slots_of(&mut self, values: impl Iterator<Item = ValueId>) -> Vec<usize> {
        let slot = |value: ValueId| {
            *self.slots.entry(value).or_insert_with(|| {
                self.stages.slots.push((self.graph.info(value).clone(), self.graph.constant_value(value).cloned()));
                self.stages.slots.len() - 1
            })
        };
        values.map(slot).collect()
    }
}

fn measuring(node: NodeView<'_>) -> Result<Action, Error> {
    let routine = |graph: &Graph| Routine::new(graph.clone(), &[]);
    Ok(match node.layer() {
        Layer::ReadSizes(layer) => Action::ReadSizes(layer.sizes.clone()),
        Layer::If(layer) => Action::If([routine(&layer.then_branch)?, routine(&layer.else_branch)?]),
        Layer::While(layer) => Action::While([routine(&layer.condition)?, routine(&layer.body)?]),
        _ => unreachable!("no other layer measures dimensions"),
    })
}
