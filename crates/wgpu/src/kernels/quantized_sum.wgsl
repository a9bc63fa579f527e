// Sums and means of quantized numbers, in integers: a float stops counting exactly at 2^24. A sum of int16 may have 36
// bits, so it is taken in two stages: of the low bytes, and of the rest.

fn term(stage: u32, lsbs: vec4f, at: u32, earlier: vec4f) -> vec4i {
    let whole = vec4i(lsbs);
    return select(whole, select(whole >> vec4u(8), whole & vec4i(0xff), stage == 0), TWO_STAGES);
}

fn compute(thread: Thread) {
    let low = reduce(thread, SUM, 0, vec4f());
    var sum = vec4f(low);
    if TWO_STAGES {
        sum = vec4f(reduce(thread, SUM, 1, vec4f()) + (low >> vec4u(8))) * 256 + vec4f(low & vec4i(0xff));
    }
    if thread.split == 0 && !is_spare(thread) {
        epilogue(sum * numbers.factor, item_of(thread) / OUTPUT_ROWS, item_of(thread) % OUTPUT_ROWS);
    }
}
