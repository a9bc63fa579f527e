// The element-wise functions that WGSL lacks, or leaves undefined for some arguments.

fn truth(holds: vec4<bool>) -> vec4f {
    return select(vec4f(), vec4f(1), holds);
}

fn sigmoid(x: vec4f) -> vec4f {
    return 1 / (1 + exp(min(-x, vec4f(88))));
}

// Some drivers work `tanh` out from `exp`, which overflows; near zero, that way also loses its precision.
fn stable_tanh(x: vec4f) -> vec4f {
    return select(tanh(limited(x, -10, 10)), x * (1 - x * x / 3), abs(x) < vec4f(0.01));
}

fn softplus(x: vec4f) -> vec4f {
    return max(x, vec4f()) + log(1 + exp(-abs(x)));
}

fn rectified(x: vec4f, slope: vec4f) -> vec4f {
    return select(x, slope * x, x < vec4f());
}

fn elu(x: vec4f, factor: f32) -> vec4f {
    return select(x, factor * (exp(x) - 1), x < vec4f());
}

fn hard_swish(x: vec4f) -> vec4f {
    return x * clamp(x + 3, vec4f(), vec4f(6)) * (1.0 / 6.0);
}

// The normal distribution's tail is from formula 7.1.26 of Abramowitz and Stegun, within 1.5e-7.
fn gelu(x: vec4f) -> vec4f {
    let t = 1 / (1 + 0.3275911 * 0.70710678 * abs(x));
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-0.5 * x * x);
    return x * select(1 - tail, tail, x < vec4f());
}

fn gelu_by_tanh(x: vec4f) -> vec4f {
    return x * sigmoid(1.59576912 * (x + 0.044715 * x * x * x));
}

fn power(base: vec4f, exponent: vec4f) -> vec4f {
    let at_zero = select(vec4f(), vec4f(numbers.infinity), exponent < vec4f());
    let size = select(pow(abs(base), exponent), at_zero, base == vec4f());
    let signed = select(size, -size, fract(exponent * 0.5) != vec4f());
    let of_negative = select(signed, vec4f(numbers.nan), fract(exponent) != vec4f());
    return select(select(size, of_negative, base < vec4f()), vec4f(1), exponent == vec4f());
}

fn angle(y: vec4f, x: vec4f) -> vec4f {
    return select(atan2(y, x), sign(y) * 1.57079633, x == vec4f());
}

fn whole_number(x: vec4f) -> vec4i {
    return select(select(vec4i(x), vec4i(0x7fffffff), x >= vec4f(0x1p31)), vec4i(), x != x);
}

fn negated(value: Longs, negate: vec4<bool>) -> Longs {
    let high = ~value.high + vec4i(value.low == vec4i());
    return Longs(select(value.low, -value.low, negate), select(value.high, high, negate));
}

fn long_of(x: vec4f) -> Longs {
    let size = select(trunc(abs(x)), vec4f(), x != x);
    let high = floor(size * 0x1p-32);
    let huge = size >= vec4f(0x1p63);
    // The greatest number is one less than the least one's negation.
    let low = select(vec4i(vec4u(size - high * 0x1p32)), -vec4i(x > vec4f()), huge);
    return negated(Longs(low, select(vec4i(high), vec4i(0x7fffffff) + vec4i(x < vec4f()), huge)), x < vec4f());
}

fn float_of(value: Longs) -> vec4f {
    let size = negated(value, value.high < vec4i());
    let magnitude = vec4f(vec4u(size.high)) * 0x1p32 + vec4f(vec4u(size.low));
    return select(magnitude, -magnitude, value.high < vec4i());
}
