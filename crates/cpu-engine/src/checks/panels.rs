use bytemuck::cast_slice;
use fastrand::Rng;

use super::bytes;
use crate::Kernels;
use crate::kernels::bytes::BytePanel;

/// Packs the last columns of a matrix in the format of every instruction set, not only in the kernels' own.
pub fn byte_panels(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(14);
    for k_block in [1, 2, 4, 8] {
        for nr in [4, 8, 16, 32, 64] {
            for [k, n] in [[1, 1], [8, 64], [13, 7], [19, 75]] {
                let matrix = bytes(&mut random, k * n);
                let matrix: &[u8] = cast_slice(&matrix);
                let first_column = n.saturating_sub(nr);
                let mut packed = vec![1; nr * k.next_multiple_of(k_block)];
                let panel = BytePanel { matrix, row_length: n, first_column, k_block, nr, packed: &mut packed };
                kernels.pack_byte_panel(panel);
                for row in 0..k.next_multiple_of(k_block) {
                    for column in 0..nr.min(n) {
                        let expected = if row < k { matrix[row * n + first_column + column] } else { 0 };
                        let found = packed[(row / k_block * nr + column) * k_block + row % k_block];
                        assert_eq!(found, expected, "{k}x{n} in blocks of {k_block}x{nr}, at {row}, {column}");
                    }
                }
            }
        }
    }
}
