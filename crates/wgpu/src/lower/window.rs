//! The constants of `window.wgsl`.

use ulna_core::NodeView;

use crate::shader::Shader;

/// Windows over the depth, the height and the width of a batch of images.
#[derive(Clone, Copy)]
pub struct Windows {
    pub batch: usize,
    pub image: [usize; 3],
    pub result: [usize; 3],
    /// How many windows there are along each axis.
    pub positions: [usize; 3],
    pub filter: [usize; 3],
    /// Where the first tap of the first window lies.
    pub origin: [isize; 3],
    pub stride: [usize; 3],
    pub dilation: [isize; 3],
}

/// The values of the innermost axes, after `unused` for the others.
pub fn three<T: Copy>(values: &[T], unused: T) -> [T; 3] {
    std::array::from_fn(|axis| (axis + values.len()).checked_sub(3).map_or(unused, |axis| values[axis]))
}

impl Windows {
    /// One for each pixel of a layer's result.
    pub fn of(
        node: NodeView<'_>,
        filter: &[usize],
        stride: &[usize],
        dilation: &[usize],
        padding: &[[usize; 2]],
    ) -> Self {
        let [image, result] = [node.input(0), node.output(0)].map(|info| three(&info.shape()[1..=filter.len()], 1));
        Self {
            batch: node.input(0).shape()[0],
            image,
            result,
            positions: result,
            filter: three(filter, 1),
            origin: three(padding, [0; 2]).map(|[before, _]| -(before as isize)),
            stride: three(stride, 1),
            dilation: three(dilation, 1).map(|distance| distance as isize),
        }
    }

    /// One of a single tap for each row.
    pub fn rows(rows: usize) -> Self {
        let line = [1, 1, rows];
        Self {
            batch: 1,
            image: line,
            result: line,
            positions: line,
            filter: [1; 3],
            origin: [0; 3],
            stride: [1; 3],
            dilation: [1; 3],
        }
    }

    pub fn count(&self) -> usize {
        self.batch * self.positions.iter().product::<usize>()
    }

    pub fn taps(&self) -> usize {
        self.filter.iter().product()
    }

    /// Whether any tap lies outside the image.
    pub fn is_padded(&self) -> bool {
        (0..3).any(|axis| {
            let reach = (self.filter[axis] as isize - 1) * self.dilation[axis];
            let last = self.origin[axis] + ((self.positions[axis] - 1) * self.stride[axis]) as isize;
            self.origin[axis] + reach.min(0) < 0 || last + reach.max(0) >= self.image[axis] as isize
        })
    }

    pub fn declare(&self, shader: &mut Shader) {
        shader.extent("IMAGE", self.image).extent("RESULT", self.result).extent("POSITIONS", self.positions);
        shader.extent("FILTER", self.filter).offset("ORIGIN", self.origin).offset("DILATION", self.dilation);
        shader.offset("STRIDE", self.stride.map(|distance| distance as isize)).flag("PADDED", self.is_padded());
    }
}
