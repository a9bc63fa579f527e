// The source of `moves.wgsl` for a padded tensor. The lists run from the innermost axis outwards.

fn source(position: u32) -> u32 {
    var rest = position;
    var found = 0u;
    var outside = false;
    for (var axis = 0u; axis < RANK; axis++) { // unrolled
        let size = i32(SIZES[axis]);
        var at = i32(rest % PADDED_SIZES[axis]) - i32(BEFORE[axis]);
        rest /= PADDED_SIZES[axis];
        if MIRRORED {
            at = select(at, -at - i32(REPEATS_EDGE), at < 0);
            at = select(at, 2 * size - 2 + i32(REPEATS_EDGE) - at, at >= size);
        }
        outside |= u32(at) >= SIZES[axis];
        found += u32(at) * STRIDES[axis];
    }
    return select(found, OUTSIDE, outside);
}
