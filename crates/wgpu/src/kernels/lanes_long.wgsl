// How `moves.wgsl` picks among quads and lanes of 64-bit integers.

fn either(first: Longs, second: Longs, take_second: bool) -> Longs {
    return Longs(select(first.low, second.low, take_second), select(first.high, second.high, take_second));
}

fn with_lane(quad: Longs, lane: u32, other: Longs, other_lane: u32) -> Longs {
    let chosen = LANES_OF_A_QUAD == vec4(lane);
    return Longs(select(quad.low, vec4(other.low[other_lane]), chosen), select(quad.high, vec4(other.high[other_lane]), chosen));
}
