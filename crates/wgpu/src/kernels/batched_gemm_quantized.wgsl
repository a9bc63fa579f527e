// The arithmetic of `batched_gemm.wgsl` on LSBs, with exact accumulators of 64 bits.

alias Accumulator = Longs;

fn added(accumulator: Longs, term: vec4i) -> Longs {
    let low = bitcast<vec4u>(accumulator.low) + bitcast<vec4u>(term);
    let carry = vec4i(low < bitcast<vec4u>(term));
    return Longs(bitcast<vec4i>(low), accumulator.high + widened(term).high + carry);
}

fn multiply_add(accumulator: Accumulator, block: mat4x4f, factors: vec4f) -> Accumulator {
    if BYTES {
        // Four terms of 16 bits are exact in a float.
        return added(accumulator, vec4i(block * factors));
    }
    var sum = accumulator;
    for (var lane = 0u; lane < 4; lane++) { // unrolled
        sum = added(sum, vec4i(block[lane]) * i32(factors[lane]));
    }
    return sum;
}

fn value_of(accumulator: Accumulator) -> vec4f {
    return float_of(accumulator) * numbers.scale;
}
