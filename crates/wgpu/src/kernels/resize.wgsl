// Scales images. `sources` has an entry for each row of the result, then one for each column.

struct Source {
    first: u32,
    second: u32,
    weight: f32,
}

fn compute(item: u32, slice: u32) {
    let down = sources[item / RESULT.z % RESULT.y];
    let across = sources[RESULT.y + item % RESULT.z];
    let image = item / (RESULT.y * RESULT.z) * IMAGE.y;
    let top = (image + down.first) * IMAGE.z;
    var stored = load_input(slice, top + across.first);
    if BILINEAR {
        let bottom = (image + down.second) * IMAGE.z;
        let upper = mix(stored, load_input(slice, top + across.second), across.weight);
        let lower = mix(load_input(slice, bottom + across.first), load_input(slice, bottom + across.second), across.weight);
        stored = mix(upper, lower, down.weight);
    }
    epilogue(dequantized_input(stored), slice, item);
}
