//! The tiles of a matrix product: an instruction set's inner loop, between a bias and an epilogue.
//!
//! A tile has no edges. The last tile of a column or a row overlaps its neighbour, and writes the same values again.

use std::marker::PhantomData;
use std::ops::Range;

use ulna_core::layers::Clamp;

use super::math;
use crate::{FloatProduct, IntegerProduct, Isa, Narrowing, Prefetch, opaque, stepped};

/// What becomes of a float result, after the residual is added.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    None,
    Clamp(Clamp),
    /// Negative values are multiplied by their column's factor.
    Leaky,
    HardSwish,
}

/// What becomes of a tile's sums.
#[derive(Clone, Copy, Debug)]
pub enum Finish {
    Float(Activation),
    /// Integers are multiplied by their column's factor and narrowed.
    Requantize(Narrowing),
    /// Integers are stored as they are.
    Sums,
}

/// The product of some rows with one panel of columns.
pub struct PanelProduct<'a> {
    pub input: *const u8,
    /// The byte offset of each row.
    pub rows: &'a [u32],
    /// A row is made of segments of `depth` elements, at these byte offsets.
    pub segments: &'a [u32],
    pub depth: usize,
    /// Each column's bias, then each column's factor, then the weights.
    pub panel: *const u8,
    pub output: *mut u8,
    /// The bytes from one row of results to the next.
    pub pitch: usize,
    /// Null, or floats to add, laid out as the results are; or one vector of integers for each row, to subtract.
    pub extra: *const u8,
    pub finish: Finish,
    pub prefetch: Prefetch,
}

/// What a tile multiplies. Sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Operands {
    pub weight_size: usize,
    pub input_size: usize,
    /// See [`IntegerProduct::DEPTH_STEP`].
    pub step: usize,
    /// See [`IntegerProduct::INPUT_OFFSET`].
    pub input_offset: i32,
}

/// A kernel for panels of one width.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// The same for all tiles of a list.
    pub(crate) operands: Operands,
    /// The processor must have the instruction set, and every address that the product describes must be valid.
    pub(crate) run: unsafe fn(&PanelProduct<'_>),
}

impl Tile {
    /// A float tile of `ROWS` rows, at least 4, by `VECTORS` vectors.
    pub const fn float<S: Isa, P: FloatProduct<S>, const ROWS: usize, const VECTORS: usize>() -> Self {
        let size = size_of::<P::Operand>();
        let operands = Operands { weight_size: size, input_size: size, step: 1, input_offset: 0 };
        Self { rows: ROWS, columns: VECTORS * S::LANES, operands, run: panel::<Float<S, P>, ROWS, VECTORS> }
    }

    /// An 8-bit tile of `ROWS` rows, at least 4, by 1, 2 or 4 vectors.
    pub const fn integer<S: Isa, P: IntegerProduct<S>, const ROWS: usize, const VECTORS: usize>() -> Self {
        assert!(4usize.is_multiple_of(VECTORS));
        let input_size = size_of::<P::Input>();
        let operands = Operands { weight_size: 1, input_size, step: P::DEPTH_STEP, input_offset: P::INPUT_OFFSET };
        Self { rows: ROWS, columns: VECTORS * S::LANES, operands, run: panel::<Integer<S, P>, ROWS, VECTORS> }
    }
}

/// A kind of tile, at any height and width.
trait Kind {
    /// Computes a whole number of tiles.
    unsafe fn tiles<const ROWS: usize, const VECTORS: usize>(
        product: &PanelProduct<'_>,
        rows: Range<usize>,
        prefetch: &mut Prefetch,
    );
}

struct Float<S, P>(PhantomData<(S, P)>);
struct Integer<S, P>(PhantomData<(S, P)>);

