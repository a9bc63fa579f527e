// Softmax and, with LOGARITHM, its logarithm.

fn term(stage: u32, value: vec4f, at: u32, maximum: vec4f) -> vec4f {
    return select(exp(numbers.beta * value - maximum), numbers.beta * value, stage == 0);
}

fn compute(thread: Thread) {
    let maximum = reduce(thread, MAX, 0, vec4f());
    let sum = reduce(thread, SUM, 1, maximum);
    for (var at = thread.split; at < LENGTH && !is_spare(thread); at += SPLITS) {
        let index = input_index(thread, at);
        let exponent = numbers.beta * input_at(index) - maximum;
        epilogue(select(exp(exponent) / sum, exponent - log(sum), LOGARITHM), index / INPUT_ROWS, index % INPUT_ROWS);
    }
}
