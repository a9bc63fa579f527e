//! What makes `vpmaddubsw` exact.
//!
//! That instruction adds two products of an unsigned input and a weight in 16 bits. The sum can saturate only if the two
//! weights add up to more than 128 in size, which is rare in trained weights. Packing takes the second weight out of
//! each such pair, and puts it into a *correction*: a block of weights that are otherwise zero, which a tile multiplies
//! after all the others.
//!
//! ```text
//! for each vector of each panel:  count │ segment, offset, block │ segment, offset, block │ …
//! ```

use bytemuck::cast_slice_mut;
use ulna_core::Error;

use super::layout::{Layout, RhsShape};
use crate::memory::{Allocator, Vector};

/// The weights of one column in a block.
const BLOCK: usize = 4;

/// Whether two neighbours along K could saturate.
#[inline(always)]
pub fn may_saturate([first, second]: [i8; 2]) -> bool {
    (i16::from(first) + i16::from(second)).abs() > 128
}

/// The corrections of one matrix. Each lies within a segment of its shape.
pub struct Corrections {
    shape: RhsShape,
    words: Vector<u32>,
    /// Where each panel's begin.
    starts: Vector<usize>,
}

impl Corrections {
    /// Whether they were made for a layout of this shape.
    pub(super) fn fit(&self, layout: &Layout) -> bool {
        self.shape == layout.shape()
    }

    pub(super) fn of_panel(&self, panel: usize) -> *const u32 {
        self.words[self.starts[panel]..].as_ptr()
    }
}

/// Collects a matrix's corrections, one panel after the other.
pub struct Extraction<'a> {
    layout: &'a Layout,
    words: Vec<u32>,
    starts: Vec<usize>,
}

impl<'a> Extraction<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, words: Vec::new(), starts: Vec::new() }
    }

    /// Leaves no pair that could saturate in the next panel's columns, which lie one after the other.
    pub fn take_from(&mut self, columns: &mut [i8]) {
        let (RhsShape { segments, k, .. }, lanes) = (self.layout.shape(), self.layout.least_nr());
        let vectors = self.layout.panel_nr(self.starts.len()) / lanes;
        self.starts.push(self.words.len());
        let mut groups = columns.chunks_mut(lanes * segments * k);
        for _ in 0..vectors {
            let count_at = self.words.len();
            self.words.push(0);
            let Some(group) = groups.next() else { continue };
            for segment in 0..segments {
                self.words[count_at] += self.take_from_segment(group, segment);
            }
        }
    }

    /// The same for one segment of one vector's columns. It gives the number of corrections.
    fn take_from_segment(&mut self, columns: &mut [i8], segment: usize) -> u32 {
        let (RhsShape { segments, k, .. }, lanes) = (self.layout.shape(), self.layout.least_nr());
        // Most pairs are harmless, so the first pass only flags them, in vectors.
        let mut flags = vec![false; k / 2];
        for column in columns.chunks_exact(segments * k) {
            for (flag, &pair) in flags.iter_mut().zip(column[segment * k..].as_chunks().0) {
                *flag |= may_saturate(pair);
            }
        }
        let mut count = 0;
        for (block, flags) in flags.chunks(BLOCK / 2).enumerate() {
            if !flags.contains(&true) {
                continue;
            }
            count += 1;
            self.words.extend([segment as u32, (block * BLOCK) as u32]);
            let start = self.words.len();
            self.words.resize(start + lanes, 0);
            let taken: &mut [[[i8; 2]; BLOCK / 2]] = cast_slice_mut(&mut self.words[start..]);
            for (column, taken) in columns.chunks_exact_mut(segments * k).zip(taken) {
                let pairs = column[segment * k..][block * BLOCK..k].as_chunks_mut().0;
                for (pair, taken) in pairs.iter_mut().zip(taken) {
                    if may_saturate(*pair) {
                        taken[1] = std::mem::take(&mut pair[1]);
                    }
                }
            }
        }
        count
    }

    pub fn finish(self, allocator: &mut Allocator) -> Result<Corrections, Error> {
        let (words, starts) = (allocator.vector(&self.words)?, allocator.vector(&self.starts)?);
        Ok(Corrections { shape: self.layout.shape(), words, starts })
    }
}
