// Folds the STEPS quads that belong to an item into one; a kernel says by `term` what each of them adds to a stage.
// ACROSS_CHANNELS, the lanes are folded too, and all four hold the result.

const SUM = 0u;
const GREATEST = 1u;
const LEAST = 2u;
const PRODUCT = 3u;

var<workgroup> shares: array<vec4f, select(SPLITS * LANES, 1, SPLITS == 1)>;

fn neutral(kind: u32) -> vec4f {
    return vec4f(vec4f(0, -numbers.infinity, numbers.infinity, 1)[kind]);
}

fn combined(kind: u32, a: vec4f, b: vec4f) -> vec4f {
    switch kind {
        case SUM: { return a + b; }
        case GREATEST: { return max(a, b); }
        case LEAST: { return min(a, b); }
        default: { return a * b; }
    }
}

fn is_spare(member: Member) -> bool {
    return member.across * LANES + member.lane >= ITEMS;
}

fn item_of(member: Member) -> u32 {
    return min(member.across * LANES + member.lane, ITEMS - 1);
}

fn quad_index(member: Member, step: u32) -> u32 {
    return item_offset(item_of(member)) + step_offset(step);
}

fn fold(member: Member, kind: u32, stage: u32, earlier: vec4f) -> vec4f {
    var folded = neutral(kind);
    for (var step = member.split; step < STEPS; step += SPLITS) {
        let index = quad_index(member, step);
        let used = vec4(!ACROSS_CHANNELS) | used_lanes(index / INPUT_ROWS, INPUT_CHANNELS);
        folded = combined(kind, folded, select(neutral(kind), term(stage, input_at(index), step, earlier), used));
    }
    if SPLITS > 1 {
        let own = member.split * LANES + member.lane;
        shares[own] = folded;
        workgroupBarrier();
        for (var distance = SPLITS / 2; distance > 0; distance /= 2) {
            if member.split < distance {
                shares[own] = combined(kind, shares[own], shares[own + distance * LANES]);
            }
            workgroupBarrier();
        }
        folded = shares[member.lane];
        workgroupBarrier();
    }
    if ACROSS_CHANNELS {
        folded = combined(kind, folded, folded.zwxy);
        folded = combined(kind, folded, folded.yxwz);
    }
    return folded;
}
