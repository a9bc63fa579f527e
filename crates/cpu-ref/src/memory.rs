//! How much memory the kernels take, known before they run.

use ulna_core::{BackendError, Budget, Error, Graph, Layer, NodeView, TensorInfo};

use crate::Result;

/// An upper bound on the wide copies and tables of positions that a layer's kernel holds at one time.
pub fn scratch_bytes(node: NodeView<'_>) -> u64 {
    let elements = |info: &TensorInfo| info.elements() as u64;
    let (read, written) =
        (node.input_infos().map(elements).sum::<u64>(), node.output_infos().map(elements).sum::<u64>());
    match node.layer() {
        Layer::Rank(_) | Layer::Reshape(_) | Layer::ShapeOf(_) => 0,
        Layer::Dequantize(_) if node.input(0).data_type().is_float() => 8 * written,
        Layer::Dequantize(_) => 16 * written,
        // These read their first operand where it is.
        Layer::DynamicSlice(_)
        | Layer::Gather(_)
        | Layer::GatherNd(_)
        | Layer::Slice(_)
        | Layer::Splitter(_)
        | Layer::StridedSlice(_) => 16 * (read - elements(node.input(0))) + 24 * written,
        _ => 20 * read + 32 * written,
    }
}

/// Counts the most that a graph's results and scratch memory take at one time.
pub fn borrow_for_run(graph: &Graph, budget: &Budget) -> Result<(), Error> {
    let (mut uses_left, mut alive) = (graph.use_counts(), 0);
    for node in graph.nodes() {
        alive += node.output_infos().map(|info| info.bytes() as u64).sum::<u64>();
        budget.borrow(alive.saturating_add(scratch_bytes(node)), node)?;
        for &value in &node.inputs {
            uses_left[value.index()] -= 1;
            if uses_left[value.index()] == 0 && graph.producer(value).is_some() {
                alive -= graph.info(value).bytes() as u64;
            }
        }
    }
    Ok(())
}

/// Scratch memory is ordinary vectors, and failing to allocate one would abort the process. So where it is much, the
/// room for it is asked for first, in a way that can fail.
pub fn check_room(node: NodeView<'_>) -> Result<()> {
    let (bytes, mut room) = (scratch_bytes(node), Vec::<u8>::new());
    if bytes > 1 << 26 && room.try_reserve_exact(bytes.try_into().unwrap_or(usize::MAX)).is_err() {
        return Err(BackendError::new(format!("out of memory: it needs {bytes} bytes to work in")));
    }
    // The compiler may remove an allocation that nothing uses.
    std::hint::black_box(room);
    Ok(())
}
