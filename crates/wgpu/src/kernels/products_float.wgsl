// The arithmetic of `convolution.wgsl` in floats. Column `i` of a block holds the weights of input lane `i`.

alias Sum = vec4f;
alias Factor = vec4<Real>;
alias Weights = mat4x4<Real>;

fn factor(quad: Factor, is_padding: bool) -> Factor {
    return select(quad, Factor(), is_padding);
}

fn tally(factor: Factor) -> i32 {
    return 0;
}

fn multiply_add(sum: Sum, block: Weights, factor: Factor) -> Sum {
    if HALF {
        // A long sum would lose too much in f16, so only four products meet there.
        return sum + Sum(block * factor);
    }
    let first = fma(Sum(block[1]), Sum(factor.yyyy), fma(Sum(block[0]), Sum(factor.xxxx), sum));
    return fma(Sum(block[3]), Sum(factor.wwww), fma(Sum(block[2]), Sum(factor.zzzz), first));
}

fn corrected(sum: Sum, tally: i32, phased_slice: u32) -> Sum {
    return sum;
}

fn real_sum(sum: Sum, slice: u32, phased_slice: u32) -> vec4f {
    return sum + load_bias(slice, 0);
}