unsafe fn panel<K: Kind, const ROWS: usize, const VECTORS: usize>(product: &PanelProduct<'_>) {
    let count = product.rows.len();
    let mut prefetch = product.prefetch;
    // SAFETY: the caller vouches for the processor and the addresses, and each call below stays within `count` rows.
    unsafe {
        let mut done = count / ROWS * ROWS;
        if done > 0 {
            K::tiles::<ROWS, VECTORS>(product, 0..done, &mut prefetch);
        }
        while done < count {
            let left = count - done;
            if left > 4 && count > ROWS {
                return K::tiles::<ROWS, VECTORS>(product, count - ROWS..count, &mut prefetch);
            } else if left > 2 && count >= 4 {
                done = count.min(done + 4);
                K::tiles::<4, VECTORS>(product, done - 4..done, &mut prefetch);
            } else if left >= 2 {
                done += 2;
                K::tiles::<2, VECTORS>(product, done - 2..done, &mut prefetch);
            } else {
                return K::tiles::<1, VECTORS>(product, done..count, &mut prefetch);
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

impl<S: Isa, P: FloatProduct<S>> Kind for Float<S, P> {
    unsafe fn tiles<const ROWS: usize, const VECTORS: usize>(
        product: &PanelProduct<'_>,
        rows: Range<usize>,
        prefetch: &mut Prefetch,
    ) {
        // SAFETY: the caller vouches for the processor and the addresses.
        unsafe {
            let s = S::assume();
            P::vectorize(
                s,
                #[inline(always)]
                move || {
                    each_tile::<ROWS>(
                        rows,
                        prefetch,
                        #[inline(always)]
                        |first, ahead| float_tile::<S, P, ROWS, VECTORS>(s, product, first, ahead),
                    );
                },
            );
        }
    }
}

impl<S: Isa, P: IntegerProduct<S>> Kind for Integer<S, P> {
    unsafe fn tiles<const ROWS: usize, const VECTORS: usize>(
        product: &PanelProduct<'_>,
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
                        |first, ahead| integer_tile::<S, P, ROWS, VECTORS>(s, product, first, ahead),
                    );
                },
            );
        }
    }
}

/// Where a segment of each of a tile's rows begins.
#[inline(always)]
unsafe fn starts<T, const ROWS: usize>(product: &PanelProduct<'_>, first: usize, segment: u32) -> [*const T; ROWS] {
    let input = stepped(product.input, segment as usize);
    let offsets = stepped(product.rows.as_ptr(), first);
    let mut starts = [std::ptr::null(); ROWS];
    for row in 0..ROWS {
        // SAFETY: the tile lies within the rows.
        starts[row] = stepped(input, unsafe { *offsets.add(row) } as usize).cast();
    }
    starts
}

/// Where each of a tile's rows begins, in memory that is laid out as the results are.
#[inline(always)]
fn lines<T, const ROWS: usize>(start: *const u8, first: usize, pitch: usize) -> [*mut T; ROWS] {
    let mut lines = [start.wrapping_add(first * pitch).cast_mut().cast::<T>(); ROWS];
    for row in 1..ROWS {
        lines[row] = stepped(lines[row - 1].cast::<u8>(), pitch).cast_mut().cast();
    }
    lines
}

