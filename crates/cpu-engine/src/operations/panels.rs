//! The right-hand side of a matrix product, packed in panels of columns, and the checked way into its kernels.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::weights::total;
use super::{Part, Target};
use crate::kernels::tile::{Finish, Operands, PanelProduct};
use crate::memory::aligned;
use crate::{Kernels, Prefetch, Tile};

#[derive(Clone, Copy)]
struct Panel {
    tile: Tile,
    column: usize,
    offset: usize,
}

/// The layout of a packed matrix. Its depth is made of segments, each padded to whole steps of the kernel.
pub struct Panels {
    panels: Vec<Panel>,
    columns: usize,
    segments: usize,
    /// The elements of a segment, and the same with its padding.
    depth: usize,
    padded_depth: usize,
    step: usize,
    weight_size: usize,
    input_size: usize,
    input_offset: i32,
    lanes: usize,
    bytes: usize,
}

/// Byte offsets in rising order.
pub struct Offsets(Vec<u32>);

impl Offsets {
    pub fn new(offsets: impl IntoIterator<Item = usize>) -> Self {
        let offsets: Vec<_> =
            offsets.into_iter().map(|offset| u32::try_from(offset).expect("blocks are small")).collect();
        assert!(offsets.is_sorted() && !offsets.is_empty());
        Self(offsets)
    }

    pub fn evenly(count: usize, bytes: usize) -> Self {
        Self::new((0..count).map(|index| index * bytes))
    }
}

/// The left-hand side of a product: `count` rows, each made of segments that lie anywhere in `bytes`.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub bytes: &'a [u8],
    pub starts: &'a Offsets,
    pub count: usize,
    pub segments: &'a Offsets,
}

/// What happens to the sums.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub finish: Finish,
    /// See [`PanelProduct::extra`].
    pub extra: Option<&'a [u8]>,
    /// The elements from one row of results to the next.
    pub pitch: usize,
}

impl Panels {
    pub fn float(kernels: &dyn Kernels, columns: usize, segments: usize, depth: usize) -> Self {
        Self::new(kernels.float_tiles(), [columns, segments, depth])
    }

    /// For `f16` operands, if there are tiles for them that are no wider than the matrix.
    pub fn half(kernels: &dyn Kernels, columns: usize, segments: usize, depth: usize) -> Option<Self> {
        let tiles = kernels.half_tiles();
        tiles.iter().any(|tile| tile.columns <= columns).then(|| Self::new(tiles, [columns, segments, depth]))
    }

    pub fn integer(kernels: &dyn Kernels, columns: usize, segments: usize, depth: usize) -> Self {
        Self::new(kernels.integer_tiles(), [columns, segments, depth])
    }

