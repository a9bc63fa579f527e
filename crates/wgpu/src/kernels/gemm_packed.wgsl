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

fn factor(stored: u32, is_padding: bool) -> Factor {
    return select(stored, u32(numbers.zero) * 0x01010101, is_padding) ^ TO_SIGNED;
}

// The weights' zero point is taken off at the end, times the sum of the inputs.
fn input_sum(factor: Factor) -> i32 {
    return select(dot4I8Packed(factor, 0x01010101), 0, SYMMETRIC);
}

fn multiply_add(accumulator: Accumulator, block: Weights, factor: Factor) -> Accumulator {
    return accumulator + Accumulator(
        dot4I8Packed(block.x, factor),
        dot4I8Packed(block.y, factor),
        dot4I8Packed(block.z, factor),
        dot4I8Packed(block.w, factor),
    );
}

fn corrected(accumulator: Accumulator, inputs: i32, phased_slice: u32) -> Accumulator {
    return accumulator - channels[phased_slice].zero_point * inputs;
}

fn biased(accumulator: Accumulator, slice: u32, phased_slice: u32) -> vec4f {
    return vec4f(accumulator + channels[phased_slice].bias) * channels[phased_slice].scale;
}
