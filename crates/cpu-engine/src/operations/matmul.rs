//! Products of two float matrices that are both data.

use std::ops::Range;

use bytemuck::cast_slice;
use ulna_core::BackendError;

use super::panels::{Epilogue, Offsets, Panels, Rows};
use super::{Operation, Plan, Scratch, Task, even_pieces, same_rows};
use crate::Kernels;
use crate::kernels::tile::{Activation, Finish};

/// Inputs: the left matrices, one for each result, and the right ones.
pub struct MatMul {
    rows: usize,
    depth: usize,
    columns: usize,
    /// Whether the right matrices are stored column by column.
    transposed: bool,
    /// The right matrix for each left one.
    partners: Vec<usize>,
    panels: Panels,
    block_rows: usize,
    starts: Offsets,
    segments: Offsets,
}

impl MatMul {
    pub fn new(
        kernels: &dyn Kernels,
        [rows, depth, columns]: [usize; 3],
        transposed: bool,
        partners: Vec<usize>,
    ) -> Self {
        let block_rows = ((48 << 10) / depth).clamp(6, 1024);
        let starts = Offsets::evenly(block_rows.min(rows), 4 * depth);
        let segments = Offsets::new([0]);
        let panels = Panels::float(kernels, columns, 1, depth);
        Self { rows, depth, columns, transposed, partners, panels, block_rows, starts, segments }
    }
}

impl Operation for MatMul {
    fn plan(&self) -> Plan {
        let Self { rows, depth, columns, .. } = *self;
        // Each task packs the right matrix again, so only tall products are cut.
        let grain = super::Grain { size: columns * rows.div_ceil((rows / 96).max(1)), period: rows * columns };
        let plan = Plan::new(
            format!("product f32 {} of {rows}x{depth} to {columns}", self.partners.len()),
            1,
            self.panels.cycles(),
        );
        Plan { grain, scratch_bytes: Scratch::bytes_for([self.panels.bytes()]), ..plan }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        (input == 0).then(|| same_rows(results, self.columns, self.depth))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let packed = task.scratch.take(self.panels.bytes());
        let size = self.depth * self.columns;
        let all_rows = same_rows(task.range.clone(), self.columns, 1);
        let mut packed_partner = None;
        for matrix in same_rows(all_rows.clone(), self.rows, 1) {
            let partner = self.partners[matrix];
            if packed_partner.replace(partner) != Some(partner) {
                let right = task.input::<f32>(1, partner * size..(partner + 1) * size);
                if self.transposed {
                    for (panel, span) in self.panels.spans().enumerate() {
                        self.panels.pack_panel::<f32>(
                            packed,
                            panel,
                            &[],
                            cast_slice(&right[same_rows(span, 1, self.depth)]),
                        );
                    }
                } else {
                    self.panels.pack_rows(packed, right);
                }
            }
            let ours = all_rows.start.max(matrix * self.rows)..all_rows.end.min((matrix + 1) * self.rows);
            for block in even_pieces(ours, self.block_rows, 12) {
                let bytes = cast_slice(task.input::<f32>(0, same_rows(block.clone(), 1, self.depth)));
                let rows = Rows { bytes, starts: &self.starts, count: block.len(), segments: &self.segments };
                let epilogue = Epilogue { finish: Finish::Float(Activation::None), extra: None, pitch: self.columns };
                self.panels.multiply(
                    packed,
                    rows,
                    epilogue,
                    task.target.after(4 * (block.start * self.columns - task.range.start)),
                );
            }
        }
        Ok(())
    }
}
