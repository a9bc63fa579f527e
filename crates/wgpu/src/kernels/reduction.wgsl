fn term(stage: u32, quad: vec4f, step: u32, earlier: vec4f) -> vec4f {
    return quad;
}

fn compute(member: Member) {
    let folded = fold(member, KIND, 0, vec4f());
    if member.split == 0 && !is_spare(member) {
        finish(folded * numbers.factor, item_of(member) / OUTPUT_ROWS, item_of(member) % OUTPUT_ROWS);
    }
}
