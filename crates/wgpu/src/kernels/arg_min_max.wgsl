// Arg-max and arg-min: first the max or min, then the first position that holds it.

fn term(stage: u32, value: vec4f, at: u32, best: vec4f) -> vec4f {
    let position = vec4f(select(vec4(at), at * 4 + VEC4_LANES, ACROSS_CHANNELS));
    return select(select(neutral(MIN), position, value == best), value, stage == 0);
}

fn compute(thread: Thread) {
    let found = reduce(thread, MIN, 1, reduce(thread, KIND, 0, vec4f()));
    if thread.split == 0 && !is_spare(thread) {
        // Nothing equals the max or min of a line of NaNs.
        let position = vec4i(select(found, vec4f(), found == neutral(MIN)));
        epilogue(as_result(position), item_of(thread) / OUTPUT_ROWS, item_of(thread) % OUTPUT_ROWS);
    }
}
