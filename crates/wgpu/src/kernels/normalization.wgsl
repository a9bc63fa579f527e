// L2 normalization and, if CENTRED, instance normalization.

fn term(stage: u32, quad: vec4f, step: u32, mean: vec4f) -> vec4f {
    return select((quad - mean) * (quad - mean), quad, stage == 0);
}

fn compute(member: Member) {
    var mean = vec4f();
    if CENTRED {
        mean = fold(member, SUM, 0, mean) / f32(STEPS);
    }
    let squares = fold(member, SUM, 1, mean);
    let spread = select(max(squares, vec4f(numbers.epsilon)), squares / f32(STEPS) + numbers.epsilon, CENTRED);
    let factor = numbers.gamma * inverseSqrt(spread);
    for (var step = member.split; step < STEPS && !is_spare(member); step += SPLITS) {
        let index = quad_index(member, step);
        finish((input_at(index) - mean) * factor + numbers.beta, index / INPUT_ROWS, index % INPUT_ROWS);
    }
}
