//! GEMM microkernels: an instruction set's inner loop, between a bias and an epilogue.
//!
//! A microkernel computes tiles of `ROWS` (MR) by `VECTORS * LANES` (NR) results. There are no partial tiles: the last
//! one of a column or a row overlaps its neighbour, and writes the same values again.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use ulna_core::QuantParams;
use ulna_core::layers::Clamp;

use super::math;
use crate::element::{ElementType, Scalar};
use crate::floats::{Float as _, Floats};
use crate::isa::{FloatGemm, IntegerGemm, Prefetch};
use crate::simd::{MAX_LANES, Requantization, Simd, opaque, opaque_add};

/// The most columns of a microkernel.
pub const MAX_NR: usize = 4 * MAX_LANES;

/// How the weights of a GEMM are packed, and what they are multiplied with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PackedFormat {
    F32,
    F16,
    /// `f32` weights whose low halves are all zero, without those. They are multiplied in `f32`.
    Bf16,
    I8 {
        /// See [`IntegerGemm::Input`].
        input: ElementType,
        /// See [`IntegerGemm::K_BLOCK`].
        k_block: usize,
    },
}

impl PackedFormat {
    pub fn input_type(self) -> ElementType {
        match self {
            Self::F32 | Self::Bf16 => ElementType::F32,
            Self::F16 => ElementType::F16,
            Self::I8 { input, .. } => input,
        }
    }

    /// How many consecutive weights of one column lie side by side.
    pub fn k_block(self) -> usize {
        match self {
            Self::I8 { k_block, .. } => k_block,
            Self::Bf16 => 2,
            _ => 1,
        }
    }

    /// The bytes of so many weights.
    pub fn bytes(self, weights: usize) -> usize {
        match self {
            Self::F32 => 4 * weights,
            Self::F16 | Self::Bf16 => 2 * weights,
            Self::I8 { .. } => weights,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::I8 { .. })
    }
}

/// What becomes of a float result, after the residual is added.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation<Slopes> {
    None,
    Clamp(Clamp),
    /// Negative values are multiplied by their column's slope.
    Leaky(Slopes),
    HardSwish,
}

impl<Slopes> Activation<Slopes> {
    pub fn clamping(clamp: Clamp) -> Self {
        if clamp == Clamp::NONE { Self::None } else { Self::Clamp(clamp) }
    }

    /// The bounds, if it is at most a clamp.
    pub fn as_clamp(&self) -> Option<Clamp> {
        match self {
            Self::None => Some(Clamp::NONE),
            Self::Clamp(clamp) => Some(*clamp),
            _ => None,
        }
    }

    pub fn map<'a, T>(&'a self, function: impl FnOnce(&'a Slopes) -> T) -> Activation<T> {
        let Ok(mapped) = self.try_map(|slopes| Ok::<_, Infallible>(function(slopes)));
        mapped
    }

    pub fn try_map<'a, T, E>(&'a self, function: impl FnOnce(&'a Slopes) -> Result<T, E>) -> Result<Activation<T>, E> {
        Ok(match self {
            Self::None => Activation::None,
            Self::Clamp(clamp) => Activation::Clamp(*clamp),
            Self::Leaky(slopes) => Activation::Leaky(function(slopes)?),
            Self::HardSwish => Activation::HardSwish,
        })
    }
}

/// The arguments of a microkernel: some rows, one panel of weights, and an epilogue `E`.
#[derive(Clone, Copy)]
pub struct PanelCall<'a, E> {
    pub input: *const u8,
    /// The byte offset of each row.
    pub rows: &'a [u32],
    /// A row is made of segments of `k` elements, at these byte offsets.
    pub segments: &'a [u32],
    pub k: usize,
    pub weights: *const u8,
    pub output: *mut u8,
    /// The bytes from one row of results to the next.
    pub output_stride: usize,
    pub prefetch: Prefetch,
    pub epilogue: E,
}

/// Gives floats of the inputs' type. Biases and slopes are of that type too, and have one value for each column of the panel.
#[derive(Clone, Copy)]
pub struct FloatEpilogue {
    pub biases: *const u8,
    /// Null, or laid out as the results are.
    pub residual: *const u8,
    pub activation: Activation<*const u8>,
}

/// An epilogue that points at the values of some columns.
pub trait Columns: Copy {
    /// Moves on by so many columns, whose results have `size` bytes each.
    fn advance(&mut self, columns: usize, size: usize);
}

