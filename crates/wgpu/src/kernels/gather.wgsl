// The source of `moves.wgsl` for gathers. The result is BATCHES of OUTER lists of COUNT runs of RUN elements, and each
// run is addressed by COORDINATES indices.

fn source(position: u32) -> u32 {
    let list = position / (COUNT * RUN);
    let first = (list / OUTER * COUNT + position / RUN % COUNT) * COORDINATES;
    var found = list;
    for (var axis = 0u; axis < COORDINATES; axis++) { // unrolled
        let channel = (first + axis) % INDICES_CHANNELS;
        let index = u32(load_index(channel / 4, (first + axis) / INDICES_CHANNELS)[channel % 4]);
        if index >= SIZES[axis] {
            atomicMax(&fault, u32(numbers.fault));
            return OUTSIDE;
        }
        found = found * SIZES[axis] + index;
    }
    return found * RUN + position % RUN;
}
