// What every kernel may use.

const VEC4_LANES = vec4u(0, 1, 2, 3);

// The position of an element that lies in the padding.
const OUTSIDE = 0xffffffffu;

// Four 64-bit integers.
struct Longs {
    low: vec4i,
    high: vec4i,
}

fn widened(value: vec4i) -> Longs {
    return Longs(value, value >> vec4u(31));
}

fn saturated(value: Longs) -> vec4i {
    return select((value.high >> vec4u(31)) ^ vec4i(0x7fffffff), value.low, value.high == widened(value.low).high);
}

// Rounds halves away from zero, as LiteRT does; `round` takes them to the even neighbour.
fn nearest(value: vec4f) -> vec4f {
    return trunc(value + select(vec4f(0.5), vec4f(-0.5), value < vec4f()));
}

// Unlike `clamp`, keeps a NaN.
fn limited(value: vec4f, low: f32, high: f32) -> vec4f {
    return select(select(value, vec4f(high), value > vec4f(high)), vec4f(low), value < vec4f(low));
}

// Which lanes of a slice hold one of a tensor's channels.
fn used_lanes(slice: u32, channels: u32) -> vec4<bool> {
    return (vec4(channels % 4 == 0)) | (slice * 4 + VEC4_LANES < vec4(channels));
}

// The row to read for one that may be OUTSIDE. A read whose value is dropped costs less than a branch.
fn readable(row: u32, may_be_outside: bool) -> u32 {
    return select(row, 0, may_be_outside & (row == OUTSIDE));
}

// A workgroup's place in the dispatch. A dispatch that is too long for the device is WRAPPED into rows of GROUPS_PER_ROW.
fn group_at(id: vec3u) -> vec2u {
    load_uniform_sizes();
    if WRAPPED {
        let index = id.y * GROUPS_PER_ROW + id.x;
        return vec2(index % GROUPS_ACROSS, index / GROUPS_ACROSS);
    }
    return id.xy;
}
