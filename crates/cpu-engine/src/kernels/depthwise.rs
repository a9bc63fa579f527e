//! Output rows of a depthwise convolution.
//!
//! The loop keeps a block of neighbouring output pixels in registers, so that each loaded pixel serves every tap that
//! meets it. What a tap is made of is left to [`Taps`].

use std::hint::select_unpredictable;
use std::ops::Range;

use ulna_core::layers::Clamp;

use crate::{ElementType, Floats, Requantization, Scalar, TapFormat, Taps, opaque, opaque_add, unrolled};

/// The most filter rows that a depthwise convolution may have.
pub const MOST_ROWS: usize = 32;

/// The pixels of a full block. With five weights and a loaded pixel, their accumulators fit AVX2's 16 registers.
const BLOCK: usize = 8;
/// [`Taps::store`] takes this many pixels, and [`Taps::pixel`] up to this many rows.
const AT_ONCE: usize = 4;

/// One row of results, or several that follow each other. Lengths are in pixels.
pub struct DepthwiseRows<'a> {
    /// For each row of results, the input row under each filter row. Above and below the image it is `padding`.
    pub rows: &'a [&'a [u8]],
    /// The filter's rows, padded to whole groups.
    pub height: usize,
    /// That of a row of results.
    pub width: usize,
    /// A row that holds the zero point.
    pub padding: &'a [u8],
    /// Those of the slice.
    pub weights: &'a [u8],
    pub output: &'a mut [u8],
    pub channels: usize,
    /// The channels to compute: at least one group, from the start of one.
    pub slice: Range<usize>,
    pub columns: usize,
    pub stride: usize,
    pub dilation: usize,
    pub left_padding: usize,
    pub clamp: Clamp,
    pub requantization: Requantization,
}

/// Evenly spaced output pixels. Distances are in bytes.
#[derive(Clone, Copy)]
struct Run {
    count: usize,
    /// From the start of an input row to the first tap of the first pixel.
    input: isize,
    /// Between loaded pixels.
    input_stride: isize,
    /// How many times the filter columns of the kernel are repeated along a filter row, and how far apart.
    repeats: usize,
    repeat_stride: isize,
    output: usize,
    output_stride: usize,
}

/// The loop for one kind of [`Taps`].
#[derive(Clone, Copy)]
pub struct DepthwiseKernel {
    pub(crate) format: TapFormat,
    /// That of inputs and results.
    pub(crate) element_type: ElementType,
    pub(crate) row: fn(&mut DepthwiseRows<'_>),
}

impl DepthwiseKernel {
    /// The kernel on some vectors.
    pub fn new<S: Floats, T: Taps<S>>(_proof: S) -> Self {
        const { assert!(T::FORMAT.rows == 1 || !T::WALKS_POINTER) };
        let row = |row: &mut DepthwiseRows<'_>| {
            // SAFETY: this function is reached only through a kernel that was made from a proof.
            let s = unsafe { S::assume() };
            s.vectorize(
                #[inline(always)]
                move || filter_row::<S, T>(s, row),
            );
        };
        Self { format: T::FORMAT, element_type: T::Element::TYPE, row }
    }
}

