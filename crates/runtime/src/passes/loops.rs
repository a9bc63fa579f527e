//! Moves work out of loops, and unrolls very short ones.

use std::collections::HashMap;

use ulna_core::layers::{Gather, Reshape, While};
use ulna_core::{Budget, DataType, Graph, Layer, Node, NodeView, ValueId};

use super::{Replacement, Rewriter, constants, drop_dead_layers, only_if};
use crate::compile::counted::{position, rounds};

/// The most that one loop's hoisted results may take. They exist for all rounds at once.
const MOST_BYTES: u64 = 32 << 20;
/// Nor may they take more than this part of the limit on memory, lest they be why a model is refused.
const PART_OF_LIMIT: u64 = 64;

/// Entering a loop takes about a microsecond. That matters only for a few rounds of a small body.
const MOST_UNROLLED_ROUNDS: usize = 4;
const MOST_UNROLLED_LAYERS: usize = 256;
/// An unrolled round copies a list to write to it, and folding is done for each new shape. So both are for small tensors.
const SMALL_BYTES: usize = 16 << 10;

fn has_small_results(node: NodeView<'_>) -> bool {
    node.output_infos().all(|info| info.fixed_bytes().is_some_and(|bytes| bytes <= SMALL_BYTES))
}

/// A counted loop of a few rounds becomes copies of its body, as when an RNN is given one timestep at a time.
pub(super) fn unroll_short(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::While(layer) = &node.layer else { return None };
    let (body, rounds) = (&layer.body, rounds(rewriter, node, layer)?);
    only_if(rounds <= MOST_UNROLLED_ROUNDS && rounds * body.nodes().len() <= MOST_UNROLLED_LAYERS)?;
    only_if(body.nodes().all(|inner| has_small_results(inner) && inner.layer().subgraphs().next().is_none()))?;
    for ((&operand, input), output) in node.inputs.iter().zip(body.inputs()).zip(body.outputs()) {
        let info = body.info(input.value);
        only_if(rewriter.info(operand) == info && body.info(output.value) == info)?;
    }

    let mut copies = HashMap::new();
    for value in body.values() {
        if let Some(tensor) = body.constant_value(value) {
            copies.insert(value, rewriter.constant(tensor.clone()));
        }
    }
    let mut carried = node.inputs.clone();
    for _ in 0..rounds {
        copies.extend(body.inputs().iter().map(|input| input.value).zip(carried));
        for inner in body.nodes() {
            let operands: Vec<_> = inner.inputs.iter().map(|value| copies[value]).collect();
            let results = rewriter.add_as(&inner, inner.layer().clone(), &operands, &inner.encodings())?;
            copies.extend(inner.outputs.iter().copied().zip(results));
        }
        carried = body.outputs().iter().map(|output| copies[&output.value]).collect();
    }
    Some(carried)
}

/// Folds the counters and indices of an unrolled loop.
pub(super) fn fold_small(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    only_if(has_small_results(rewriter.producer(*node.outputs.first()?)?))?;
    constants::fold(rewriter, node)
}

/// A dense layer of `sequence[i]` in each round becomes one GEMM before the loop, of which each round reads a row. An
/// RNN then streams only its recurrent weights at each timestep.
pub(super) fn hoist_projections(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::While(layer) = &node.layer else { return None };
    only_if(rewriter.producer(*node.outputs.first()?)?.is_fixed())?;
    let rounds = rounds(rewriter, node, layer)?;
    let mut room = room(&rewriter.budget);
    let mut projections = Vec::new();
    for dense in layer.body.nodes() {
        let Some(projection) = Projection::of(&layer.body, dense) else { continue };
        let bytes = projection.steps.saturating_mul(projection.width).saturating_mul(size_of::<f32>());
        // A loop that reads only a few rows would not repay computing them all.
        if projection.steps <= rounds.saturating_mul(2) && bytes <= room {
            room -= bytes;
            projections.push(projection);
        }
    }
    only_if(!projections.is_empty())?;

    let (mut hoisted, mut condition) = (node.clone(), Graph::clone(&layer.condition));
    for projection in &projections {
        let table = projection.add_before(rewriter, node)?;
        condition.input("", rewriter.info(table).clone());
        hoisted.inputs.push(table);
    }
    let body = drop_dead_layers(with_lookups(&layer.body, &projections)?).ok()?;
    let mut results = rewriter.replace_finally(&hoisted, While::new(condition.into(), body.into()).into())?;
    results.truncate(node.outputs.len());
    Some(results)
}

