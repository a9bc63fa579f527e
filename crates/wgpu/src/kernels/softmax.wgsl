fn term(stage: u32, quad: vec4f, step: u32, greatest: vec4f) -> vec4f {
    return select(exp(numbers.beta * quad - greatest), numbers.beta * quad, stage == 0);
}

fn compute(member: Member) {
    let greatest = fold(member, GREATEST, 0, vec4f());
    let sum = fold(member, SUM, 1, greatest);
    for (var step = member.split; step < STEPS && !is_spare(member); step += SPLITS) {
        let index = quad_index(member, step);
        let exponent = numbers.beta * input_at(index) - greatest;
        finish(select(exp(exponent) / sum, exponent - log(sum), LOGARITHM), index / INPUT_ROWS, index % INPUT_ROWS);
    }
}
