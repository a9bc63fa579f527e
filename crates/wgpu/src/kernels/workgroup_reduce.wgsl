// Reduces the LENGTH vec4s that belong to an item to one; a kernel says by `term` what each of them adds to a stage.
// ACROSS_CHANNELS, the lanes are reduced too, and all four hold the result. An Accumulator is a vec4f or, for sums, a vec4i.

const SUM = 0u;
const MAX = 1u;
const MIN = 2u;
const PRODUCT = 3u;

var<workgroup> shares: array<Accumulator, select(SPLITS * LANES, 1, SPLITS == 1)>;

fn neutral(kind: u32) -> Accumulator {
    return Accumulator(vec4f(vec4f(0, -numbers.infinity, numbers.infinity, 1)[kind]));
}

fn combined(kind: u32, a: Accumulator, b: Accumulator) -> Accumulator {
    switch kind {
        case SUM: { return a + b; }
        case MAX: { return max(a, b); }
        case MIN: { return min(a, b); }
        default: { return a * b; }
    }
}

fn is_spare(thread: Thread) -> bool {
    return thread.across * LANES + thread.lane >= ITEMS;
}

fn item_of(thread: Thread) -> u32 {
    return min(thread.across * LANES + thread.lane, ITEMS - 1);
}

fn input_index(thread: Thread, at: u32) -> u32 {
    return item_offset(item_of(thread)) + term_offset(at);
}

fn reduce(thread: Thread, kind: u32, stage: u32, earlier: vec4f) -> Accumulator {
    var reduced = neutral(kind);
    for (var at = thread.split; at < LENGTH; at += SPLITS) {
        let index = input_index(thread, at);
        let used = vec4(!ACROSS_CHANNELS) | used_lanes(index / INPUT_ROWS, INPUT_CHANNELS);
        reduced = combined(kind, reduced, select(neutral(kind), term(stage, input_at(index), at, earlier), used));
    }
    if SPLITS > 1 {
        let own = thread.split * LANES + thread.lane;
        shares[own] = reduced;
        workgroupBarrier();
        for (var distance = SPLITS / 2; distance > 0; distance /= 2) {
            if thread.split < distance {
                shares[own] = combined(kind, shares[own], shares[own + distance * LANES]);
            }
            workgroupBarrier();
        }
        reduced = shares[thread.lane];
        workgroupBarrier();
    }
    if ACROSS_CHANNELS {
        reduced = combined(kind, reduced, reduced.zwxy);
        reduced = combined(kind, reduced, reduced.yxwz);
    }
    return reduced;
}
