// Pools stored numbers, so that means round as LiteRT's do.

// So many int16 numbers add up exactly in a float. A larger window is summed in blocks, or its last terms would be
// rounded to the precision of the whole sum.
const BLOCK = 256u;

fn compute(item: u32, slice: u32) {
    let window = window_at(item);
    let zero = vec4f(numbers.zero);
    var pooled = select(vec4f(), vec4f(-numbers.infinity), MAXIMUM);
    var earlier_blocks = vec4f();
    var count = 0.0;
    for (var tap = 0u; tap < volume(FILTER); tap++) {
        let offset = coordinates(tap, FILTER);
        let row = row_under(window, offset);
        let stored = select(load_input(slice, readable(row, PADDED)), zero, PADDED & (row == OUTSIDE));
        if row != OUTSIDE || (PADDING_COUNTS && all(pixel_under(window, offset) < PADDED_END)) {
            let centred = stored - zero;
            pooled = select(pooled + select(stored, centred * centred, ROOT_OF_SQUARES), max(pooled, stored), MAXIMUM);
            count += 1.0;
        }
        if !MAXIMUM && volume(FILTER) > BLOCK && tap % BLOCK == BLOCK - 1 {
            earlier_blocks += pooled;
            pooled = vec4f();
        }
    }
    let mean = select((earlier_blocks + pooled) / count, pooled, MAXIMUM);
    epilogue(dequantized_input(select(select(mean, sqrt(mean) + zero, ROOT_OF_SQUARES), zero, count == 0.0)), slice, item);
}
