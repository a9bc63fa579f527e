//! Decides whether a loop that could stay one is faster unrolled.

use std::collections::HashMap;

use ulna_core::{Graph, Layer, NodeView, Tensor, ValueId};
use ulna_import::{Result, is_small};

use crate::builder::Builder;

/// Unrolling saves the counter and the change of partitions in each round, but takes time to load and memory.
const MOST_LAYERS: usize = 4096;
/// Weights that differ from round to round are packed only if the loop is unrolled, which is worth much more.
const MOST_LAYERS_FOR_WEIGHTS: usize = 65_536;
/// An unrolled round copies a list to write to it. Past this size that costs more than the round saves.
const LARGEST_LIST_BYTES: usize = 16 << 10;

/// Whether a loop ends after a number of rounds that is known and small enough.
pub fn pays(builder: &Builder<'_>, condition: &Graph, body: &Graph, operands: &[ValueId]) -> Result<bool> {
    let Some(most) = most_layers(body) else { return Ok(false) };
    let budget = builder.budget();
    let round = layers(condition).saturating_add(layers(body)).max(1);
    let small =
        |&value: &ValueId| builder.graph.constant_value(value).filter(|tensor| is_small(tensor.info())).cloned();
    let mut values: Vec<_> = operands.iter().map(small).collect();
    for _ in 0..=most.min(budget.spare_layers()) / round {
        if !budget.may_trace(condition.value_count() + body.value_count()) {
            break;
        }
        match trace(condition, &values, builder)?.first().and_then(Option::as_ref).map(Tensor::bytes) {
            Some([0]) => return Ok(true),
            Some([_]) => values = trace(body, &values, builder)?,
            _ => break,
        }
    }
    Ok(false)
}

/// How many layers unrolling a loop with this body is worth, if any.
fn most_layers(body: &Graph) -> Option<usize> {
    if body.nodes().any(|node| looks_up_weights(body, node)) {
        Some(MOST_LAYERS_FOR_WEIGHTS)
    } else if body.nodes().any(writes_to_a_large_list) {
        None
    } else {
        Some(MOST_LAYERS)
    }
}

fn writes_to_a_large_list(node: NodeView<'_>) -> bool {
    matches!(node.layer(), Layer::DynamicUpdateSlice(_))
        && node.output(0).fixed_bytes().is_none_or(|bytes| bytes > LARGEST_LIST_BYTES)
}

/// How many layers a copy of a graph adds. A loop around another saves too little to be unrolled.
fn layers(graph: &Graph) -> usize {
    let mut count = 0usize;
    for node in graph.nodes() {
        if matches!(node.layer(), Layer::While(_)) {
            return usize::MAX;
        }
        count =
            node.layer().subgraphs().map(|inner| layers(inner)).fold(count.saturating_add(1), usize::saturating_add);
    }
    count
}

/// Whether a layer's weights are a part of a constant, as when a model scans over a stack of its layers.
fn looks_up_weights(graph: &Graph, node: NodeView<'_>) -> bool {
    if !node.layer().has_weights() {
        return false;
    }
    let sources = std::iter::successors(graph.producer(node.inputs[1]), |node| graph.producer(*node.inputs.first()?));
    let mut lookups =
        sources.take(8).skip_while(|node| !matches!(node.layer(), Layer::Gather(_) | Layer::DynamicSlice(_)));
    lookups.any(|node| node.constant(0).is_some())
}

/// Those outputs of a graph that are small and follow from the inputs that are known.
fn trace(graph: &Graph, inputs: &[Option<Tensor>], builder: &Builder<'_>) -> Result<Vec<Option<Tensor>>> {
    let given = graph.inputs().iter().zip(inputs).filter_map(|(input, tensor)| Some((input.value, tensor.clone()?)));
    let mut known: HashMap<_, _> = given.filter(|(value, tensor)| graph.info(*value) == tensor.info()).collect();
    for node in graph.nodes().filter(|node| node.input_infos().chain(node.output_infos()).all(is_small)) {
        let operands = node.inputs.iter().map(|value| known.get(value).or(graph.constant_value(*value)));
        let Some(operands) = operands.collect::<Option<Vec<_>>>() else { continue };
        let results = builder.evaluate(node, &operands)?.unwrap_or_default();
        known.extend(node.outputs.iter().copied().zip(results));
    }
    let find = |value| known.get(&value).or(graph.constant_value(value)).filter(|tensor| is_small(tensor.info()));
    Ok(graph.outputs().iter().map(|output| find(output.value).cloned()).collect())
}

#[cfg(test)]
mod tests {
    use ulna_core::layers::{DynamicUpdateSlice, FullyConnected, Gather};
    use ulna_core::{DataType, Error, TensorInfo};

    use super::*;

    /// Writes a dense layer's result to a list. Its weights come from a stack, which is a constant or an input.
    fn body(list: usize, stack_is_constant: bool) -> Result<Graph, Error> {
        let mut graph = Graph::new();
        let mut input =
            |shape: &[usize], data_type| TensorInfo::new(shape, data_type).map(|info| graph.input("", info));
        let [row, list, stack] = [&[1, 4][..], &[list, 4], &[3, 4, 4]].map(|shape| input(shape, DataType::F32));
        let (round, position) = (input(&[], DataType::I32)?, input(&[2], DataType::I32)?);
        let stack =
            if stack_is_constant { graph.constant(Tensor::from_values([3, 4, 4], &[0f32; 48])?) } else { stack? };
        let weights = graph.add(Gather::new(), &[stack, round])?;
        let result = graph.add(FullyConnected::new(), &[row?, weights])?;
        graph.add(DynamicUpdateSlice::new(), &[list?, result, position])?;
        Ok(graph)
    }

    #[test]
    fn a_large_list_keeps_a_loop_unless_its_weights_would_go_unpacked() -> Result<(), Error> {
        assert_eq!(most_layers(&body(1024, false)?), Some(MOST_LAYERS));
        assert_eq!(most_layers(&body(1025, false)?), None);
        assert_eq!(most_layers(&body(1025, true)?), Some(MOST_LAYERS_FOR_WEIGHTS));
        Ok(())
    }
}