#[inline(always)]
fn filter_row<S: Floats, T: Taps<S>>(s: S, row: &mut DepthwiseRows<'_>) {
    let format = T::FORMAT;
    let pixel = row.channels * size_of::<T::Element>();
    let group_bytes = format.group_bytes(row.height, row.columns);
    assert!(row.slice.len() >= format.channels && row.slice.end <= row.channels);
    assert!(row.height.is_multiple_of(format.rows) && row.rows.len().is_multiple_of(row.height));
    assert!(row.output.len() == row.rows.len() / row.height * row.width * pixel);
    assert!(row.weights.len() == row.slice.len().div_ceil(format.channels) * group_bytes);
    assert!(row.padding.len().is_multiple_of(pixel) && row.rows.iter().all(|input| input.len() == row.padding.len()));
    assert!(!row.padding.is_empty() && !row.rows.is_empty() && row.columns > 0 && row.stride > 0 && row.dilation > 0);
    assert!(row.weights.as_ptr().cast::<i32>().is_aligned());

    let (width, pixel_stride) = (row.width, pixel as isize);
    let (stride, dilation) = (row.stride as isize, row.dilation as isize);
    let input = -(row.left_padding as isize) * pixel_stride;
    let dense = Run {
        count: width,
        input,
        input_stride: pixel_stride,
        repeats: 1,
        repeat_stride: 0,
        output: 0,
        output_stride: pixel,
    };
    // SAFETY: the lengths were checked above, every run stays within `width`, and loads are checked against the row.
    unsafe {
        // Filters 3 and 5 wide, and in `f32` 7, have kernels that share loads between neighbours. Any other goes tap by tap.
        match (row.columns, stride, dilation) {
            (3, 2, 1) => run::<S, T, 3, 2>(s, row, dense),
            (5, 2, 1) => run::<S, T, 5, 2>(s, row, dense),
            (7, 1, 1) if const { size_of::<T::Element>() == 4 } && width >= 7 => run::<S, T, 7, 1>(s, row, dense),
            // With a dilation, every so many pixels form an undilated convolution of their own.
            (3 | 5, 1, _) => {
                for phase in 0..row.dilation.min(width) {
                    let pixels = Run {
                        count: (width - phase).div_ceil(row.dilation),
                        input: input + phase as isize * pixel_stride,
                        input_stride: dilation * pixel_stride,
                        output: phase * pixel,
                        output_stride: row.dilation * pixel,
                        ..dense
                    };
                    if row.columns == 3 { run::<S, T, 3, 1>(s, row, pixels) } else { run::<S, T, 5, 1>(s, row, pixels) }
                }
            }
            _ => {
                let pixels = Run {
                    input_stride: stride * pixel_stride,
                    repeats: row.columns,
                    repeat_stride: dilation * pixel_stride,
                    ..dense
                };
                run::<S, T, 1, 1>(s, row, pixels);
            }
        }
    }
}

/// The pixels of the next block, when `left` of a run's `count` are still to do. Kernels exist for 1, and for 4 to
/// [`BLOCK`]. A block that is too long overlaps the one before it, so the choice keeps that repeated work small.
#[inline(always)]
fn block_size(left: usize, count: usize) -> usize {
    match left {
        _ if left == 1 || count < 4 => 1,
        _ if left <= 4 => 4,
        // Two blocks cover these with at most one pixel to spare.
        5 | 9 | 10 => 5,
        6 | 11 | 12 => 6,
        // Blocks of 7 do the same for these: the widths of the late layers of a network for 224×224 images.
        7 | 13 | 14 | 21 | 28 => 7,
        _ => BLOCK,
    }
}

/// The same for a filter 7 wide, on at least 7 pixels. Its loops are long, so it has only three of them.
#[inline(always)]
fn wide_block_size(left: usize) -> usize {
    match left {
        1 => 1,
        _ if left.div_ceil(7) == left.div_ceil(BLOCK) => 7,
        _ => BLOCK,
    }
}

