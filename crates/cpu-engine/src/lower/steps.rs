//! Fuses a graph's layers once, and lowers them for each set of sizes.

use ulna_core::{BackendError, BackendOptions, Error, Graph, NodeView, Shape, Tensor};

use super::algorithm::Choices;
use super::builder::Builder;
use super::fusion::{self, Fusion};
use super::method::Method;
use super::reuse::{Recent, Reusable};
use super::tables::Tables;
use super::{footprint, lower_layer};
use crate::Kernels;
use crate::lowered::{Attribution, Location, LoweredGraph};
use crate::weights::WeightCache;

/// Why a graph was not lowered.
pub enum LoweringError {
    /// The engine does not take a layer at its sizes.
    Unsupported(String),
    Failed(Error),
}

impl From<Error> for LoweringError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<LoweringError> for BackendError {
    fn from(error: LoweringError) -> Self {
        match error {
            LoweringError::Unsupported(reason) => Self::new(reason),
            LoweringError::Failed(error) => error.into(),
        }
    }
}

/// A layer, with those that it takes over.
struct FusedLayer {
    layer: usize,
    fusion: Fusion,
    /// What it was lowered to at earlier sizes.
    reusable: Option<Reusable>,
}

/// What holds for a graph at any sizes.
pub struct Lowering {
    pub kernels: &'static dyn Kernels,
    choices: Choices,
    /// In an order in which they can run.
    steps: Vec<FusedLayer>,
    /// About how much the packed weights take.
    packed_bytes: usize,
    has_lowered: bool,
    /// Whether the graph will come again with other sizes.
    is_dynamic: bool,
}

impl Lowering {
    pub fn new(
        kernels: &'static dyn Kernels,
        graph: &Graph,
        options: &BackendOptions,
        is_dynamic: bool,
    ) -> Result<Self, LoweringError> {
        let choices = Choices::new(kernels, options);
        let methods = graph.nodes().map(method_of).collect::<Result<Vec<_>, _>>()?;
        let fusions = fusion::find(graph, &methods, choices).into_iter();
        let steps = fusions.map(|(layer, fusion)| FusedLayer { layer, fusion, reusable: None }).collect();
        let packed_bytes = footprint::packed_bytes(graph);
        Ok(Self { kernels, choices, steps, packed_bytes, has_lowered: false, is_dynamic })
    }

    /// The operations for the graph's present sizes. The first call packs the weights.
    pub fn lower(
        &mut self,
        graph: &Graph,
        options: &BackendOptions,
        cache: &mut WeightCache,
    ) -> Result<LoweredGraph, LoweringError> {
        cache.expect(self.packed_bytes, &options.budget)?;
        if !self.has_lowered {
            footprint::check_weights(graph, self.packed_bytes, cache, options)?;
        }
        let mut builder = Builder::new(self.kernels, graph, cache);
        builder.halves = self.choices.halves;
        // With `f16`, a value's width depends on the sizes of the layers around it.
        let may_reuse = self.is_dynamic && self.choices.halves.is_none();
        let (mut tables, mut recent) = (Tables::default(), Recent::default());
        for step in &mut self.steps {
            if step.reusable.as_ref().is_some_and(|reusable| reusable.add_to(&mut builder)) {
                continue;
            }
            let node = graph.node(step.layer);
            if recent.add_twin(&mut builder, node) {
                continue;
            }
            let method = method_of(node)?;
            if !step.fusion.holds(node, &method, self.choices) {
                *self = Self::new(self.kernels, graph, options, self.is_dynamic)?;
                return self.lower(graph, options, cache);
            }
            footprint::hold_tables(node, &method, builder.cache, &options.budget)?;
            let first_op = builder.op_count();
            lower_step(&mut builder, &mut tables, self.choices, node, &method, step.fusion.clone())?;
            // Later layers build on a table or an expression, so those are made again.
            if may_reuse && !tables.has(step.fusion.result) && !builder.expressions.is_open(step.fusion.result) {
                step.reusable = Reusable::of(&mut builder, first_op, node, &method, &step.fusion);
                recent.note(&mut builder, first_op, node);
            }
        }
        for (index, output) in graph.outputs().iter().enumerate() {
            builder.deliver(index, output.value);
        }
        self.has_lowered = true;
        let lowered = builder.finish();
        check_buffers(&lowered)?;
        Ok(lowered)
    }
}

fn method_of(node: NodeView<'_>) -> Result<Method<'_>, LoweringError> {
    Method::of(node).map_err(|reason| LoweringError::Unsupported(format!("{node}: {reason}")))
}

fn lower_step(
    builder: &mut Builder<'_>,
    tables: &mut Tables,
    choices: Choices,
    node: NodeView<'_>,
    method: &Method<'_>,
    mut fusion: Fusion,
) -> Result<(), Error> {
    builder.kernels = choices.kernels(node, method);
    let (first_op, packed) = (builder.op_count(), builder.cache.packed());
    let results = lower_layer(builder, tables, choices, node, method, &mut fusion)?;
    let siblings = fusion.siblings.iter().map(|&layer| node.graph().node(layer));
    let multiply_adds = siblings.chain([node]).map(|layer| layer.multiply_adds()).sum();
    let attribution = Attribution { layers: fusion.layers, operator: node.operator(), multiply_adds };
    builder.attribute(first_op, attribution);
    let values = [fusion.result].into_iter().chain(node.outputs[1..].iter().copied());
    for (value, result) in values.zip(results) {
        builder.define(value, result);
    }
    if builder.cache.packed() > packed {
        // A mapped file can now drop their pages.
        (1..node.inputs.len()).filter_map(|input| node.constant(input)).for_each(Tensor::release);
    }
    Ok(())
}

fn check_buffers(lowered: &LoweredGraph) -> Result<(), LoweringError> {
    // Operands that are written out stretched or padded are held to the size that any tensor may have.
    Shape::new([lowered.buffers.iter().map(|buffer| buffer.len).max().unwrap_or(0)])?;
    // With 32 bits, this keeps the sums that place them from overflowing.
    let computed = lowered.buffers.iter().filter(|buffer| matches!(buffer.location, Location::Intermediate));
    let bytes: u64 = computed.map(|buffer| buffer.len as u64 * buffer.element_type.size() as u64).sum();
    if bytes > isize::MAX as u64 {
        return Err(LoweringError::Unsupported(format!(
            "tensors of {bytes} bytes in all are too many for a 32-bit system"
        )));
    }
    Ok(())
}