impl Columns for FloatEpilogue {
    #[inline(always)]
    fn advance(&mut self, columns: usize, size: usize) {
        let moved = |pointer: *const u8| if pointer.is_null() { pointer } else { pointer.wrapping_add(columns * size) };
        self.residual = moved(self.residual);
        if self.biases != NO_BIASES.as_ptr().cast() {
            self.biases = moved(self.biases);
        }
        if let Activation::Leaky(slopes) = &mut self.activation {
            *slopes = moved(*slopes);
        }
    }
}

impl Columns for IntegerEpilogue {
    #[inline(always)]
    fn advance(&mut self, count: usize, _: usize) {
        self.biases = self.biases.wrapping_add(count);
        match &mut self.output {
            IntegerOutput::Accumulators => {}
            IntegerOutput::Requantized(_, scales) => *scales = scales.wrapping_add(count),
            IntegerOutput::Dequantized { columns, residual, .. } => {
                columns
                    .iter_mut()
                    .chain((!residual.is_null()).then_some(residual))
                    .for_each(|values| *values = values.wrapping_add(count));
            }
        }
    }
}

/// The biases of every panel of a GEMM that has none.
pub static NO_BIASES: [f32; MAX_NR] = [0.0; MAX_NR];

#[derive(Clone, Copy)]
pub struct IntegerEpilogue {
    pub biases: *const i32,
    /// Null, or one vector for each row, which is subtracted from all its accumulators.
    pub zero_point_terms: *const i32,
    pub output: IntegerOutput,
}

#[derive(Clone, Copy)]
pub enum IntegerOutput {
    Accumulators,
    /// `i8`, with each column's [encoded](Simd::encode_scale) scale.
    Requantized(Requantization, *const i32),
    /// `f32`. The pointers are to the first row's quantization, which has a stride of 0 or 1, and to the columns' sums of
    /// weights, zero points, scales and biases.
    Dequantized {
        rows: (*const QuantizedRow, usize),
        columns: [*const f32; 4],
        /// Null, or laid out as the results are.
        residual: *const f32,
        clamp: Clamp,
    },
}

/// How a row of floats was quantized, in the form that the epilogue multiplies by.
#[derive(Clone, Copy, Debug, Default)]
pub struct QuantizedRow {
    scale: f32,
    negated_zero_point: f32,
    negated_sum: f32,
}

impl QuantizedRow {
    /// `sum` is that of the integers less their zero point. Only weights that have a zero point need it.
    pub fn new(params: QuantParams, sum: f32) -> Self {
        Self { scale: params.scale, negated_zero_point: -params.zero_point as f32, negated_sum: -sum }
    }
}

