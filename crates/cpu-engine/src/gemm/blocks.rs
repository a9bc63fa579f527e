//! The checked way into the microkernels for weights in blocks.

use std::ptr::null;

use bytemuck::cast_slice;
use ulna_core::layers::Clamp;

use crate::ElementType;
use crate::kernels::blocks::{BlockCall, BlockEpilogue, BlockFormat, Gate, PANEL_VECTORS, QuantizedChunk};
use crate::memory::Block;
use crate::task::Target;

/// A right-hand side in panels.
pub struct PackedBlocks {
    pub format: BlockFormat,
    /// Those of the vectors of the format's kernel.
    pub lanes: usize,
    /// The results of a row.
    pub n: usize,
    /// Whether each result has two columns: its gate, and what that multiplies.
    pub is_gated: bool,
    pub packed: Block,
}

impl PackedBlocks {
    /// The results of a row that one panel gives.
    fn panel_width(&self) -> usize {
        if self.is_gated { self.lanes } else { PANEL_VECTORS * self.lanes }
    }

    pub fn panels(&self) -> usize {
        self.n.div_ceil(self.panel_width())
    }

    /// Multiplies whole rows by the target's part of the columns. The residual is laid out as the results are.
    pub fn multiply(
        &self,
        inputs: &[QuantizedChunk],
        gate: Option<Gate>,
        residual: Option<&[f32]>,
        clamp: Clamp,
        mut target: Target<'_>,
    ) {
        assert!(gate.is_some() == self.is_gated);
        let (format, n, part) = (&self.format, self.n, target.part());
        let rows = inputs.len() / format.chunks();
        let output = target.pointer(ElementType::F32, rows * n).cast::<f32>();
        let residual = residual.map(|residual| &residual[..rows * n]);
        let packed: &[i32] = cast_slice(&self.packed);
        let panel_len = format.vectors_per_panel() * self.lanes;
        let (panels, width) = (self.panels(), self.panel_width());
        for panel in panels * part.index / part.count..panels * (part.index + 1) / part.count {
            let column = panel * width;
            let epilogue = BlockEpilogue {
                gate,
                residual: residual.map_or(null(), |residual| residual[column..].as_ptr()),
                clamp,
                output: output.wrapping_add(column),
                stride: n,
                columns: width.min(n - column),
            };
            let weights = packed[panel * panel_len..][..panel_len].as_ptr();
            let call = BlockCall { format, weights, inputs: inputs.as_ptr(), rows, epilogue };
            // SAFETY: the kernel and its lanes came from `Kernels`, all bounds were checked above, and no other part has
            // these columns.
            unsafe { (format.kernel.entry)(&call) }
        }
    }
}