/// Covers a run with blocks of pixels, in each row of results. The last block may overlap its neighbour.
#[inline(always)]
unsafe fn run<S: Floats, T: Taps<S>, const COLUMNS: usize, const STRIDE: usize>(
    s: S,
    row: &mut DepthwiseRows<'_>,
    run: Run,
) {
    let mut done = 0;
    while done < run.count {
        let left = run.count - done;
        let size = if COLUMNS == 7 { wide_block_size(left) } else { block_size(left, run.count) };
        let mut first = done.min(run.count - size);
        let start = |first: usize| run.input + (first * STRIDE) as isize * run.input_stride;
        // How many blocks from here on have all their taps within the row, but for those of the margins.
        let margin = (COLUMNS / 2) as isize * run.input_stride;
        let reach = ((size - 1) * STRIDE + COLUMNS - 1) as isize * run.input_stride
            + (run.repeats - 1) as isize * run.repeat_stride;
        let room = row.padding.len() as isize - start(first) - reach + margin;
        let inside = match usize::try_from(room) {
            Ok(1..) if start(first) + margin < 0 => 0,
            Ok(room @ 1..) if size == BLOCK => {
                room.div_ceil(BLOCK * STRIDE * run.input_stride as usize).min((left / BLOCK).max(1))
            }
            Ok(1..) => 1,
            _ => 0,
        };
        // Filters with margins seldom have more padding than those, and then go pixel by pixel.
        let size = if inside == 0 && COLUMNS > 1 { 1 } else { size };
        if size == 1 {
            first = done;
        }
        let mut blocks =
            Run { count: inside.max(1), input: start(first), output: run.output + first * run.output_stride, ..run };
        macro_rules! blocks_of {
            ($pixels:expr) => {
                if const { COLUMNS > 1 } {
                    run_blocks::<S, T, COLUMNS, STRIDE, { $pixels }, false>(s, row, &blocks)
                } else {
                    run_blocks::<S, T, COLUMNS, STRIDE, { $pixels }, true>(s, row, &blocks)
                }
            };
        }
        let all_rows = row.rows;
        let mut rest = all_rows;
        while let Some((rows, later)) = rest.split_at_checked(row.height) {
            (row.rows, rest) = (rows, later);
            // SAFETY: the blocks lie within the run, and taps go unchecked only if they are inside the row.
            unsafe {
                match size {
                    BLOCK if inside > 0 => run_blocks::<S, T, COLUMNS, STRIDE, BLOCK, false>(s, row, &blocks),
                    BLOCK => blocks_of!(BLOCK),
                    7 => blocks_of!(7),
                    6 => blocks_of!(6),
                    5 => blocks_of!(5),
                    4 => blocks_of!(4),
                    _ => run_blocks::<S, T, COLUMNS, STRIDE, 1, true>(s, row, &blocks),
                }
            }
            blocks.output += row.width * row.channels * size_of::<T::Element>();
        }
        row.rows = all_rows;
        done = first + blocks.count * size;
    }
}

/// Computes `run.count` blocks of `PIXELS` pixels, in a single row. At an `EDGE` any tap may be padding, and else only those of the margins:
/// the first and the last `COLUMNS / 2` pixels that are loaded.
#[inline(always)]
unsafe fn run_blocks<
    S: Floats,
    T: Taps<S>,
    const COLUMNS: usize,
    const STRIDE: usize,
    const PIXELS: usize,
    const EDGE: bool,
>(
    s: S,
    row: &mut DepthwiseRows<'_>,
    run: &Run,
) {
    s.vectorize(
        #[inline(always)]
        move || {
            let mut input = run.input;
            let mut output = row.output.as_mut_ptr().wrapping_add(run.output);
            let (run, row) = (*run, DepthwiseRows { output: &mut [], slice: row.slice.clone(), ..*row });
            for _ in 0..if PIXELS == BLOCK { run.count } else { 1 } {
                let mut packed = row.weights.as_ptr();
                super::for_vectors!(channel in row.slice.end - row.slice.start, T::FORMAT.channels => {
                    let offset = (row.slice.start + channel) * size_of::<T::Element>();
                    // SAFETY: the caller vouches for the blocks.
                    packed = unsafe {
                        let (input, output) = (input + offset as isize, output.add(offset));
                        block::<S, T, COLUMNS, STRIDE, PIXELS, EDGE>(s, &row, &run, packed, input, output)
                    };
                });
                input += (PIXELS * STRIDE) as isize * run.input_stride;
                output = output.wrapping_add(PIXELS * run.output_stride);
            }
        },
    );
}

