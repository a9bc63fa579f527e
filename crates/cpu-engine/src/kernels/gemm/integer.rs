//! A tile of 8-bit products, summed in 32 bits.

use std::marker::PhantomData;

use ulna_core::layers::Clamp;

use super::tiles::{Kind, for_segments, for_tile, lines, starts};
use super::{IntegerEpilogue, IntegerOutput, PanelCall, QuantizedRow};
use crate::isa::{IntegerGemm, Prefetch};
use crate::simd::{MAX_LANES, Requantization, Simd, opaque, opaque_add};
use crate::unrolled;

pub struct Integer<S, P>(PhantomData<(S, P)>);

impl<S: Simd, P: IntegerGemm<S>> Kind for Integer<S, P> {
    type Vectors = S;
    type Epilogue = IntegerEpilogue;

    #[inline(always)]
    unsafe fn tile<const ROWS: usize, const VECTORS: usize>(
        s: S,
        call: &PanelCall<'_, IntegerEpilogue>,
        first: usize,
        prefetch: &mut Prefetch,
    ) {
        let (biases, stride) = (call.epilogue.biases, call.output_stride);
        // SAFETY: the caller vouches for the addresses.
        unsafe {
            let mut acc = [[s.load_i32(biases); VECTORS]; ROWS];
            macro_rules! start {
                ($reloads:expr) => {
                    let mut biases = biases;
                    for_tile!(row, vector => {
                        biases = if $reloads && vector == 0 { s.reloaded(biases) } else { biases };
                        acc[row][vector] = s.load_i32(biases.add(vector * S::LANES))
                    });
                };
            }
            // With a swizzle in each branch, the one without zero-point terms sees that all its rows are alike.
            if call.epilogue.zero_point_terms.is_null() {
                start!(P::K_BLOCK < 8);
                P::swizzle(&mut acc);
            } else {
                start!(false);
                let terms = call.epilogue.zero_point_terms.add(first * S::LANES);
                for_tile!(row, vector => {
                    acc[row][vector] = s.sub_i32(acc[row][vector], s.load_i32(terms.add(row * S::LANES)))
                });
                P::swizzle(&mut acc);
                opaque(0);
            }
            let mut weights = call.weights.cast::<i8>();
            for_segments!(segment in call => {
                weights = P::multiply(s, &mut acc, starts(call, first, segment), weights, call.k, prefetch);
            });
            if P::SATURATES {
                correct::<S, P, ROWS, VECTORS>(s, &mut acc, call, first, prefetch);
            }
            P::swizzle(&mut acc);
            let (requantization, encoded_scales) = match call.epilogue.output {
                IntegerOutput::Requantized(requantization, scales) => (requantization, scales),
                other => {
                    let output = lines::<i32, ROWS>(call.output, first, stride);
                    // Short vectors are dequantized from memory, by a loop that is the same code for every height.
                    let is_looped = S::LANES < MAX_LANES;
                    if is_looped || matches!(other, IntegerOutput::Accumulators) {
                        for_tile!(row, vector => s.store_i32(output[row].add(vector * S::LANES), acc[row][vector]));
                    }
                    if let IntegerOutput::Dequantized { rows: (rows, row_stride), columns, residual, clamp } = other {
                        let floats = Dequantizer {
                            rows: (rows.add(first * row_stride), row_stride),
                            columns,
                            residual: (!residual.is_null()).then(|| (residual.byte_add(first * stride), stride)),
                            clamp,
                        };
                        if is_looped {
                            for row in 0..opaque(ROWS) {
                                let (line, mut sums) = (*output.get_unchecked(row), acc[0]);
                                for vector in 0..VECTORS {
                                    sums[vector] = s.load_i32(line.add(vector * S::LANES));
                                }
                                floats.store_row(s, row, sums, line.cast());
                            }
                        } else {
                            unrolled!(row < ROWS => { floats.store_row(s, row, acc[row], output[row].cast()) });
                        }
                    }
                    return;
                }
            };
            let first_line = call.output.wrapping_add(first * stride).cast::<i8>();
            let mut scales = acc[0];
            for vector in 0..VECTORS {
                scales[vector] = s.load_i32(encoded_scales.add(vector * S::LANES));
            }
            // Four vectors are requantized into one, so narrow tiles go several rows at a time.
            macro_rules! store {
                ($requantization:expr) => {
                    // Each address is worked out between the vector instructions, beside which it can issue.
                    let mut line = first_line;
                    for group in 0..(ROWS * VECTORS).div_ceil(4) {
                        let (mut values, mut to) = ([scales[0]; 4], [line; 4]);
                        for slot in 0..4 {
                            let row = (4 * group + slot) / VECTORS;
                            if slot % VECTORS == 0 && (1..ROWS).contains(&row) {
                                line = opaque_add(line, stride).cast_mut();
                            }
                            values[slot] = s.rescale(acc[row.min(ROWS - 1)][slot % VECTORS], scales[slot % VECTORS]);
                            to[slot / VECTORS] = line;
                        }
                        s.store_i8x4::<VECTORS>(to, values, $requantization);
                    }
                };
            }
            // Converters choose the output's range so that a ReLU needs no clamp, and the compiler drops one that it knows.
            match requantization {
                Requantization { zero_point, min: i8::MIN, max: i8::MAX } if ROWS > 4 => {
                    store!(Requantization { zero_point, min: i8::MIN, max: i8::MAX });
                }
                _ => {
                    store!(requantization);
                }
            }
        }
    }
}

