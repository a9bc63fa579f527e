// The entry of kernels whose threads work alone: `compute(item, slice)` for each of ITEMS and each of ITEM_SLICES.
//
// Neighbouring threads take neighbouring items, so that their reads coalesce. A workgroup spans several slices only
// where one has too few items to fill it.

@compute @workgroup_size(LANES, LAYERS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_id) thread: vec3u) {
    let group = group_at(id);
    let item = group.x * LANES + thread.x;
    let slice = group.y * LAYERS + select(thread.y, 0, LAYERS == 1);
    if item < ITEMS && slice < ITEM_SLICES {
        compute(item, slice);
    }
}
