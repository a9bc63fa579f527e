// How `moves.wgsl` picks among vec4s and lanes, for every type but 64-bit integers.

fn either(first: Value, second: Value, take_second: bool) -> Value {
    return select(first, second, take_second);
}

fn with_lane(value: Value, lane: u32, other: Value, other_lane: u32) -> Value {
    return select(value, Value(other[other_lane]), VEC4_LANES == vec4(lane));
}
