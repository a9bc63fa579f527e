// A GEMM for each pair from two batches of matrices. A thread computes one slice of STRIP rows, which lie STRIPS apart.

fn compute(item: u32, slice: u32) {
    let batch = item / STRIPS;
    let first_row = item % STRIPS;
    var accumulators: array<Accumulator, STRIP>;
    for (var k = 0u; k < LEFT_SLICES; k++) {
        var block: mat4x4f;
        for (var lane = 0u; lane < 4; lane++) { // unrolled
            let line = min(k * 4 + lane, LEFT_CHANNELS - 1);
            let right_row = load_right(slice, right_matrix(batch) * LEFT_CHANNELS + line);
            block[lane] = select(vec4f(), right_row, used_lanes(k, LEFT_CHANNELS)[lane]);
        }
        for (var row = 0u; row < STRIP; row++) { // unrolled
            let factors = load_left(k, left_matrix(batch) * ROWS + min(first_row + row * STRIPS, ROWS - 1));
            accumulators[row] = multiply_add(accumulators[row], block, factors);
        }
    }
    for (var row = 0u; row < STRIP; row++) { // unrolled
        if first_row + row * STRIPS < ROWS {
            epilogue(value_of(accumulators[row]), slice, batch * ROWS + first_row + row * STRIPS);
        }
    }
}
