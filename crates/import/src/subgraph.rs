//! Passes values from a graph to the branches and loop bodies that its layers hold.

use std::collections::{BTreeSet, HashMap};

use ulna_core::dynamic::{Dimension, Dimensions, dimensions_of};
use ulna_core::{Dims, Graph, Layer, NodeView, Size, Tensor, TensorInfo, ValueId};

use crate::{Cause, Importer, Reason, Result};

/// The most layers between a constant and the weights that are made of it.
const MOST_DERIVING_LAYERS: usize = 4;

/// Declares the inputs of one subgraph. It has dimensions of its own, and this relates them to the outer graph's.
#[derive(Default)]
pub struct Arguments {
    inner_by_outer: HashMap<Size, Size>,
    outer_by_inner: HashMap<Size, Size>,
}

impl Arguments {
    /// Adds an input for an outer tensor. Sizes that are equal outside are equal inside, unless a loop changes them.
    pub fn add_input(
        &mut self,
        outer: &Graph,
        info: &TensorInfo,
        inner: &mut Importer<'_>,
        changing: &ChangingAxes,
    ) -> Result<ValueId> {
        inner.budget().values(1)?;
        let operand = inner.graph.inputs().len();
        let mut dims = info.dims().to_vec();
        for (axis, size) in dims.iter_mut().enumerate() {
            if changing.0.contains(&(operand, axis)) {
                *size = numbered_dimension(&mut inner.graph);
            } else if size.is_dynamic() {
                *size = self.inner_size(outer, *size, &mut inner.graph);
            }
        }
        Ok(inner.graph.input("", info.with_dims(dims)?))
    }

    fn inner_size(&mut self, outer: &Graph, size: Size, inner: &mut Graph) -> Size {
        if let Some(&known) = self.inner_by_outer.get(&size) {
            return known;
        }
        let new = match dimensions_of(outer).entry(size) {
            Some(Dimension::Free { name, default }) => inner.dimension(name, *default),
            _ => numbered_dimension(inner),
        };
        self.inner_by_outer.insert(size, new);
        self.outer_by_inner.insert(new, size);
        new
    }

    /// A size of the subgraph as the outer graph knows it, if it is fixed or was passed in.
    pub fn outer_size(&self, size: Size) -> Option<Size> {
        if size.is_dynamic() { self.outer_by_inner.get(&size).copied() } else { Some(size) }
    }

    /// A failure within the subgraph as one of the outer graph: it blames the outer dimensions.
    pub fn outer_reason(&self, outer: &Graph, mut reason: Reason) -> Reason {
        if let Cause::NotFixed(roots) = &mut reason.cause {
            let mut blamed = Vec::new();
            for (&inner_size, &outer_size) in &self.outer_by_inner {
                if Dimensions::index_of(inner_size).is_some_and(|index| roots.contains(&index)) {
                    blamed.push(outer_size);
                }
            }
            *roots = dimensions_of(outer).roots(&blamed);
        }
        reason
    }
}

fn numbered_dimension(graph: &mut Graph) -> Size {
    graph.dimension(format!("n{}", dimensions_of(graph).entries().len()), 0)
}

/// The axes of a loop's operands whose sizes change from round to round. A parser finds them by translating the body
/// again and again, until it shows no new one.
#[derive(Default)]
pub struct ChangingAxes(BTreeSet<(usize, usize)>);

impl ChangingAxes {
    /// Every axis of one operand.
    pub fn all_of(operand: usize) -> Self {
        Self((0..ulna_core::MAX_RANK).map(|axis| (operand, axis)).collect())
    }

    /// Compares an operand's shapes before and after a round, and tells whether that shows a new changing axis.
    pub fn compare(&mut self, operand: usize, before: Dims, after: Dims) -> Result<bool> {
        supported_if!(before.rank() == after.rank(), "a round changes the rank of a value, from {before} to {after}");
        let known = self.0.len();
        for axis in 0..before.rank() {
            if before[axis] != after[axis] {
                self.0.insert((operand, axis));
            }
        }
        Ok(self.0.len() > known)
    }

    /// Whether all operands keep their shapes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A constant, and the layers that dequantize or rearrange it. A subgraph gets a copy instead of an operand, since
/// constants are folded and weights are packed only within one graph.
pub struct DerivedConstant<'a> {
    constant: &'a Tensor,
    /// The last comes first.
    layers: Vec<NodeView<'a>>,
}

impl<'a> DerivedConstant<'a> {
    /// How a value is made, if it is such a constant.
    pub fn of(graph: &'a Graph, mut value: ValueId) -> Option<Self> {
        let mut layers = Vec::new();
        while let Some(node) = graph.producer(value) {
            let is_unary = node.inputs.len() == 1 && node.outputs.len() == 1;
            let can_be_folded =
                node.is_fixed() && !matches!(node.layer(), Layer::If(_) | Layer::StandIn(_) | Layer::While(_));
            if !is_unary || !can_be_folded || layers.len() == MOST_DERIVING_LAYERS {
                return None;
            }
            layers.push(node);
            value = node.inputs[0];
        }
        Some(Self { constant: graph.constant_value(value)?, layers })
    }

    /// Adds the constant and its layers to a subgraph.
    pub fn copy_to(&self, inner: &mut Importer<'_>) -> Result<ValueId> {
        inner.budget().values(1)?;
        inner.budget().layers(self.layers.len())?;
        let mut value = inner.graph.constant(self.constant.clone());
        for node in self.layers.iter().rev() {
            value = inner.add(&node.name, node.layer().clone(), &[value], &node.encodings())?[0];
        }
        Ok(value)
    }
}
