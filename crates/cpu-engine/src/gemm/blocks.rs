//! The checked way into the microkernel for weights in blocks.

use bytemuck::cast_slice;

use crate::kernels::blocks::{BlockCall, BlockFormat, QuantizedChunk};
use crate::memory::Block;
use crate::task::Target;
use crate::{ElementType, Kernels};

/// A right-hand side in panels of one vector.
pub struct PackedBlocks {
    pub format: BlockFormat,
    pub n: usize,
    pub packed: Block,
}

/// Multiplies whole rows, each chunk of which has `input_digits`, by the target's part of the columns.
pub fn block_gemm(
    kernels: &dyn Kernels,
    inputs: &[QuantizedChunk],
    input_digits: usize,
    rhs: &PackedBlocks,
    mut target: Target<'_>,
) {
    let (&PackedBlocks { format, n, .. }, lanes, part) = (rhs, kernels.lanes(), target.part());
    let (rows, panels) = (inputs.len() / (format.chunks() * input_digits), n.div_ceil(lanes));
    let (output, kernel) = (target.pointer(ElementType::F32, rows * n).cast::<f32>(), kernels.block_kernel());
    let (packed, panel_len): (&[f32], _) = (cast_slice(&rhs.packed), format.vectors_per_panel() * lanes);
    for panel in panels * part.index / part.count..panels * (part.index + 1) / part.count {
        let call = BlockCall {
            format,
            weights: packed[panel * panel_len..][..panel_len].as_ptr(),
            inputs: inputs.as_ptr(),
            input_digits,
            rows,
            output: output.wrapping_add(panel * lanes),
            output_stride: n,
            columns: lanes.min(n - panel * lanes),
        };
        // SAFETY: the kernel came from `Kernels`, all bounds were checked above, and no other part has these columns.
        unsafe { kernel.0(&call) }
    }
}
