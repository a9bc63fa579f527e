// Products of two batches of matrices. A thread computes one slice of STRIP rows, which lie STRIPS apart.

fn compute(item: u32, slice: u32) {
    let batch = item / STRIPS;
    let first_row = item % STRIPS;
    var sums: array<vec4f, STRIP>;
    for (var depth = 0u; depth < LEFT_SLICES; depth++) {
        var block: mat4x4f;
        for (var lane = 0u; lane < 4; lane++) { // unrolled
            let line = min(depth * 4 + lane, LEFT_CHANNELS - 1);
            let quad = load_right(slice, right_matrix(batch) * LEFT_CHANNELS + line);
            block[lane] = select(vec4f(), quad, used_lanes(depth, LEFT_CHANNELS)[lane]);
        }
        for (var row = 0u; row < STRIP; row++) { // unrolled
            sums[row] += block * load_left(depth, left_matrix(batch) * ROWS + min(first_row + row * STRIPS, ROWS - 1));
        }
    }
    for (var row = 0u; row < STRIP; row++) { // unrolled
        if first_row + row * STRIPS < ROWS {
            finish(sums[row], slice, batch * ROWS + first_row + row * STRIPS);
        }
    }
}
