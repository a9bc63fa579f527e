// Arg-max and arg-min: first the extreme, then the least position that holds it.

fn term(stage: u32, quad: vec4f, step: u32, extreme: vec4f) -> vec4f {
    let position = vec4f(select(vec4(step), step * 4 + LANES_OF_A_QUAD, ACROSS_CHANNELS));
    return select(select(neutral(LEAST), position, quad == extreme), quad, stage == 0);
}

fn compute(member: Member) {
    let found = fold(member, LEAST, 1, fold(member, KIND, 0, vec4f()));
    if member.split == 0 && !is_spare(member) {
        // Nothing equals the extreme of a line of NaNs.
        let position = vec4i(select(found, vec4f(), found == neutral(LEAST)));
        finish(as_result(position), item_of(member) / OUTPUT_ROWS, item_of(member) % OUTPUT_ROWS);
    }
}
