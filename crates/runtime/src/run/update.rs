//! A `DynamicUpdateSlice` or an `UpdateCache` that writes into its first operand, so that it costs only as much as its update.

use std::collections::HashSet;

use ulna_core::dynamic::Sizes;
use ulna_core::semantics::{CacheRows, update_runs};
use ulna_core::{DataType, Graph, Layer, NodeView, Tensor, ValueId};

use crate::compile::Update;

pub fn is_update(layer: &Layer) -> bool {
    matches!(layer, Layer::DynamicUpdateSlice(_) | Layer::UpdateCache(_))
}

/// The layers that can update in place, given those inputs of a graph that may be overwritten.
///
/// Each is the last reader of such an input, or of another's result. It must run after the other readers.
pub fn find(graph: &Graph, writable: impl IntoIterator<Item = ValueId>) -> HashSet<usize> {
    let mut writable: HashSet<_> = writable.into_iter().collect();
    let mut unread = graph.use_counts();
    let mut layers = HashSet::new();
    for node in graph.nodes() {
        node.inputs.iter().for_each(|value| unread[value.index()] -= 1);
        if is_update(node.layer())
            && let [target, update, begin] = node.inputs[..]
            && writable.contains(&target)
            && unread[target.index()] == 0
            && ![update, begin].contains(&target)
            && node.input(0) == node.output(0)
        {
            writable.insert(node.outputs[0]);
            layers.insert(node.index());
        }
    }
    layers
}

/// [`NodeView::work`] for such a layer, which writes only its update.
pub fn work(node: NodeView<'_>) -> u64 {
    node.work() - node.output(0).elements() as u64 + node.input(1).elements() as u64
}

/// Runs such a layer on some slots of a table.
pub fn apply(update: Update, table: &mut [Tensor], operands: &[usize], sizes: &mut Sizes) -> Result<(), String> {
    // The update may be its own start, so only the target is taken apart from the rest.
    let (before, rest) = table.split_at_mut(operands[0]);
    let (target, after) = rest.split_first_mut().expect("a stage's inputs precede its outputs");
    let operand = |&slot: &usize| if slot < before.len() { &before[slot] } else { &after[slot - before.len() - 1] };
    match update {
        Update::Slice => write_slice(target, operand(&operands[1]), operand(&operands[2])),
        Update::Cache { axis, past, length } => {
            let (rows, at_end) = (operand(&operands[1]), [sizes.number(past)?]);
            let starts = match operands.get(2) {
                Some(slot) => operand(slot).values().map_err(|error| error.to_string())?,
                None => &at_end[..],
            };
            write_rows(target, rows, axis, starts, sizes.size(length)?)?;
        }
    }
    Ok(())
}

fn write_rows(cache: &mut Tensor, rows: &Tensor, axis: usize, starts: &[i64], length: usize) -> Result<(), String> {
    let shape = rows.shape();
    // No shape rule has seen these sizes.
    if starts.len() != 1 && (axis == 0 || starts.len() != shape[0]) {
        return Err(format!("{} starts do not fit {}", starts.len(), rows.info()));
    }
    let checked = CacheRows::new(rows.bytes(), shape, axis, starts, length)?;
    if rows.elements() > 0 {
        let block_bytes = cache.bytes().len() / shape.around(axis)[0];
        for (block, bytes) in cache.bytes_mut().chunks_exact_mut(block_bytes).enumerate() {
            checked.write(block, bytes);
        }
    }
    Ok(())
}

/// The start is moved as far as needed for the update to fit.
fn write_slice(target: &mut Tensor, update: &Tensor, begin: &Tensor) {
    let (whole, part) = (target.shape(), update.shape());
    if part.elements() == 0 {
        return;
    }
    let (size, bytes) = (target.data_type().size(), target.bytes_mut());
    let (run, starts) = update_runs(whole, part, |axis| integer(begin, axis));
    for (start, source) in starts.zip(update.bytes().chunks_exact(size * run)) {
        bytes[size * start..][..source.len()].copy_from_slice(source);
    }
}

/// One element of [`Tensor::to_i64`], which would allocate.
pub fn integer(tensor: &Tensor, position: usize) -> i64 {
    let size = tensor.data_type().size();
    let mut bytes = [0; 8];
    bytes[8 - size..].copy_from_slice(&tensor.bytes()[position * size..][..size]);
    match tensor.data_type() {
        DataType::U8 => bytes[7].into(),
        _ => i64::from_le_bytes(bytes) >> (64 - 8 * size),
    }
}
