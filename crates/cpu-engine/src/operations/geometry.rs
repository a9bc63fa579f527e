//! Windows that slide over images whose channels are innermost.

use std::ops::Range;

use ulna_core::Shape;

/// A window's way along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the input. What comes after it follows from `output`.
    pub padding: usize,
}

impl Axis {
    /// Each position is its own window.
    pub fn pointwise(length: usize) -> Self {
        Self { input: length, output: length, size: 1, stride: 1, dilation: 1, padding: 0 }
    }

    /// The input position under a tap, which may be in the padding.
    pub fn tap(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.padding as isize
    }

    /// The input position under a tap, unless that is in the padding.
    pub fn tap_inside(&self, output: usize, tap: usize) -> Option<usize> {
        usize::try_from(self.tap(output, tap)).ok().filter(|&at| at < self.input)
    }

    /// The windows in which a tap is not in the padding.
    pub fn outputs_inside(&self, tap: usize) -> Range<usize> {
        let offset = tap * self.dilation;
        let first = self.padding.saturating_sub(offset).div_ceil(self.stride);
        let end = (self.padding + self.input).saturating_sub(offset).div_ceil(self.stride);
        first..end.min(self.output)
    }

    /// The input positions, padding included, that so many neighbouring windows cover.
    pub fn span(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.size - 1) * self.dilation + 1
    }

    /// The input positions under some windows.
    pub fn under(&self, outputs: Range<usize>) -> Range<usize> {
        let inside = |at: isize| at.clamp(0, self.input as isize) as usize;
        inside(self.tap(outputs.start, 0))..inside(self.tap(outputs.end - 1, self.size - 1) + 1)
    }

    pub fn is_padded(&self) -> bool {
        self.padding > 0 || self.span(self.output) > self.input
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry {
    pub y: Axis,
    pub x: Axis,
    pub channels: usize,
    pub output_channels: usize,
}

/// A window's settings, as descriptors give them.
#[derive(Clone, Copy)]
pub struct Window {
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub padding: [[usize; 2]; 2],
}

impl Geometry {
    pub fn new(input: Shape, output: Shape, window: Window) -> Self {
        let [y, x] = [0, 1].map(|axis| Axis {
            input: input[axis + 1],
            output: output[axis + 1],
            size: window.size[axis],
            stride: window.stride[axis],
            dilation: if window.size[axis] == 1 { 1 } else { window.dilation[axis] },
            padding: window.padding[axis][0],
        });
        Self { y, x, channels: input[3], output_channels: output[3] }
    }

    /// An image that is one pixel wide, as one that is one pixel high: the same memory, in long rows.
    pub fn laid_flat(self) -> Self {
        if self.x == Axis::pointwise(1) { Self { y: self.x, x: self.y, ..self } } else { self }
    }

    /// A GEMM: an image that is one pixel wide, so that it can be cut after any row.
    pub fn dense(m: usize, k: usize, n: usize) -> Self {
        Self { y: Axis::pointwise(m), x: Axis::pointwise(1), channels: k, output_channels: n }
    }

    pub fn is_pointwise(&self) -> bool {
        self.y == Axis::pointwise(self.y.input) && self.x == Axis::pointwise(self.x.input)
    }

    /// A GEMM with only the rows that give so many results. A convolution stays as it is.
    pub fn cut_to(self, results: usize) -> Self {
        if self.is_pointwise() {
            Self::dense(results / self.output_channels, self.channels, self.output_channels)
        } else {
            self
        }
    }

    pub fn input_row(&self) -> usize {
        self.x.input * self.channels
    }

    pub fn output_row(&self) -> usize {
        self.x.output * self.output_channels
    }

    /// The input elements under whole rows of results.
    pub fn needs(&self, results: Range<usize>) -> Range<usize> {
        let under = |row: usize| {
            let (image, y) = (row / self.y.output, row % self.y.output);
            self.elements(image, self.y.under(y..y + 1))
        };
        under(results.start / self.output_row()).start..under((results.end - 1) / self.output_row()).end
    }

    /// The elements of some rows of one input image.
    pub fn elements(&self, image: usize, rows: Range<usize>) -> Range<usize> {
        (image * self.y.input + rows.start) * self.input_row()..(image * self.y.input + rows.end) * self.input_row()
    }

    /// Each image that whole rows of results touch, with its rows among them.
    pub fn images(&self, results: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let first = results.start / self.output_row();
        let end = results.end / self.output_row();
        let height = self.y.output;
        (first / height..end.div_ceil(height))
            .map(move |image| (image, first.saturating_sub(image * height)..height.min(end - image * height)))
    }

    /// Each image and row of whole rows of results.
    pub fn rows(&self, results: Range<usize>) -> impl Iterator<Item = (usize, usize)> + use<> {
        self.images(results).flat_map(|(image, rows)| rows.map(move |y| (image, y)))
    }

    /// The position of a row of results.
    pub fn result_at(&self, image: usize, y: usize) -> usize {
        (image * self.y.output + y) * self.output_row()
    }
}

impl std::fmt::Display for Geometry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { y, x, channels, output_channels } = self;
        if self.is_pointwise() {
            return write!(f, "{}x{channels} to {output_channels}", y.input * x.input);
        }
        write!(f, "{}x{}/{} on {}x{}x{channels} to {output_channels}", y.size, x.size, x.stride, y.input, x.input)
    }
}
