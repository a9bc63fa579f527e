// Sines and cosines of any float. WGSL promises them only between -π and π, and does not promise a fused `fma`, so
// the argument is reduced in integers (Payne and Hanek's method).

// The bits of 1/2π, from 32 places before the point.
const TURNS_PER_RADIAN = array<u32, 7>(0, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410);

const QUARTER_TURN = 0x40000000u;

// The 32 bits from some position on.
fn turns_per_radian(position: u32) -> u32 {
    let shift = position % 32;
    return (TURNS_PER_RADIAN[position / 32] << shift) | ((TURNS_PER_RADIAN[position / 32 + 1] >> 1) >> (31 - shift));
}

// What an angle of at least 1 radian has beyond whole turns, in 2^-32 of a turn.
fn phase(angle: f32) -> u32 {
    let bits = bitcast<u32>(angle);
    let mantissa = (bits & 0x7fffff) | 0x800000;
    // The angle is `mantissa * 2^(exponent - 150)`. Earlier bits of 1/2π would add only whole turns.
    let position = max((bits >> 23) & 0xff, 127) + 32 - 150;
    let low = turns_per_radian(position + 32);
    let crossed = (((mantissa >> 16) * (low & 0xffff)) >> 16) + (((mantissa & 0xffff) * (low >> 16)) >> 16);
    return mantissa * turns_per_radian(position) + (mantissa >> 16) * (low >> 16) + crossed;
}

// The sine of an angle's magnitude plus an offset, which is a phase.
fn sine_of_large(x: vec4f, offset: u32) -> vec4f {
    let phases = vec4u(phase(x.x), phase(x.y), phase(x.z), phase(x.w)) + offset;
    // Mirrored to within a quarter turn of zero, a small result keeps its precision.
    let mirrored = select(phases, 2 * QUARTER_TURN - phases, phases + QUARTER_TURN >= vec4(2 * QUARTER_TURN));
    let is_finite = (bitcast<vec4u>(x) & vec4u(0x7f800000)) != vec4u(0x7f800000);
    return select(vec4f(numbers.nan), sin(vec4f(bitcast<vec4i>(mirrored)) * (6.283185307 * 0x1p-32)), is_finite);
}

fn sine(x: vec4f) -> vec4f {
    return select(sign(x) * sine_of_large(x, 0), sin(x), abs(x) < vec4f(1));
}

fn cosine(x: vec4f) -> vec4f {
    return select(sine_of_large(x, QUARTER_TURN), cos(x), abs(x) < vec4f(1));
}
