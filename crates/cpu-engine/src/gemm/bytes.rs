//! Packs a right-hand side of bytes while a model runs, into memory that may hold anything.

use super::Layout;
use crate::Kernels;
use crate::kernels::bytes::BytePanel;
use crate::task::Part;

impl Layout {
    /// Packs a matrix that is stored row by row.
    pub fn pack_byte_rows(&self, kernels: &dyn Kernels, packed: &mut [u8], matrix: &[u8]) {
        let (row_length, k_block) = (self.shape().n, self.format().k_block());
        for panel in self.panels_of(Part::WHOLE) {
            let nr = panel.microkernel.nr;
            let packed = &mut packed[panel.offset..][..nr * self.padded_k()];
            kernels.pack_byte_panel(BytePanel { matrix, row_length, first_column: panel.column, k_block, nr, packed });
        }
    }

    /// The same for one that is stored column by column.
    pub fn pack_byte_columns(&self, packed: &mut [u8], matrix: &[u8]) {
        if self.overread() > 0 {
            packed.fill(0);
        }
        let k = self.shape().k;
        for (panel, span) in self.spans().enumerate() {
            self.pack_panel(packed, panel, &matrix[span.start * k..span.end * k]);
        }
    }
}
