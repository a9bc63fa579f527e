//! Which pixels of an input each pixel of a result sees.

use ulna_core::Shape;

/// One element of a window that lies within the input.
#[derive(Clone, Copy)]
pub struct Tap {
    /// Its place in the window.
    pub weight: usize,
    /// Its pixel, counted through the whole batch.
    pub pixel: usize,
}

/// The taps of every position along one axis.
struct Axis {
    size: usize,
    extent: usize,
    taps: Vec<Vec<Tap>>,
}

/// The windows of a whole batch, in the order of the result's pixels. The batch counts as an axis with one tap.
pub struct Windows(Vec<Axis>);

impl Windows {
    /// Windows that slide over a padded input.
    pub fn sliding(
        input: Shape,
        output: Shape,
        size: &[usize],
        stride: &[usize],
        dilation: &[usize],
        padding: &[[usize; 2]],
    ) -> Self {
        Self::new(input, output, size, |axis, at| {
            let start = at * stride[axis];
            let before = padding[axis][0];
            let spacing = dilation[axis];
            let first = before.saturating_sub(start).div_ceil(spacing);
            let end = (before + input[axis + 1]).saturating_sub(start).div_ceil(spacing).min(size[axis]);
            (first..end).map(|weight| Tap { weight, pixel: start + weight * spacing - before }).collect()
        })
    }

    /// Windows that gather what a transposed convolution spreads.
    pub fn spreading(input: Shape, output: Shape, size: &[usize], stride: &[usize], padding: &[[usize; 2]]) -> Self {
        Self::new(input, output, size, |axis, at| {
            let (at, stride) = (at + padding[axis][0], stride[axis]);
            let weights = (at % stride..size[axis].min(at + 1)).step_by(stride);
            weights
                .map(|weight| Tap { weight, pixel: (at - weight) / stride })
                .filter(|tap| tap.pixel < input[axis + 1])
                .collect()
        })
    }

    fn new(input: Shape, output: Shape, size: &[usize], taps: impl Fn(usize, usize) -> Vec<Tap>) -> Self {
        let entries = (0..input[0]).map(|pixel| vec![Tap { weight: 0, pixel }]).collect();
        let spatial = size.iter().enumerate().map(|(axis, &size)| Axis {
            size,
            extent: input[axis + 1],
            taps: (0..output[axis + 1]).map(|at| taps(axis, at)).collect(),
        });
        Self([Axis { size: 1, extent: input[0], taps: entries }].into_iter().chain(spatial).collect())
    }

    /// The taps of one of the result's pixels.
    pub fn taps(&self, mut pixel: usize) -> Vec<Tap> {
        let mut taps = vec![Tap { weight: 0, pixel: 0 }];
        let (mut weights, mut pixels) = (1, 1);
        for axis in self.0.iter().rev() {
            let along = &axis.taps[pixel % axis.taps.len()];
            let mut wider = Vec::with_capacity(along.len() * taps.len());
            for outer in along {
                let join = |tap: &Tap| Tap {
                    weight: outer.weight * weights + tap.weight,
                    pixel: outer.pixel * pixels + tap.pixel,
                };
                wider.extend(taps.iter().map(join));
            }
            (taps, pixel, weights, pixels) =
                (wider, pixel / axis.taps.len(), weights * axis.size, pixels * axis.extent);
        }
        taps
    }
}
