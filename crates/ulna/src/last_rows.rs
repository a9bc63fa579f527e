//! Cuts outputs down to their last row. The optimizer then moves that cut up the graph.

use ulna_core::layers::StridedSlice;
use ulna_core::{Error, Graph};

/// Keeps only the last position along the last axis but one, in each output that has one of the names.
pub(crate) fn keep_last_rows(graph: &mut Graph, names: &[String]) -> Result<(), Error> {
    for position in 0..graph.outputs().len() {
        let output = graph.outputs()[position].clone();
        if !names.contains(&output.name) {
            continue;
        }
        let Some(axis) = graph.info(output.value).rank().checked_sub(2) else {
            return Err(Error::Binding(format!("output {:?} has no rows, as it has fewer than two axes", output.name)));
        };
        // `x[:, ..., :, -1:]`
        let entries = axis + 1;
        let slice = StridedSlice::new(vec![-1; entries], vec![0; entries], vec![1; entries]);
        let slice = slice.begin_mask((1 << axis) - 1).end_mask((1 << entries) - 1);
        let last_row = graph.add(slice, &[output.value])?;
        graph.replace_output(position, last_row)?;
    }
    Ok(())
}