/// Adds the products of the weights that packing took out of the panel.
#[inline(always)]
unsafe fn correct<S: Simd, P: IntegerGemm<S>, const ROWS: usize, const VECTORS: usize>(
    s: S,
    acc: &mut [[S::I32; VECTORS]; ROWS],
    call: &PanelCall<'_, IntegerEpilogue>,
    first: usize,
    prefetch: &mut Prefetch,
) {
    // SAFETY: the caller vouches for the corrections, whose blocks lie within the segments.
    unsafe {
        let mut next = call.corrections;
        unrolled!(vector < VECTORS => {
            let mut column = [[acc[0][vector]]; ROWS];
            for row in 0..ROWS {
                column[row] = [acc[row][vector]];
            }
            let count = *next;
            next = next.add(1);
            for _ in 0..count {
                let offset = *call.segments.get_unchecked(*next as usize) + *next.add(1);
                next = P::multiply(s, &mut column, starts(call, first, offset), next.add(2).cast(), 4, prefetch).cast();
            }
            for row in 0..ROWS {
                acc[row][vector] = column[row][0];
            }
        });
    }
}

/// The fields of [`IntegerOutput::Dequantized`], from a tile's first row and column on.
struct Dequantizer {
    rows: (*const QuantizedRow, usize),
    columns: [*const f32; 4],
    /// With the bytes from one row to the next.
    residual: Option<(*const f32, usize)>,
    clamp: Clamp,
}

impl Dequantizer {
    /// Turns the accumulators of one of the tile's rows into floats.
    #[inline(always)]
    unsafe fn store_row<S: Simd, const VECTORS: usize>(&self, s: S, at: usize, acc: [S::I32; VECTORS], line: *mut f32) {
        let Self { rows: (rows, stride), columns: [sums, zero_points, scales, biases], residual, clamp } = *self;
        // SAFETY: the caller vouches for the addresses.
        unsafe {
            let row = *rows.add(at * stride);
            for vector in 0..VECTORS {
                let column = vector * S::LANES;
                let sum = s.mul_add(s.load(sums.add(column)), s.splat(row.negated_zero_point), s.to_f32(acc[vector]));
                let sum = s.mul_add(s.load(zero_points.add(column)), s.splat(row.negated_sum), sum);
                let scale = s.mul(s.load(scales.add(column)), s.splat(row.scale));
                let mut result = s.mul_add(sum, scale, s.load(biases.add(column)));
                if let Some((residual, stride)) = residual {
                    result = s.add(result, s.load(residual.byte_add(at * stride).add(column)));
                }
                s.store(line.add(column), s.clamp(result, clamp.min, clamp.max));
            }
        }
    }
}
