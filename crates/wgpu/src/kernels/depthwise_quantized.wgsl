// The end of `depthwise.wgsl` where its operands are LSBs, and so its accumulators are whole numbers.

struct Channels {
    bias: vec4i,
    scale: vec4f,
}

fn biased(accumulator: vec4f, slice: u32) -> vec4f {
    return vec4f(vec4i(accumulator) + channels[slice].bias) * channels[slice].scale;
}
