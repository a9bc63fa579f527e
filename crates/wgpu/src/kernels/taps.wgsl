// Where `convolution.wgsl` reads and writes, for a filter that slides.
// A transposed convolution is one convolution for each of PHASES, whose results interleave.

const TAPS = FILTER.x * FILTER.y * FILTER.z;

fn input_row(window: Window, tap: u32) -> u32 {
    return row_under(window, coordinates(tap, FILTER));
}

fn channel_block(block: u32) -> u32 {
    return block % CHANNEL_BLOCKS;
}

// The result's row, or OUTSIDE.
fn output_row(window: Window, block: u32) -> u32 {
    let place = window.position * vec3i(PHASES) + coordinates(block / CHANNEL_BLOCKS, PHASES) + SHIFT;
    return select(OUTSIDE, row_of(window.image, place, RESULT), inside(place, RESULT));
}
