// Sums, means, products, max and min of dequantized values.

fn term(stage: u32, value: vec4f, at: u32, earlier: vec4f) -> vec4f {
    return value;
}

fn compute(thread: Thread) {
    let reduced = reduce(thread, KIND, 0, vec4f());
    if thread.split == 0 && !is_spare(thread) {
        epilogue(reduced * numbers.factor, item_of(thread) / OUTPUT_ROWS, item_of(thread) % OUTPUT_ROWS);
    }
}
