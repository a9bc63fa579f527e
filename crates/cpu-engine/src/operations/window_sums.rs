//! The sum of the inputs under each window, which a dynamic-range convolution needs if its weights have a zero point.

use ulna_core::QuantParams;

use super::geometry::Geometry;
use crate::Kernels;
use crate::element::Elements;
use crate::gemm::QuantizedRow;
use crate::task::Scratch;

/// The scratch memory for a block of rows.
pub struct WindowSums<'a> {
    pixels: &'a mut [i32],
    windows: &'a mut [QuantizedRow],
}

/// The staged pixels and the windows of so many rows.
fn counts(geometry: &Geometry, rows: usize) -> [usize; 2] {
    let Geometry { y, x, .. } = geometry;
    [y.span(rows) * x.span(x.output), rows * x.output]
}

impl<'a> WindowSums<'a> {
    pub fn scratch_bytes(geometry: &Geometry, block_rows: usize) -> usize {
        let [pixels, windows] = counts(geometry, block_rows);
        Scratch::bytes_for([pixels * size_of::<i32>(), windows * size_of::<QuantizedRow>()])
    }

    pub fn new(geometry: &Geometry, block_rows: usize, scratch: &mut Scratch<'a>) -> Self {
        let [pixels, windows] = counts(geometry, block_rows);
        Self { pixels: scratch.take(pixels), windows: scratch.take(windows) }
    }

    /// Describes the windows of so many `rows`, whose input has been `staged` with `params`.
    pub fn describe(
        &mut self,
        kernels: &dyn Kernels,
        geometry: &Geometry,
        staged: Elements<'_>,
        params: QuantParams,
        rows: usize,
    ) -> &[QuantizedRow] {
        let Geometry { y, x, channels, .. } = *geometry;
        let ([pixels, windows], width) = (counts(geometry, rows), x.span(x.output));
        kernels.row_sums(staged, channels, &mut self.pixels[..pixels]);
        let offset = params.zero_point * (y.size * x.size * channels) as i32;
        for (row, described) in self.windows[..windows].chunks_exact_mut(x.output).enumerate() {
            for (column, described) in described.iter_mut().enumerate() {
                let corner = row * y.stride * width + column * x.stride;
                let mut sum = -offset;
                for filter_row in 0..y.size {
                    let start = corner + filter_row * y.dilation * width;
                    for tap in 0..x.size {
                        sum += self.pixels[start + tap * x.dilation];
                    }
                }
                *described = QuantizedRow::new(params, sum as f32);
            }
        }
        &self.windows[..windows]
    }
}
