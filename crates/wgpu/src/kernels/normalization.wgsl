// L2 normalization and, if CENTRED, instance normalization.

fn term(stage: u32, value: vec4f, at: u32, mean: vec4f) -> vec4f {
    return select((value - mean) * (value - mean), value, stage == 0);
}

fn compute(thread: Thread) {
    var mean = vec4f();
    if CENTRED {
        mean = reduce(thread, SUM, 0, mean) / f32(LENGTH);
    }
    let squares = reduce(thread, SUM, 1, mean);
    let spread = select(max(squares, vec4f(numbers.epsilon)), squares / f32(LENGTH) + numbers.epsilon, CENTRED);
    let factor = numbers.gamma * inverseSqrt(spread);
    for (var at = thread.split; at < LENGTH && !is_spare(thread); at += SPLITS) {
        let index = input_index(thread, at);
        epilogue((input_at(index) - mean) * factor + numbers.beta, index / INPUT_ROWS, index % INPUT_ROWS);
    }
}
