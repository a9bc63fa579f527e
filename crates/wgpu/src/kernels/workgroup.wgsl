// The entry of kernels in which SPLITS threads share the terms of each result, and meet in workgroup memory.
//
// A lane past the last item repeats that item's work, because every thread must reach the barriers.

struct Thread {
    // The workgroup's position among those that cover the items, and among the BLOCKS of results.
    across: u32,
    block: u32,
    lane: u32,
    split: u32,
}

@compute @workgroup_size(LANES, SPLITS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_id) local: vec3u) {
    let group = group_at(id);
    if !WRAPPED || group.y < BLOCKS {
        compute(Thread(group.x, group.y, local.x, select(local.y, 0, SPLITS == 1)));
    }
}
