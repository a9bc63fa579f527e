// The arithmetic of `convolution.wgsl` in floats. Column `i` of a block holds the weights of input lane `i`.

alias Accumulator = vec4f;
alias Factor = vec4<Scalar>;
alias Weights = mat4x4<Scalar>;

fn factor(stored: Factor, is_padding: bool) -> Factor {
    return select(stored, Factor(), is_padding);
}

fn input_sum(factor: Factor) -> i32 {
    return 0;
}

fn multiply_add(accumulator: Accumulator, block: Weights, factor: Factor) -> Accumulator {
    if HALF {
        // An f16 accumulator would lose too much, so only four terms meet in f16.
        return accumulator + Accumulator(block * factor);
    }
    let first = fma(Accumulator(block[1]), Accumulator(factor.yyyy), fma(Accumulator(block[0]), Accumulator(factor.xxxx), accumulator));
    return fma(Accumulator(block[3]), Accumulator(factor.wwww), fma(Accumulator(block[2]), Accumulator(factor.zzzz), first));
}

fn corrected(accumulator: Accumulator, inputs: i32, phased_slice: u32) -> Accumulator {
    return accumulator;
}

fn biased(accumulator: Accumulator, slice: u32, phased_slice: u32) -> vec4f {
    return accumulator + load_bias(slice, 0);
}
