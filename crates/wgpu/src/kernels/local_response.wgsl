// Local response normalization across the channels within RADIUS.

fn compute(item: u32, slice: u32) {
    let channels = vec4i(slice * 4 + VEC4_LANES);
    let reach = (RADIUS + 3) / 4;
    var squares = vec4f();
    for (var near = max(slice, reach) - reach; near < min(slice + reach + 1, INPUT_SLICES); near++) {
        let value = select(vec4f(), load_input(near, item), used_lanes(near, INPUT_CHANNELS));
        for (var lane = 0u; lane < 4; lane++) { // unrolled
            let within = abs(channels - i32(near * 4 + lane)) <= vec4(i32(RADIUS));
            squares += select(vec4f(), vec4(value[lane] * value[lane]), within);
        }
    }
    epilogue(load_input(slice, item) * power(numbers.k + numbers.alpha * squares, vec4(-numbers.beta)), slice, item);
}
