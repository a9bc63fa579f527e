// A thread computes a strip of STRIP pixels, one below the other, which share most of the input that it reads.
// The results lie LINE_STRIDE lines apart, so the strip covers SPAN lines.

fn compute(item: u32, slice: u32) {
    let window = window_at(item);
    var accumulators: array<vec4f, STRIP>;
    for (var column = 0u; column < FILTER.z; column++) {
        var lines: array<vec4f, SPAN>;
        for (var line = 0u; line < SPAN; line++) { // unrolled
            let row = row_under(window, vec3i(0, i32(line), i32(column)));
            lines[line] = select(load_input(slice, readable(row, PADDED)), vec4f(), PADDED & (row == OUTSIDE));
        }
        for (var line = 0u; line < FILTER_LINES; line++) { // unrolled
            let weights = load_weights(slice, line * FILTER.z + column);
            for (var pixel = 0u; pixel < STRIP; pixel++) { // unrolled
                accumulators[pixel] = fma(weights, lines[pixel * LINE_STRIDE + line], accumulators[pixel]);
            }
        }
    }
    for (var pixel = 0u; pixel < STRIP; pixel++) { // unrolled
        let place = vec3i(0, window.position.y * i32(STRIP) + i32(pixel), window.position.z);
        if RESULT.y % STRIP == 0 || inside(place, RESULT) {
            epilogue(biased(accumulators[pixel], slice), slice, row_of(window.image, place, RESULT));
        }
    }
}
