//! Covers a panel with tiles, and finds their rows.

use std::ops::Range;

use super::{Columns, PanelCall};
use crate::floats::Floats;
use crate::isa::Prefetch;
use crate::simd::opaque_add;

/// A kind of tile, at any height and width.
pub trait Kind {
    type Vectors: Floats;
    type Epilogue: Columns;

    /// Computes the tile that begins at row `first`.
    unsafe fn tile<const ROWS: usize, const VECTORS: usize>(
        s: Self::Vectors,
        call: &PanelCall<'_, Self::Epilogue>,
        first: usize,
        prefetch: &mut Prefetch,
    );
}

/// Covers the call's rows with tiles: full ones, and then the lowest that reach the rest.
pub unsafe fn panel<K: Kind, const ROWS: usize, const VECTORS: usize>(call: &PanelCall<'_, K::Epilogue>) {
    // SAFETY: the caller vouches for the processor and the addresses.
    unsafe {
        match call.rows.len() {
            1 => one_row::<K, VECTORS>(call, 0, call.prefetch),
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
            tiles::<K, ROWS, VECTORS>(call, 0..done, &mut prefetch);
        }
        while done < count {
            let left = count - done;
            if left > 4 && count > ROWS {
                return tiles::<K, ROWS, VECTORS>(call, count - ROWS..count, &mut prefetch);
            } else if left > 2 && count >= 4 {
                done = count.min(done + 4);
                tiles::<K, 4, VECTORS>(call, done - 4..done, &mut prefetch);
            } else if left >= 2 {
                done += 2;
                tiles::<K, 2, VECTORS>(call, done - 2..done, &mut prefetch);
            } else {
                return one_row::<K, VECTORS>(call, done, prefetch);
            }
        }
    }
}

/// Computes a whole number of tiles.
unsafe fn tiles<K: Kind, const ROWS: usize, const VECTORS: usize>(
    call: &PanelCall<'_, K::Epilogue>,
    rows: Range<usize>,
    prefetch: &mut Prefetch,
) {
    // SAFETY: the caller vouches for the processor and the addresses.
    unsafe {
        let s = K::Vectors::assume();
        s.vectorize(
            #[inline(always)]
            move || {
                let (mut ahead, mut first) = (*prefetch, rows.start);
                while first < rows.end {
                    K::tile::<ROWS, VECTORS>(s, call, first, &mut ahead);
                    first += ROWS;
                }
                *prefetch = ahead;
            },
        );
    }
}

/// Computes one row, in each of the call's panels. Such a tile is so little work that a call for each would show.
unsafe fn one_row<K: Kind, const VECTORS: usize>(call: &PanelCall<'_, K::Epilogue>, row: usize, prefetch: Prefetch) {
    // SAFETY: the caller vouches for the processor and the addresses.
    unsafe {
        let s = K::Vectors::assume();
        s.vectorize(
            #[inline(always)]
            move || {
                let (mut panel, mut next) = (*call, prefetch.next);
                for _ in 0..call.panels {
                    K::tile::<1, VECTORS>(s, &panel, row, &mut Prefetch { next, ..prefetch });
                    panel.advance(VECTORS * K::Vectors::LANES);
                    panel.weights = panel.weights.wrapping_add(call.panel_stride);
                    next = next.wrapping_add(call.panel_stride);
                }
            },
        );
    }
}

/// Where a segment of each of a tile's rows begins.
#[inline(always)]
pub unsafe fn starts<T, const ROWS: usize>(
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
pub fn lines<T, const ROWS: usize>(start: *const u8, first: usize, stride: usize) -> [*mut T; ROWS] {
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
pub(super) use for_segments;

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
pub(super) use for_tile;