    fn new(tiles: &[Tile], [columns, segments, depth]: [usize; 3]) -> Self {
        let narrowest = *tiles.iter().min_by_key(|tile| tile.columns).expect("an instruction set has tiles");
        let Tile { columns: lanes, operands: Operands { weight_size, input_size, step, input_offset }, .. } = narrowest;
        let padded_depth = depth.next_multiple_of(step);
        let (mut panels, mut done, mut bytes) = (Vec::new(), 0, 0);
        while done < columns {
            let left = (columns - done).next_multiple_of(lanes);
            let mut fitting = tiles.iter().filter(|tile| tile.columns <= left.min(columns));
            let tile = *fitting.clone().find(|tile| tile.columns == left).or(fitting.next()).unwrap_or(&narrowest);
            done = columns.min(done + tile.columns);
            panels.push(Panel { tile, column: done.saturating_sub(tile.columns), offset: bytes });
            bytes += aligned(tile.columns * (8 + segments * padded_depth * weight_size));
        }
        Self {
            panels,
            columns,
            segments,
            depth,
            padded_depth,
            step,
            weight_size,
            input_size,
            input_offset,
            lanes,
            bytes,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn input_size(&self) -> usize {
        self.input_size
    }

    /// The inputs past the end of a segment that are read, and multiplied by zero.
    pub fn overreach(&self) -> usize {
        self.padded_depth - self.depth
    }

    pub fn most_parts(&self) -> usize {
        (self.panels.len() / 2).max(1)
    }

    /// A rough count of cycles for each result.
    pub fn cycles(&self) -> f32 {
        (self.segments * self.padded_depth + 6) as f32 / (self.lanes * if self.weight_size == 1 { 3 } else { 2 }) as f32
    }

    /// The columns of each panel.
    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.panels.iter().map(|panel| panel.column..self.columns.min(panel.column + panel.tile.columns))
    }

    /// Packs a whole matrix. `column` writes one column's weights, and gives its bias and its factor.
    pub fn pack_floats<W: Pod>(&self, packed: &mut [u8], column: impl FnMut(usize, &mut [W]) -> [f32; 2]) {
        self.pack(packed, column);
    }

    /// The same for 8-bit weights.
    pub fn pack_integers(&self, packed: &mut [u8], mut column: impl FnMut(usize, &mut [i8]) -> [i32; 2]) {
        self.pack(packed, |index, weights| {
            let [mut bias, factor] = column(index, weights);
            if self.input_offset != 0 {
                bias = bias.wrapping_sub(self.input_offset.wrapping_mul(total(weights)));
            }
            [bias, factor]
        });
    }

    fn pack<W: Pod, H: Pod>(&self, packed: &mut [u8], mut column: impl FnMut(usize, &mut [W]) -> [H; 2]) {
        let (mut weights, mut headers) = (Vec::new(), Vec::new());
        for (panel, span) in self.spans().enumerate() {
            weights.resize(span.len() * self.segments * self.depth, W::zeroed());
            headers.clear();
            headers.extend(
                span.zip(weights.chunks_exact_mut(self.segments * self.depth))
                    .map(|(index, weights)| column(index, weights)),
            );
            self.pack_panel(packed, panel, &headers, cast_slice(&weights));
        }
    }

    /// Packs one panel from its columns, one after the other. Padding is left as it is, and must be zero.
    pub fn pack_panel<H: Pod>(&self, packed: &mut [u8], panel: usize, headers: &[[H; 2]], columns: &[u8]) {
        let Panel { tile, offset, .. } = self.panels[panel];
        let bytes = self.depth * self.weight_size;
        let (front, body) = packed[offset..].split_at_mut(8 * tile.columns);
        let front: &mut [H] = cast_slice_mut(front);
        front.fill(H::zeroed());
        for (within, header) in headers.iter().enumerate() {
            (front[within], front[tile.columns + within]) = (header[0], header[1]);
        }
        let interleave = match self.step * self.weight_size {
            1 => interleave::<1>,
            2 => interleave::<2>,
            4 => interleave::<4>,
            _ => interleave::<8>,
        };
        let stride = self.segments * bytes;
        let count = columns.len() / (self.segments * bytes);
        for (segment, to) in
            body.chunks_mut(self.padded_depth * self.weight_size * tile.columns).take(self.segments).enumerate()
        {
            for first in (0..count).step_by(4) {
                // Spare columns are never stored, so they may hold anything.
                let four = [0, 1, 2, 3]
                    .map(|next| &columns[(first + next).min(count - 1) * stride + segment * bytes..][..bytes]);
                interleave(four, to, first, tile.columns);
            }
        }
    }

    /// Packs a whole float matrix that is stored row by row, with no bias.
    pub fn pack_rows(&self, packed: &mut [u8], matrix: &[f32]) {
        for panel in &self.panels {
            let width = panel.tile.columns;
            let taken = panel.tile.columns.min(self.columns);
            let floats: &mut [f32] = cast_slice_mut(&mut packed[panel.offset..]);
            floats[..width].fill(0.0);
            for (to, from) in floats[2 * width..].chunks_exact_mut(width).zip(matrix.chunks_exact(self.columns)) {
                to[..taken].copy_from_slice(&from[panel.column..][..taken]);
            }
        }
    }

    fn of_part(&self, part: Part) -> &[Panel] {
        // The last panel may overlap the one before it, so they stay together.
        let count = self.panels.len();
        let boundary = |index: usize| {
            if index == part.count { count } else { (count * index / part.count).min(count.saturating_sub(2)) }
        };
        &self.panels[boundary(part.index)..boundary(part.index + 1)]
    }

    /// The columns that a part computes.
    pub fn columns_of(&self, part: Part) -> Range<usize> {
        let panels = self.of_part(part);
        panels
            .first()
            .zip(panels.last())
            .map_or(0..0, |(first, last)| first.column..self.columns.min(last.column + last.tile.columns))
    }

    /// Multiplies rows by the target's part of the columns.
    pub fn multiply(&self, packed: &[u8], rows: Rows<'_>, epilogue: Epilogue<'_>, mut target: Target<'_>) {
        let starts = &rows.starts.0[..rows.count];
        let segments = &rows.segments.0[..];
        let float = matches!(epilogue.finish, Finish::Float(_));
        let size = if matches!(epilogue.finish, Finish::Requantize(_)) { 1 } else { 4 };
        let reach = ((rows.count - 1) * epilogue.pitch + self.columns) * size;
        let last = starts[rows.count - 1] as usize + segments[self.segments - 1] as usize;
        assert!(last + self.padded_depth * self.input_size <= rows.bytes.len() && segments.len() == self.segments);
        assert!(packed.len() >= self.bytes && float == (self.weight_size > 1));
        if let Some(extra) = epilogue.extra {
            assert!(if float {
                extra.len() >= reach && self.columns >= self.lanes
            } else {
                extra.len() >= rows.count * self.lanes * 4
            });
        }
        let output = target.pointer(reach);
        for panel in self.of_part(target.part()) {
            let quads = rows.count.div_ceil(panel.tile.rows) * self.segments * (self.padded_depth / self.step / 4);
            let bytes = panel.tile.columns * (8 + self.segments * self.padded_depth * self.weight_size);
            let start = packed[panel.offset..].as_ptr();
            let product = PanelProduct {
                input: rows.bytes.as_ptr(),
                rows: starts,
                segments,
                depth: self.padded_depth,
                panel: start,
                output: output.wrapping_add(panel.column * size),
                pitch: epilogue.pitch * size,
                extra: epilogue
                    .extra
                    .map_or(std::ptr::null(), |extra| extra[if float { panel.column * 4 } else { 0 }..].as_ptr()),
                finish: epilogue.finish,
                prefetch: Prefetch { next: start.wrapping_add(bytes), step: bytes.div_ceil(quads.max(1)).min(64) },
            };
            // SAFETY: the tile came from `Kernels`, which proves its instructions, and all bounds were checked above.
            unsafe {
                if self.columns < self.lanes {
                    self.run_narrow(panel.tile, &product, size)
                } else {
                    (panel.tile.run)(&product)
                }
            }
        }
    }

    /// Runs a product that has fewer columns than a vector by way of the stack.
    unsafe fn run_narrow(&self, tile: Tile, product: &PanelProduct<'_>, size: usize) {
        const ROWS: usize = 64;
        let (mut wide, pitch) = ([0u32; ROWS * 16], self.lanes * size);
        let output = wide.as_mut_ptr().cast::<u8>();
        for (block, rows) in product.rows.chunks(ROWS).enumerate() {
            let extra = if product.extra.is_null() {
                product.extra
            } else {
                product.extra.wrapping_add(block * ROWS * self.lanes * 4)
            };
            // SAFETY: `wide` has room for a block of vectors, and the caller vouches for the rest.
            unsafe {
                (tile.run)(&PanelProduct { rows, output, pitch, extra, ..*product });
                for row in 0..rows.len() {
                    let to = product.output.add((block * ROWS + row) * product.pitch);
                    to.copy_from_nonoverlapping(output.add(row * pitch), self.columns * size);
                }
            }
        }
    }
}

/// Writes four columns, in steps of `STEP` bytes, into a panel that is `width` columns wide.
fn interleave<const STEP: usize>(columns: [&[u8]; 4], panel: &mut [u8], first: usize, width: usize) {
    let [a, b, c, d] = columns.map(|column| column.as_chunks::<STEP>().0);
    let slots = panel.as_chunks_mut::<STEP>().0;
    for (row, (((&a, &b), &c), &d)) in slots.chunks_exact_mut(width).zip(a.iter().zip(b).zip(c).zip(d)) {
        row[first..][..4].copy_from_slice(&[a, b, c, d]);
    }
    for (next, rest) in
        columns.map(|column| column.as_chunks::<STEP>().1).into_iter().enumerate().filter(|(_, rest)| !rest.is_empty())
    {
        slots[a.len() * width + first + next][..rest.len()].copy_from_slice(rest);
    }
}