fn room(budget: &Budget) -> usize {
    let allowed = budget.limits().map(|limits| limits.tensor_bytes.min(limits.memory_bytes / PART_OF_LIMIT));
    allowed.map_or(MOST_BYTES, |allowed| allowed.min(MOST_BYTES)) as usize
}

/// A float dense layer with constant weights, which reads one step of a sequence that the loop does not change.
struct Projection<'a> {
    dense: NodeView<'a>,
    /// The sequence's position among the loop's operands.
    sequence: usize,
    steps: usize,
    /// The elements of one step's result.
    width: usize,
    index: ValueId,
}

impl<'a> Projection<'a> {
    fn of(body: &'a Graph, dense: NodeView<'a>) -> Option<Self> {
        only_if(matches!(dense.layer(), Layer::FullyConnected(_)))?;
        only_if([dense.input(0), dense.output(0)].iter().all(|info| info.data_type() == DataType::F32))?;
        only_if((1..dense.inputs.len()).all(|position| dense.constant(position).is_some()))?;
        let mut gather = body.producer(dense.inputs[0])?;
        if matches!(gather.layer(), Layer::Reshape(_)) {
            gather = body.producer(gather.inputs[0])?;
        }
        only_if(*gather.layer() == Gather::new().into() && gather.input(1).fixed_elements() == Some(1))?;
        let sequence = position(body, gather.inputs[0]).filter(|&at| body.outputs()[at].value == gather.inputs[0])?;
        Some(Self {
            dense,
            sequence,
            steps: gather.input(0).dims()[0].fixed()?,
            width: dense.output(0).fixed_elements()?,
            index: gather.inputs[1],
        })
    }

    fn table_shape(&self) -> [usize; 2] {
        [self.steps, self.width]
    }

    /// Adds the layer for all steps to the graph that holds the loop.
    fn add_before(&self, rewriter: &mut Rewriter, node: &Node) -> Option<ValueId> {
        let Layer::FullyConnected(layer) = self.dense.layer() else { return None };
        let mut operands = vec![node.inputs[self.sequence]];
        for position in 1..self.dense.inputs.len() {
            operands.push(rewriter.constant(self.dense.constant(position)?.clone()));
        }
        let rows = rewriter.add(&self.dense, layer.clone().keep_dims(false), &operands)?;
        if rewriter.info(rows).dims() == self.table_shape() {
            return Some(rows);
        }
        rewriter.add(&self.dense, Reshape::new(self.table_shape().into()), &[rows])
    }
}

/// A copy of a body that carries one more table for each projection, and looks its result up there.
fn with_lookups(old: &Graph, projections: &[Projection<'_>]) -> Option<Graph> {
    let mut new = Graph::new();
    let mut copies = HashMap::new();
    for input in old.inputs() {
        copies.insert(input.value, new.input(&input.name, old.info(input.value).clone()));
    }
    copies.extend(old.values().filter_map(|value| Some((value, new.constant(old.constant_value(value)?.clone())))));
    let mut lookups = HashMap::new();
    for projection in projections {
        let table = new.input("", projection.dense.output(0).with_shape(projection.table_shape()).ok()?);
        lookups.insert(projection.dense.index(), (table, projection.index));
    }
    for node in old.nodes() {
        let results = if let Some((table, index)) = lookups.get(&node.index()) {
            let row = new.add_node_like(&node, Gather::new(), &[*table, copies[index]], &[]).ok()?;
            new.add_node_like(&node, Reshape::sized(node.output(0).dims().to_vec()), &row, &[])
        } else {
            let operands: Vec<_> = node.inputs.iter().map(|value| copies[value]).collect();
            new.add_node_like(&node, node.layer().clone(), &operands, &node.encodings())
        };
        copies.extend(node.outputs.iter().copied().zip(results.ok()?));
    }
    old.outputs().iter().try_for_each(|output| new.output(&output.name, copies[&output.value])).ok()?;
    projections.iter().try_for_each(|projection| new.output("", lookups[&projection.dense.index()].0)).ok()?;
    Some(new)
}
