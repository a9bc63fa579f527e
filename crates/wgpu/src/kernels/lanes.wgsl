// How `moves.wgsl` picks among quads and lanes, for every type but 64-bit integers.

fn either(first: Value, second: Value, take_second: bool) -> Value {
    return select(first, second, take_second);
}

fn with_lane(quad: Value, lane: u32, other: Value, other_lane: u32) -> Value {
    return select(quad, Value(other[other_lane]), LANES_OF_A_QUAD == vec4(lane));
}
