// The exact floored quotient and remainder of floats. WGSL's division may be off by 2.5 units in the last place, and
// its `fma` need not be fused, so this is a long division of the mantissas.

struct Division {
    // Its lowest 32 bits.
    quotient: vec4u,
    remainder: vec4f,
    // Whether flooring goes one below the truncated quotient.
    rounds_down: vec4<bool>,
    // Whether both operands are finite, and the divisor is not zero.
    is_regular: vec4<bool>,
}

const INFINITE_BITS = vec4u(0x7f800000);

fn magnitude_bits(x: vec4f) -> vec4u {
    return bitcast<vec4u>(x) & vec4u(0x7fffffff);
}

// A magnitude is `mantissa * 2^(exponent - 150)`, also if it is denormal.
fn exponent_of(bits: vec4u) -> vec4u {
    return max(bits >> vec4u(23), vec4u(1));
}

fn mantissa_of(bits: vec4u) -> vec4u {
    return bits - ((exponent_of(bits) - 1) << vec4u(23));
}

// Divides the magnitudes.
fn long_division(a: vec4f, b: vec4f) -> Division {
    let a_bits = magnitude_bits(a);
    let b_bits = magnitude_bits(b);
    let exponent = min(exponent_of(a_bits), exponent_of(b_bits));
    // A smaller dividend is its own remainder.
    let divisor = select(max(mantissa_of(b_bits), vec4u(1)), vec4u(1 << 24), a_bits < b_bits);
    var quotient = mantissa_of(a_bits) / divisor;
    var rest = mantissa_of(a_bits) % divisor;
    var digits = exponent_of(a_bits) - exponent;
    while any(digits > vec4u()) {
        // The rest has 24 bits, which leaves room for 8 more.
        let shift = min(digits, vec4u(8));
        quotient = (quotient << shift) + (rest << shift) / divisor;
        rest = (rest << shift) % divisor;
        digits -= shift;
    }
    let remainder = vec4f(rest) * 0x1p-23 * bitcast<vec4f>(exponent << vec4u(23));
    let is_regular = (max(a_bits, b_bits) < INFINITE_BITS) & (b_bits != vec4u());
    return Division(quotient, remainder, (rest != vec4u()) & ((a < vec4f()) != (b < vec4f())), is_regular);
}

fn floor_quotient(a: vec4f, b: vec4f) -> vec4f {
    let division = long_division(a, b);
    let exact = sign(a) * sign(b) * vec4f(division.quotient + vec4u(division.rounds_down));
    // A quotient that overflows 32 bits is a whole number as a float anyway.
    let rough = a / b;
    return select(floor(rough), exact, division.is_regular & (abs(rough) < vec4f(0x1p31)));
}

fn floor_remainder(a: vec4f, b: vec4f) -> vec4f {
    let division = long_division(a, b);
    let remainder = sign(a) * division.remainder + select(vec4f(), b, division.rounds_down);
    let is_defined = (magnitude_bits(a) < INFINITE_BITS) & (magnitude_bits(b) - 1 < INFINITE_BITS);
    return select(vec4f(numbers.nan), remainder, is_defined);
}
