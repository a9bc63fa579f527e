// Copies to each element of the result the input's element at `source(position)`, or `filler()` for OUTSIDE.
// Positions count elements in the dense order of the graph's tensors.

fn vec4_around(position: u32) -> Value {
    let safe = select(position, 0, position == OUTSIDE);
    return either(load_input(safe % INPUT_CHANNELS / 4, safe / INPUT_CHANNELS), filler(), position == OUTSIDE);
}

fn compute(item: u32, slice: u32) {
    var value: Value;
    if WHOLE_VEC4S {
        value = vec4_around(source(item * OUTPUT_CHANNELS + slice * 4));
    } else {
        for (var lane = 0u; lane < USED_LANES; lane++) { // unrolled
            let position = source(item * OUTPUT_CHANNELS + min(slice * 4 + lane, OUTPUT_CHANNELS - 1));
            value = with_lane(value, lane, vec4_around(position), position % INPUT_CHANNELS % 4);
        }
    }
    store(value, slice, item);
}