/// To call one, the processor must have its instructions, and every address that the call describes must be valid.
#[derive(Clone, Copy, Debug)]
pub enum EntryPoint {
    Float(unsafe fn(&PanelCall<'_, FloatEpilogue>)),
    Integer(unsafe fn(&PanelCall<'_, IntegerEpilogue>)),
}

/// A GEMM kernel for panels of one width.
#[derive(Clone, Copy, Debug)]
pub struct Microkernel {
    pub(crate) mr: usize,
    pub(crate) nr: usize,
    pub(crate) format: PackedFormat,
    pub(crate) entry: EntryPoint,
}

impl Microkernel {
    /// A float microkernel of `ROWS` rows, at least 4, by at most 4 `VECTORS`.
    pub const fn float<S: Floats, P: FloatGemm<S>, const ROWS: usize, const VECTORS: usize>() -> Self {
        let format = match S::Element::TYPE {
            ElementType::F32 if P::HAS_BF16_PAIRS => PackedFormat::Bf16,
            ElementType::F32 => PackedFormat::F32,
            ElementType::F16 => PackedFormat::F16,
            _ => panic!("float operands are f32 or f16"),
        };
        Self::new::<S>(ROWS, VECTORS, format, EntryPoint::Float(panel::<Float<S, P>, ROWS, VECTORS>))
    }

    /// An 8-bit microkernel of `ROWS` rows, at least 4, by 1, 2 or 4 `VECTORS`.
    pub const fn integer<S: Simd, P: IntegerGemm<S>, const ROWS: usize, const VECTORS: usize>() -> Self {
        assert!(4usize.is_multiple_of(VECTORS) && 8usize.is_multiple_of(P::K_BLOCK));
        let format = PackedFormat::I8 { input: P::Input::TYPE, k_block: P::K_BLOCK };
        Self::new::<S>(ROWS, VECTORS, format, EntryPoint::Integer(panel::<Integer<S, P>, ROWS, VECTORS>))
    }

    const fn new<S: Floats>(mr: usize, vectors: usize, format: PackedFormat, entry: EntryPoint) -> Self {
        assert!(mr >= 4 && vectors > 0 && S::LANES <= MAX_LANES && vectors * S::LANES <= MAX_NR);
        Self { mr, nr: vectors * S::LANES, format, entry }
    }
}

/// A kind of tile, at any height and width.
trait Kind {
    type Epilogue;

    /// Computes a whole number of tiles.
    unsafe fn tiles<const ROWS: usize, const VECTORS: usize>(
        call: &PanelCall<'_, Self::Epilogue>,
        rows: Range<usize>,
        prefetch: &mut Prefetch,
    );
}

struct Float<S, P>(PhantomData<(S, P)>);
struct Integer<S, P>(PhantomData<(S, P)>);

/// Covers the call's rows with tiles: full ones, and then the lowest that reach the rest.
unsafe fn panel<K: Kind, const ROWS: usize, const VECTORS: usize>(call: &PanelCall<'_, K::Epilogue>) {
    // SAFETY: the caller vouches for the processor and the addresses.
    unsafe {
        match call.rows.len() {
            1 => K::tiles::<1, VECTORS>(call, 0..1, &mut { call.prefetch }),
            count => cover::<K, ROWS, VECTORS>(call, count),
        }
    }
}

/// Apart, so that a GEMV does not pay for the registers that this saves.
#[inline(never)]
unsafe fn cover<K: Kind, const ROWS: usize, const VECTORS: usize>(call: &PanelCall<'_, K::Epilogue>, count: usize) {
    let mut prefetch = call.prefetch;
    // SAFETY: the caller vouches for the processor and the addresses, and each call below stays within `count` rows.
    unsafe {
        let mut done = count / ROWS * ROWS;
        if done > 0 {
            K::tiles::<ROWS, VECTORS>(call, 0..done, &mut prefetch);
        }
        while done < count {
            let left = count - done;
            if left > 4 && count > ROWS {
                return K::tiles::<ROWS, VECTORS>(call, count - ROWS..count, &mut prefetch);
            } else if left > 2 && count >= 4 {
                done = count.min(done + 4);
                K::tiles::<4, VECTORS>(call, done - 4..done, &mut prefetch);
            } else if left >= 2 {
                done += 2;
                K::tiles::<2, VECTORS>(call, done - 2..done, &mut prefetch);
            } else {
                return K::tiles::<1, VECTORS>(call, done..count, &mut prefetch);
            }
        }
    }
}

/// Calls `tile` with the first row of each tile.
#[inline(always)]
fn each_tile<const ROWS: usize>(rows: Range<usize>, prefetch: &mut Prefetch, tile: impl Fn(usize, &mut Prefetch)) {
    let (mut ahead, mut first) = (*prefetch, rows.start);
    while first < rows.end {
        tile(first, &mut ahead);
        first += ROWS;
    }
    *prefetch = ahead;
}

impl<S: Floats, P: FloatGemm<S>> Kind for Float<S, P> {
    type Epilogue = FloatEpilogue;

    unsafe fn tiles<const ROWS: usize, const VECTORS: usize>(
        call: &PanelCall<'_, Self::Epilogue>,
        rows: Range<usize>,
        prefetch: &mut Prefetch,
    ) {
        // SAFETY: the caller vouches for the processor and the addresses.
        unsafe {
            let s = S::assume();
            s.vectorize(
                #[inline(always)]
                move || {
                    each_tile::<ROWS>(
                        rows,
                        prefetch,
                        #[inline(always)]
                        |first, ahead| float_tile::<S, P, ROWS, VECTORS>(s, call, first, ahead),
                    );
                },
            );
        }
    }
}

impl<S: Simd, P: IntegerGemm<S>> Kind for Integer<S, P> {
    type Epilogue = IntegerEpilogue;

    unsafe fn tiles<const ROWS: usize, const VECTORS: usize>(
        call: &PanelCall<'_, Self::Epilogue>,
        rows: Range<usize>,
        prefetch: &mut Prefetch,
    ) {
        // SAFETY: the caller vouches for the processor and the addresses.
        unsafe {
            let s = S::assume();
            s.vectorize(
                #[inline(always)]
                move || {
                    each_tile::<ROWS>(
                        rows,
                        prefetch,
                        #[inline(always)]
                        |first, ahead| integer_tile::<S, P, ROWS, VECTORS>(s, call, first, ahead),
                    );
                },
            );
        }
    }
}

/// Where a segment of each of a tile's rows begins.
#[inline(always)]
unsafe fn starts<T, const ROWS: usize>(
    call: &PanelCall<'_, impl Sized>,
    first: usize,
    segment: u32,
) -> [*const T; ROWS] {
    let input = opaque_add(call.input, segment as usize);
    let offsets = opaque_add(call.rows.as_ptr(), first);
    let mut starts = [std::ptr::null(); ROWS];
    for row in 0..ROWS {
        // SAFETY: the tile lies within the rows.
        starts[row] = opaque_add(input, unsafe { *offsets.add(row) } as usize).cast();
    }
    starts
}

/// Where each of a tile's rows begins, in memory that is laid out as the results are.
#[inline(always)]
fn lines<T, const ROWS: usize>(start: *const u8, first: usize, stride: usize) -> [*mut T; ROWS] {
    let mut lines = [start.wrapping_add(first * stride).cast_mut().cast::<T>(); ROWS];
    for row in 1..ROWS {
        lines[row] = opaque_add(lines[row - 1].cast::<u8>(), stride).cast_mut().cast();
    }
    lines
}

/// Runs the body for each segment. There always is one, which the compiler need not test.
macro_rules! for_segments {
    ($segment:ident in $call:ident => $body:block) => {
        let mut next = $call.segments.as_ptr();
        loop {
            let $segment = *next;
            $body
            next = next.add(1);
            if next == $call.segments.as_ptr_range().end {
                break;
            }
        }
    };
}

/// Runs the body for each vector of a tile.
macro_rules! for_tile {
    ($row:ident, $vector:ident => $body:expr) => {
        for $row in 0..ROWS {
            for $vector in 0..VECTORS {
                $body;
            }
        }
    };
}

#[inline(always)]
unsafe fn float_tile<S: Floats, P: FloatGemm<S>, const ROWS: usize, const VECTORS: usize>(
    s: S,
    call: &PanelCall<'_, FloatEpilogue>,
    first: usize,
    prefetch: &mut Prefetch,
) {
    let (biases, stride) = (call.epilogue.biases.cast::<S::Element>(), call.output_stride);
    // SAFETY: the caller vouches for the addresses.
    unsafe {
        let mut acc = [[s.splat(0.0); VECTORS]; ROWS];
        let mut biases = biases;
        for row in &mut acc {
            biases = s.reloaded(biases);
            for vector in 0..VECTORS {
                row[vector] = s.load(biases.add(vector * S::LANES));
            }
        }
        match S::Element::STRETCH {
            Some(stretch) => multiply_in_stretches::<S, P, ROWS, VECTORS>(s, &mut acc, call, first, stretch, prefetch),
            None => {
                let mut weights = call.weights.cast();
                for_segments!(segment in call => {
                    weights = P::multiply(s, &mut acc, starts(call, first, segment), weights, call.k, prefetch);
                });
            }
        }
        if !call.epilogue.residual.is_null() {
            let residual = lines::<S::Element, ROWS>(call.epilogue.residual, first, stride);
            for_tile!(row, vector => {
                acc[row][vector] = s.add(acc[row][vector], s.load(residual[row].add(vector * S::LANES)))
            });
        }
        let output = lines::<S::Element, ROWS>(call.output, first, stride);
        macro_rules! store {
            ($sum:ident, $vector:ident => $result:expr) => {
                for_tile!(row, $vector => {
                    let $sum = acc[row][$vector];
                    s.store(output[row].add($vector * S::LANES), $result)
                })
            };
        }
        match call.epilogue.activation {
            Activation::None => store!(sum, vector => sum),
            Activation::Clamp(Clamp::RELU) => store!(sum, vector => s.max(s.splat(0.0), sum)),
            Activation::Clamp(Clamp { min, max }) => store!(sum, vector => s.clamp(sum, min, max)),
            Activation::HardSwish => store!(sum, vector => math::hard_swish(s, sum)),
            Activation::Leaky(slopes) => {
                store!(sum, vector => math::leaky(s, sum, s.load(slopes.cast::<S::Element>().add(vector * S::LANES))))
            }
        }
    }
}

/// Sums at most `stretch` products at a time, and then those sums. Each addition then rounds a short sum.
#[inline(always)]
unsafe fn multiply_in_stretches<S: Floats, P: FloatGemm<S>, const ROWS: usize, const VECTORS: usize>(
    s: S,
    acc: &mut [[S::Vector; VECTORS]; ROWS],
    call: &PanelCall<'_, FloatEpilogue>,
    first: usize,
    stretch: usize,
    prefetch: &mut Prefetch,
) {
    let mut room = MaybeUninit::<[[S::Vector; VECTORS]; ROWS]>::uninit();
    // The tile takes every register, so the totals must stay in memory.
    let totals = opaque_add(room.as_mut_ptr(), 0).cast_mut();
    let (mut weights, mut taken, mut has_totals) = (call.weights.cast(), 0, false);
    // SAFETY: the caller vouches for the addresses, and the totals are read only once they have been written.
    unsafe {
        for_segments!(segment in call => {
            let (mut left, mut start) = (call.k, segment);
            loop {
                let count = left.min(stretch);
                taken += count;
                if taken > stretch {
                    if has_totals {
                        for_tile!(row, vector => (*totals)[row][vector] = s.add((*totals)[row][vector], acc[row][vector]));
                    } else {
                        totals.write(*acc);
                    }
                    (*acc, taken, has_totals) = ([[s.splat(0.0); VECTORS]; ROWS], count, true);
                }
                weights = P::multiply(s, acc, starts(call, first, start), weights, count, prefetch);
                left -= count;
                if left == 0 {
                    break;
                }
                start += (stretch * size_of::<S::Element>()) as u32;
            }
        });
        if has_totals {
            for_tile!(row, vector => acc[row][vector] = s.add(acc[row][vector], (*totals)[row][vector]));
        }
    }
}

#[inline(always)]
unsafe fn integer_tile<S: Simd, P: IntegerGemm<S>, const ROWS: usize, const VECTORS: usize>(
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
        P::swizzle(&mut acc);
        let output = lines::<i8, ROWS>(call.output, first, stride);
        let (requantization, encoded_scales) = match call.epilogue.output {
            IntegerOutput::Requantized(requantization, scales) => (requantization, scales),
            other => {
                for_tile!(row, vector => {
                    s.store_i32(output[row].cast::<i32>().add(vector * S::LANES), acc[row][vector])
                });
                if let IntegerOutput::Dequantized { rows: (rows, stride), columns, residual, clamp } = other {
                    let rows = (rows.add(first * stride), stride);
                    let residual = (!residual.is_null())
                        .then(|| (residual.byte_add(first * call.output_stride), call.output_stride));
                    dequantize::<S, VECTORS>(s, &output, rows, columns, residual, clamp);
                }
                return;
            }
        };
        let mut scales = acc[0];
        for vector in 0..VECTORS {
            scales[vector] = s.load_i32(encoded_scales.add(vector * S::LANES));
        }
        // Four vectors are requantized into one, so narrow tiles go several rows at a time.
        macro_rules! store {
            ($requantization:expr) => {
                for group in 0..(ROWS * VECTORS).div_ceil(4) {
                    let (mut values, mut to) = ([scales[0]; 4], [output[0]; 4]);
                    for slot in 0..4 {
                        let row = ((4 * group + slot) / VECTORS).min(ROWS - 1);
                        values[slot] = s.rescale(acc[row][slot % VECTORS], scales[slot % VECTORS]);
                        to[slot / VECTORS] = output[row];
                    }
                    s.store_i8x4::<VECTORS>(to, values, $requantization);
                }
            };
        }
        // Converters choose the output's range so that a ReLU needs no clamp, and the compiler drops one that it knows.
        match requantization {
            Requantization { zero_point, min: i8::MIN, max: i8::MAX } if ROWS > 4 => {
                store!(Requantization { zero_point, min: i8::MIN, max: i8::MAX })
            }
            _ => store!(requantization),
        }
    }
}

/// Turns a tile of accumulators, which is still in the first-level cache, into floats. As a loop it needs none of the
/// tile's registers, and is the same code for every height.
#[inline(always)]
unsafe fn dequantize<S: Simd, const VECTORS: usize>(
    s: S,
    lines: &[*mut i8],
    (rows, stride): (*const QuantizedRow, usize),
    [sums, zero_points, scales, biases]: [*const f32; 4],
    residual: Option<(*const f32, usize)>,
    clamp: Clamp,
) {
    for at in 0..opaque(lines.len()) {
        // SAFETY: the caller vouches for the addresses, and `opaque` gives its argument.
        unsafe {
            let (line, row) = (lines.get_unchecked(at).cast::<f32>(), *rows.add(at * stride));
            for vector in 0..VECTORS {
                let column = vector * S::LANES;
                let raw = s.to_f32(s.load_i32(line.add(column).cast()));
                let sum = s.mul_add(s.load(sums.add(column)), s.splat(row.negated_zero_point), raw);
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
