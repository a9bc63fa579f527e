// Where `convolution.wgsl` reads and writes, if each row of the result comes from the same row of the input.

alias Window = u32;

const TAPS = 1u;
const PADDED = false;

fn window_at(item: u32) -> Window {
    return item;
}

fn input_row(window: Window, tap: u32) -> u32 {
    return window;
}

fn channel_block(block: u32) -> u32 {
    return block;
}

fn output_row(window: Window, block: u32) -> u32 {
    return window;
}
