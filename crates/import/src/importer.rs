//! Adds layers to a graph, and folds those that can be worked out at once.

use ulna_core::{Encoding, Error, Graph, Layer, LayerFault, NodeView, Tensor, TensorInfo, ValueId};

use crate::{ParseBudget, Result};

/// Layers are folded if no tensor of theirs has more elements. That covers shapes and loop counters.
pub const SMALL: usize = 64;

/// Whether a tensor has a fixed shape of at most [`SMALL`] elements.
pub fn is_small(info: &TensorInfo) -> bool {
    info.fixed_elements().is_some_and(|elements| elements <= SMALL)
}

/// A graph in the making.
pub struct Importer<'a> {
    /// What there is so far.
    pub graph: Graph,
    /// Whether constant layers of any size are evaluated.
    pub evaluates_all: bool,
    budget: &'a ParseBudget,
}

impl<'a> Importer<'a> {
    /// An empty graph.
    pub fn new(budget: &'a ParseBudget) -> Self {
        Self { graph: Graph::new(), evaluates_all: false, budget }
    }

    /// Where all that is added is counted.
    pub fn budget(&self) -> &'a ParseBudget {
        self.budget
    }

    /// Adds a layer or, if it is small and follows from constants and dimensions, its results.
    pub fn add(
        &mut self,
        name: &str,
        layer: Layer,
        inputs: &[ValueId],
        encodings: &[Encoding],
    ) -> Result<Vec<ValueId>> {
        self.budget.values(encodings.len().max(1))?;
        self.budget.text(name.len())?;
        if let Some(results) = self.fold_constants(&layer, inputs, encodings)? {
            return Ok(results.into_iter().map(|tensor| self.graph.constant(tensor)).collect());
        }
        if let Some(results) = self.fold_arithmetic(&layer, inputs, encodings)? {
            return Ok(results);
        }
        match self.graph.add_node(name, layer, inputs, encodings) {
            Err(Error::Layer { reason, fault: LayerFault::Dynamic(sizes), .. }) => Err(self.not_fixed(&sizes, reason)),
            outcome => Ok(outcome?),
        }
    }

    /// The results of a layer of any graph, counted against the budget. `None` if it fails.
    pub fn evaluate(&self, node: NodeView<'_>, operands: &[&Tensor]) -> Result<Option<Vec<Tensor>>> {
        if !ulna_cpu_ref::is_foldable(node) {
            return Ok(None);
        }
        self.budget.evaluation(node)?;
        ulna_cpu_ref::reserve(node, &self.budget.memory)?;
        Ok(ulna_cpu_ref::evaluate(node, operands).ok())
    }

    /// A layer that fails here is added as it is: core then refuses it, or it fails if it ever runs.
    fn fold_constants(&self, layer: &Layer, inputs: &[ValueId], encodings: &[Encoding]) -> Result<Option<Vec<Tensor>>> {
        let mut tensors = Vec::new();
        for &input in inputs {
            match self.graph.constant_value(input) {
                Some(tensor) if self.is_small(tensor.info()) => tensors.push(tensor),
                _ => return Ok(None),
            }
        }
        match self.alone(layer, tensors.iter().map(|tensor| tensor.info()), encodings) {
            Some(alone) => self.evaluate(alone.node(0), &tensors),
            None => Ok(None),
        }
    }

    /// A graph of only that layer, if it suits the operands and its results are small.
    pub(crate) fn alone<'b>(
        &self,
        layer: &Layer,
        operands: impl Iterator<Item = &'b TensorInfo>,
        encodings: &[Encoding],
    ) -> Option<Graph> {
        let mut graph = Graph::new();
        let operands: Vec<_> = operands.map(|info| graph.input("", info.clone())).collect();
        graph.add_node("", layer.clone(), &operands, encodings).ok()?;
        let small = graph.node(0).output_infos().all(|info| self.is_small(info));
        small.then_some(graph)
    }

    fn is_small(&self, info: &TensorInfo) -> bool {
        self.evaluates_all || is_small(info)
    }
}