/// Computes one group of channels of one block, and returns the end of its weights.
#[inline(always)]
unsafe fn block<
    S: Floats,
    T: Taps<S>,
    const COLUMNS: usize,
    const STRIDE: usize,
    const PIXELS: usize,
    const EDGE: bool,
>(
    s: S,
    row: &DepthwiseRows<'_>,
    run: &Run,
    header: *const u8,
    input: isize,
    mut output: *mut u8,
) -> *const u8 {
    // SAFETY: the weights and the output were checked. Loads are checked here, or else by the caller.
    unsafe {
        let (mut acc, mut biases) = ([T::start(s, header); PIXELS], header);
        for pixel in 1..PIXELS {
            biases = s.reloaded(biases);
            acc[pixel] = T::start(s, biases);
        }
        let mut packed = header.add(T::FORMAT.header_bytes());
        let mut group = row.rows.as_ptr();
        loop {
            let mut rows = [std::ptr::null::<u8>(); AT_ONCE];
            for member in 0..T::FORMAT.rows {
                rows[member] = (*group.add(member)).as_ptr();
            }
            for repeat in 0..if COLUMNS == 1 { run.repeats } else { 1 } {
                let mut weights = [T::weights(s, packed); COLUMNS];
                for column in 1..COLUMNS {
                    weights[column] = T::weights(s, packed.add(column * T::FORMAT.tap_bytes()));
                }
                packed = opaque_add(packed, COLUMNS * T::FORMAT.tap_bytes());
                // `offset - origin` is the place in the row. Left of the row, it wraps round to beyond its end.
                let origin = if T::WALKS_POINTER { rows[0].expose_provenance() } else { 0 };
                let mut offset = origin.wrapping_add_signed(input + repeat as isize * run.repeat_stride);
                unrolled!(loaded < (PIXELS - 1) * STRIDE + COLUMNS => {
                    offset = opaque(offset.wrapping_add_signed(if loaded > 0 { run.input_stride } else { 0 }));
                    let mut from = [row.padding.as_ptr().cast(); AT_ONCE];
                    let is_inner = (COLUMNS / 2..(PIXELS - 1) * STRIDE + COLUMNS - COLUMNS / 2).contains(&loaded);
                    let is_inside = !EDGE && is_inner || offset.wrapping_sub(origin) < row.padding.len();
                    let pixel = if T::WALKS_POINTER {
                        let address = std::ptr::with_exposed_provenance(offset);
                        T::pixel(s, [select_unpredictable(is_inside, address, from[0]); AT_ONCE])
                    } else if is_inside {
                        for member in 0..T::FORMAT.rows {
                            from[member] = rows[member].add(offset).cast();
                        }
                        T::pixel(s, from)
                    } else {
                        T::pixel(s, [opaque_add(from[0], 0); AT_ONCE])
                    };
                    for column in 0..COLUMNS.min(loaded + 1) {
                        let target = (loaded - column) / STRIDE;
                        if (loaded - column).is_multiple_of(STRIDE) && target < PIXELS {
                            acc[target] = T::add(s, acc[target], pixel, weights[column]);
                        }
                    }
                });
            }
            group = group.add(T::FORMAT.rows);
            if group == row.rows.as_ptr_range().end {
                break;
            }
        }
        for group in 0..PIXELS.div_ceil(AT_ONCE) {
            let (mut to, mut values) = ([output.cast(); AT_ONCE], [acc[0]; AT_ONCE]);
            for slot in 0..AT_ONCE {
                let pixel = AT_ONCE * group + slot;
                if (1..PIXELS).contains(&pixel) {
                    output = opaque_add(output, run.output_stride).cast_mut();
                }
                (to[slot], values[slot]) = (output.cast(), acc[pixel.min(PIXELS - 1)]);
            }
            T::store(s, to, values, header, row.clamp, row.requantization);
        }
        packed
    }
}