/// Runs the body for each segment. There always is one, which the compiler need not test.
macro_rules! for_segments {
    ($segment:ident in $product:ident => $body:block) => {
        let mut next = $product.segments.as_ptr();
        loop {
            let $segment = *next;
            $body
            next = next.add(1);
            if next == $product.segments.as_ptr_range().end {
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
unsafe fn float_tile<S: Isa, P: FloatProduct<S>, const ROWS: usize, const VECTORS: usize>(
    s: S,
    product: &PanelProduct<'_>,
    first: usize,
    prefetch: &mut Prefetch,
) {
    let (columns, pitch) = (VECTORS * S::LANES, product.pitch);
    // SAFETY: the caller vouches for the addresses.
    unsafe {
        let biases = product.panel.cast::<f32>();
        let mut sums = [[s.splat(0.0); VECTORS]; ROWS];
        for_tile!(row, vector => sums[row][vector] = s.load(biases.add(vector * S::LANES)));
        let mut weights = biases.add(2 * columns).cast();
        for_segments!(segment in product => {
            weights = P::multiply(s, &mut sums, starts(product, first, segment), weights, product.depth, prefetch);
        });
        if !product.extra.is_null() {
            let residual = lines::<f32, ROWS>(product.extra, first, pitch);
            for_tile!(row, vector => {
                sums[row][vector] = s.add(sums[row][vector], s.load(residual[row].add(vector * S::LANES)))
            });
        }
        let output = lines::<f32, ROWS>(product.output, first, pitch);
        macro_rules! store {
            ($sum:ident, $vector:ident => $result:expr) => {
                for_tile!(row, $vector => {
                    let $sum = sums[row][$vector];
                    s.store(output[row].add($vector * S::LANES), $result)
                })
            };
        }
        match product.finish {
            Finish::Float(Activation::Clamp(Clamp::RELU)) => store!(sum, vector => s.max(s.splat(0.0), sum)),
            Finish::Float(Activation::Clamp(Clamp { min, max })) => store!(sum, vector => s.clamp(sum, min, max)),
            Finish::Float(Activation::HardSwish) => store!(sum, vector => math::hard_swish(s, sum)),
            Finish::Float(Activation::Leaky) => {
                store!(sum, vector => math::leaky(s, sum, s.load(biases.add(columns + vector * S::LANES))));
            }
            _ => store!(sum, vector => sum),
        }
    }
}

#[inline(always)]
unsafe fn integer_tile<S: Isa, P: IntegerProduct<S>, const ROWS: usize, const VECTORS: usize>(
    s: S,
    product: &PanelProduct<'_>,
    first: usize,
    prefetch: &mut Prefetch,
) {
    let (columns, pitch) = (VECTORS * S::LANES, product.pitch);
    // SAFETY: the caller vouches for the addresses.
    unsafe {
        let biases = product.panel.cast::<i32>();
        let mut sums = [[s.load_i32(biases); VECTORS]; ROWS];
        for_tile!(row, vector => sums[row][vector] = s.load_i32(biases.add(vector * S::LANES)));
        // With a swizzle in each branch, the one without row terms sees that all its rows are alike.
        if product.extra.is_null() {
            P::swizzle(&mut sums);
        } else {
            let terms = product.extra.cast::<i32>().add(first * S::LANES);
            for_tile!(row, vector => {
                sums[row][vector] = s.sub_i32(sums[row][vector], s.load_i32(terms.add(row * S::LANES)))
            });
            P::swizzle(&mut sums);
            opaque(0);
        }
        let mut weights = biases.add(2 * columns).cast::<i8>();
        for_segments!(segment in product => {
            weights = P::multiply(s, &mut sums, starts(product, first, segment), weights, product.depth, prefetch);
        });
        P::swizzle(&mut sums);
        let output = lines::<i8, ROWS>(product.output, first, pitch);
        let Finish::Requantize(narrowing) = product.finish else {
            for_tile!(row, vector => {
                s.store_i32(output[row].cast::<i32>().add(vector * S::LANES), sums[row][vector])
            });
            return;
        };
        let mut scales = sums[0];
        for vector in 0..VECTORS {
            scales[vector] = s.load_i32(biases.add(columns + vector * S::LANES));
        }
        // Four vectors narrow into one, so narrow tiles go several rows at a time.
        for group in 0..(ROWS * VECTORS).div_ceil(4) {
            let (mut values, mut to) = ([scales[0]; 4], [output[0]; 4]);
            for slot in 0..4 {
                let row = ((4 * group + slot) / VECTORS).min(ROWS - 1);
                values[slot] = s.rescale(sums[row][slot % VECTORS], scales[slot % VECTORS]);
                to[slot / VECTORS] = output[row];
            }
            s.store_i8x4::<VECTORS>(to, values, narrowing);
        }
    }
}
