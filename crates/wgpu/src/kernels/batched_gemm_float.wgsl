// The arithmetic of `batched_gemm.wgsl` in floats.

alias Accumulator = vec4f;

fn multiply_add(accumulator: Accumulator, block: mat4x4f, factors: vec4f) -> Accumulator {
    return accumulator + block * factors;
}

fn value_of(accumulator: Accumulator) -> vec4f {
    return accumulator;
}
