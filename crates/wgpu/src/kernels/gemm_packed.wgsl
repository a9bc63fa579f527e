// The arithmetic of `convolution.wgsl` in packed signed bytes. Word `i` of a block holds the weights of output lane `i`.

alias Accumulator = vec4i;
alias Factor = u32;
alias Weights = vec4u;

// There is one for each slice of each phase.
struct Channels {
    // It also takes the input's zero point off the accumulator.
    bias: vec4i,
    scale: vec4f,
    zero_point: vec4i,
}

// For Metal, naga names a variable after each argument of this built-in, so no argument may be used twice in a scope.
fn dot_bytes(a: u32, b: u32) -> i32 {
    return dot4I8Packed(a, b);
}

fn factor(stored: u32, is_padding: bool) -> Factor {
    return select(stored, u32(numbers.zero) * 0x01010101, is_padding) ^ TO_SIGNED;
}

// The weights' zero point is taken off at the end, times the sum of the inputs.
fn input_sum(factor: Factor) -> i32 {
    return select(dot_bytes(factor, 0x01010101), 0, SYMMETRIC);
}

fn multiply_add(accumulator: Accumulator, block: Weights, factor: Factor) -> Accumulator {
    return accumulator + Accumulator(
        dot_bytes(block.x, factor),
        dot_bytes(block.y, factor),
        dot_bytes(block.z, factor),
        dot_bytes(block.w, factor),
    );
}

fn corrected(accumulator: Accumulator, inputs: i32, phased_slice: u32) -> Accumulator {
    return accumulator - channels[phased_slice].zero_point * inputs;
}

fn biased(accumulator: Accumulator, slice: u32, phased_slice: u32) -> vec4f {
    return vec4f(accumulator + channels[phased_slice].bias) * channels[phased_slice].scale;
}
