//! Gives a graph that has been [resolved](resolve) other sizes, in place.

use std::collections::HashMap;

use super::resolution::{assumptions_hold, tensor_of_sizes};
use super::{Sizes, resolve, sizes_of};
use crate::{Dims, Error, Graph, Layer, Limits, NodeView, Shape, Size, ValueId};

/// How many kinds of layers with the same operands are told apart. It bounds the comparisons that a file can cause.
const MOST_COMPARED: usize = 8;

/// A dynamic graph's copy with real sizes, which follows them as they change.
///
/// Each formula is evaluated once. A shape rule runs once for all layers that have the same descriptor and the same
/// dynamic shapes, as those of a transformer's blocks do.
pub struct Resolver {
    fixed: Graph,
    /// Each dynamic shape, with the values that have it.
    shapes: Vec<(Dims, Vec<ValueId>)>,
    /// The constants that hold sizes.
    constants: Vec<(ValueId, Vec<Size>)>,
    assumptions: Vec<[Size; 2]>,
    groups: Vec<Group>,
    /// Branches and loops are resolved anew each time.
    holds_graphs: bool,
}

/// Layers that are alike at any sizes.
struct Group {
    /// Their positions in the fixed graph.
    layers: Vec<usize>,
    is_dynamic: bool,
    /// The sizes in their descriptor, if any of those is dynamic.
    sizes: Vec<Size>,
}

impl Resolver {
    /// As [`resolve`].
    pub fn new(graph: &Graph, inputs: &[Shape], sizes: &mut Sizes) -> Result<Self, Error> {
        let fixed = resolve(graph, inputs, sizes)?;
        let mut shapes: HashMap<_, Vec<_>> = HashMap::new();
        for value in graph.values().filter(|&value| !graph.info(value).is_fixed()) {
            shapes.entry(graph.info(value).dims()).or_default().push(value);
        }
        let (mut constants, mut assumptions) = (Vec::new(), Vec::new());
        for node in graph.nodes() {
            match node.layer() {
                _ if node.is_fixed() => {}
                Layer::ShapeOf(_) => constants.push((node.outputs[0], node.input(0).dims().to_vec())),
                Layer::WriteSizes(layer) => constants.push((node.outputs[0], layer.sizes.clone())),
                Layer::AssumeSizes(layer) => assumptions.extend_from_slice(&layer.equal),
                _ => {}
            }
        }
        let groups = group_layers(graph, &fixed);
        let holds_graphs = graph.nodes().any(|node| node.layer().subgraphs().next().is_some());
        Ok(Self { fixed, shapes: shapes.into_iter().collect(), constants, assumptions, groups, holds_graphs })
    }

    /// The graph at the sizes that it was given last.
    pub fn graph(&self) -> &Graph {
        &self.fixed
    }

    /// Gives it other sizes, and tells whether it could. `graph` is the one that it was made of, or differs from that
    /// only in which dynamic sizes it has, and those of the descriptors then come to the same numbers.
    ///
    /// After a failure, it is of use only to be resized again. [`Self::new`] finds the first layer that refuses, and why.
    pub fn resize(&mut self, graph: &Graph, inputs: &[Shape], sizes: &mut Sizes) -> bool {
        if !self.holds_graphs {
            return self.resize_in_place(inputs, sizes).is_some();
        }
        let Ok(fixed) = resolve(graph, inputs, sizes) else { return false };
        self.fixed = fixed;
        true
    }

    /// The [work](NodeView::work) of the graph's own layers, unless the graph is past a limit.
    pub fn checked_work(&self, limits: &Limits) -> Result<u64, Error> {
        let (mut work, mut most_bytes) = (0u64, 0);
        for group in &self.groups {
            let node = self.fixed.node(group.layers[0]);
            work = work.saturating_add(node.work().saturating_mul(group.layers.len() as u64));
            most_bytes = node.output_infos().map(|info| info.bytes()).fold(most_bytes, usize::max);
        }
        let inputs = self.fixed.inputs().iter().map(|input| self.fixed.info(input.value).bytes());
        if self.holds_graphs || work > limits.work || inputs.fold(most_bytes, usize::max) as u64 > limits.tensor_bytes {
            limits.check_graph(&self.fixed)?;
        }
        Ok(work)
    }

    fn resize_in_place(&mut self, inputs: &[Shape], sizes: &mut Sizes) -> Option<()> {
        if !assumptions_hold(&self.assumptions, sizes) {
            return None;
        }
        let fixed = &mut self.fixed;
        for (dynamic, values) in &self.shapes {
            let shape = sizes.shape(dynamic).ok()?;
            values.iter().try_for_each(|&value| fixed.set_shape(value, shape))?;
        }
        if !fixed.inputs().iter().map(|input| fixed.info(input.value).shape()).eq(inputs.iter().copied()) {
            return None;
        }
        for (value, held) in &self.constants {
            fixed.set_constant(*value, tensor_of_sizes(fixed.info(*value), held, sizes).ok()?);
        }
        let mut numbers = Vec::new();
        for group in self.groups.iter().filter(|group| group.is_dynamic) {
            numbers.clear();
            for &size in &group.sizes {
                numbers.push(sizes.size(size).ok()?);
            }
            if !numbers.is_empty() {
                group.layers.iter().for_each(|&layer| fixed.set_sizes(layer, &numbers));
            }
            if !fixed.follows_shape_rule(group.layers[0]) {
                return None;
            }
        }
        Some(())
    }
}

fn group_layers(graph: &Graph, fixed: &Graph) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    // The first layer of each group, and the group's position.
    let mut known: HashMap<Vec<_>, Vec<(NodeView<'_>, usize)>> = HashMap::new();
    for node in graph.nodes() {
        // A layer that only tells sizes has become a constant.
        let Some(copy) = node.outputs.first().and_then(|&value| fixed.producer(value)) else { continue };
        let tensors = node.input_infos().chain(node.output_infos()).map(|info| (info.dims(), info.data_type()));
        let alike = known.entry(tensors.collect()).or_default();
        if let Some(&(_, group)) = alike.iter().find(|(first, _)| first.layer() == node.layer()) {
            groups[group].layers.push(copy.index());
            continue;
        }
        if alike.len() < MOST_COMPARED {
            alike.push((node, groups.len()));
        }
        let mut sizes = sizes_of(node.layer());
        if !sizes.iter().any(|size| size.is_dynamic()) {
            sizes.clear();
        }
        groups.push(Group { layers: vec![copy.index()], is_dynamic: !node.is_fixed(), sizes });
    }
    groups
}
