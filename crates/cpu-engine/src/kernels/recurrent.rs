//! One timestep of an LSTM in integers, after its GEMVs. Errors would add up over time, so this gives the very
//! integers of [`Word16`], but without a branch and in 32-bit lanes, which the compiler vectorizes.

use ulna_core::semantics::fixed_point::{Multiplier, Word16};

/// Gates have this many integer bits before their function, and none after it.
pub const GATE_BITS: i32 = 3;
const ONE: i32 = Word16::ONE as i32;
const ONE_IN_Q2: i32 = 1 << 13;

/// What stays the same from one timestep to the next.
#[derive(Clone, Debug)]
pub struct IntegerCell {
    /// For the input gate unless it is coupled, then the forget, cell and output gates: the scales of the accumulators over
    /// the input and over the output state.
    pub gates: Vec<[Multiplier; 2]>,
    /// The integer bits of the cell state, and its greatest magnitude.
    pub cell_bits: i32,
    pub cell_limit: Option<i32>,
    /// From a product of two fractions to the stored output.
    pub output_factor: Multiplier,
    pub output_zero_point: i32,
}

/// Moves `cell` on, and writes the stored `output`. Both lists of accumulators hold one gate after the other.
#[inline(always)]
pub fn timestep(layer: &IntegerCell, direct: &mut [i32], recurrent: &[i32], cell: &mut [i32], output: &mut [i32]) {
    let accumulators = direct.chunks_exact_mut(cell.len()).zip(recurrent.chunks_exact(cell.len()));
    for (gate, ((direct, recurrent), [first, second])) in accumulators.zip(&layer.gates).enumerate() {
        for (sum, &other) in direct.iter_mut().zip(recurrent) {
            let partial = Word16::saturate(first.apply((*sum).into()));
            *sum = Word16::saturate(partial + second.apply(other.into())) as i32;
        }
        if gate + 2 == layer.gates.len() { tanhs(direct, GATE_BITS) } else { sigmoids(direct) }
    }
    let gate = |from_last: usize| &direct[(layer.gates.len() - 1 - from_last) * output.len()..][..output.len()];
    let [emit, candidate, keep] = [0, 1, 2].map(gate);
    if layer.gates.len() == 4 {
        output.copy_from_slice(gate(3));
    } else {
        super::elementwise::each(keep, output, |keep| ONE - keep);
    }
    let (least, greatest) = layer.cell_limit.map_or((-ONE - 1, ONE), |limit| (-limit, limit));
    for ((cell, admit), (keep, candidate)) in cell.iter_mut().zip(&*output).zip(keep.iter().zip(candidate)) {
        let sum = shift_right(*cell * keep, 15) + shift_right(candidate * admit, 15 + layer.cell_bits);
        *cell = sum.max(least).min(greatest);
    }
    output.copy_from_slice(cell);
    tanhs(output, layer.cell_bits);
    for (output, emit) in output.iter_mut().zip(emit) {
        let scaled = layer.output_factor.apply((emit * *output).into());
        *output = (scaled + i64::from(layer.output_zero_point)).clamp(-128, 127) as i32;
    }
}

/// [`Word16::sigmoid`] of each value.
#[inline(always)]
fn sigmoids(values: &mut [i32]) {
    for x in values {
        let upper = (2 * twice_over_one_plus(exp(-x.abs(), GATE_BITS))).min(ONE);
        let either = if *x > 0 { upper } else { ONE - upper };
        *x = if *x == 0 { 1 << 14 } else { either };
    }
}

/// [`Word16::tanh`] of each value.
#[inline(always)]
fn tanhs(values: &mut [i32], integer_bits: i32) {
    for x in values {
        *x = x.signum() * (4 * (twice_over_one_plus(exp(-x.abs(), integer_bits + 1)) - ONE_IN_Q2)).min(ONE);
    }
}

#[inline(always)]
fn multiply(a: i32, b: i32) -> i32 {
    (a * b + (1 << 14)) >> 15
}

/// Halves are rounded away from zero. The shift is at least 1.
#[inline(always)]
fn shift_right(value: i32, shift: i32) -> i32 {
    (value + (1 << (shift - 1)) - i32::from(value < 0)) >> shift
}

/// For `x < 0`.
#[inline(always)]
fn exp(x: i32, integer_bits: i32) -> i32 {
    const THIRD: i32 = 10923;
    /// `exp(-1/8)`
    const CENTRE: i32 = 28918;
    /// `exp(-1/4)`, `exp(-1/2)` and so on to `exp(-8)`. The next would be zero.
    const FACTORS: [i32; 6] = [25520, 19875, 12055, 4435, 600, 11];
    let fraction_bits = 13 - integer_bits;
    let rest = x | (-1 << fraction_bits);
    let t = (rest << integer_bits) + (1 << 12);
    let square = multiply(t, t);
    let higher = shift_right(multiply(square, square), 2) + multiply(square, t);
    let series = t + shift_right(multiply(higher, THIRD) + square, 1);
    let quarters = (rest - x) >> fraction_bits;
    let mut product = (CENTRE + multiply(CENTRE, series)).min(ONE);
    for bit in 0..FACTORS.len() {
        // Times 2¹⁵, a product stays as it is.
        product = multiply(product, if quarters >> bit & 1 == 1 { FACTORS[bit] } else { 1 << 15 });
    }
    if quarters >> FACTORS.len() == 0 { product } else { 0 }
}

#[inline(always)]
fn twice_over_one_plus(x: i32) -> i32 {
    /// 12/17 and -8/17, of the first guess.
    const LINE: [i32; 2] = [23130, -15420];
    let half = (x + ONE + 1) >> 1;
    let mut y = LINE[0] + multiply(half, LINE[1]);
    for _ in 0..3 {
        y += 4 * multiply(y, ONE_IN_Q2 - multiply(half, y));
    }
    y
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_is_squashed_as_by_the_reference() {
        let words: Vec<i32> = (-ONE - 1..=ONE).collect();
        let check = |kernel: &dyn Fn(&mut [i32]), reference: fn(i64, i32) -> i64, bits: i32| {
            let mut found = words.clone();
            kernel(&mut found);
            let wrong = words.iter().zip(found).find(|&(&x, found)| reference(x.into(), bits) != i64::from(found));
            assert_eq!(wrong, None, "with {bits} integer bits");
        };
        check(&sigmoids, Word16::sigmoid, GATE_BITS);
        for bits in 0..=6 {
            check(&|values| tanhs(values, bits), Word16::tanh, bits);
        }
    }
}
