//! The geometry that convolutions and pools share.

use ulna_core::layers::same_padding;

use crate::error::Result;
use crate::operator::Op;
use crate::schema::Padding;

/// The geometry of a window, from the outermost spatial axis to the innermost.
pub struct Window<const N: usize> {
    pub stride: [usize; N],
    pub dilation: [usize; N],
    pub padding: [[usize; 2]; N],
}

impl<const N: usize> Window<N> {
    pub fn new(
        rule: Padding,
        extent: [usize; N],
        size: [usize; N],
        stride: [i32; N],
        dilation: [i32; N],
    ) -> Result<Self> {
        let stride = positive("stride", stride)?;
        let dilation = positive("dilation", dilation)?;
        let padding = match rule {
            Padding::SAME => std::array::from_fn(|at| same_padding(extent[at], size[at], stride[at], dilation[at])),
            Padding::VALID => [[0; 2]; N],
            other => return Err(format!("padding {} is unknown", other.0).into()),
        };
        Ok(Self { stride, dilation, padding })
    }

    /// Requires that a transposed convolution's input is what this window makes of its result.
    pub fn check_transposed(&self, input: [usize; N], size: [usize; N], result: [usize; N]) -> Result<()> {
        let source = |at: usize| {
            let padded = self.padding[at].into_iter().fold(result[at], usize::saturating_add);
            let reach = size[at].saturating_sub(1).saturating_mul(self.dilation[at]).saturating_add(1);
            padded.checked_sub(reach).map_or(0, |room| room / self.stride[at] + 1)
        };
        require!(
            std::array::from_fn(source) == input,
            "a result of {result:?} does not come from an input of {input:?}"
        );
        Ok(())
    }
}

pub fn positive<const N: usize>(what: &str, numbers: [i32; N]) -> Result<[usize; N]> {
    require!(numbers.iter().all(|&number| number > 0), "{what} {numbers:?} is not positive");
    Ok(numbers.map(|number| number as usize))
}

/// The height and width of an image or a filter.
pub fn plane(op: &mut Op<'_, '_>, position: usize) -> Result<[usize; 2]> {
    op.dims(position).map(|[_, height, width, _]| [height, width])
}

/// MediaPipe's custom operators number the paddings from 1.
pub fn media_pipe_padding(rule: i32) -> Result<Padding> {
    match rule {
        1 => Ok(Padding::SAME),
        2 => Ok(Padding::VALID),
        _ => Err(format!("padding {rule} is unknown").into()),
    }
}
