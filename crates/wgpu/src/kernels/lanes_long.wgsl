// How `moves.wgsl` picks among vec4s and lanes of 64-bit integers.

fn either(first: Longs, second: Longs, take_second: bool) -> Longs {
    return Longs(select(first.low, second.low, take_second), select(first.high, second.high, take_second));
}

fn with_lane(value: Longs, lane: u32, other: Longs, other_lane: u32) -> Longs {
    let chosen = VEC4_LANES == vec4(lane);
    return Longs(select(value.low, vec4(other.low[other_lane]), chosen), select(value.high, vec4(other.high[other_lane]), chosen));
}
