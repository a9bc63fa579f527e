//! Segmentation.

use ulna_core::Tensor;

use crate::classes::is_real;

/// Fewer pixels along a side are a grid of features, and no picture of anything.
const LEAST_SIDE: usize = 16;

/// The class of each pixel. It covers the whole image, at a size of its own.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mask {
    /// The position of the output that it was made of.
    pub output: usize,
    /// Its width and its height.
    pub size: [usize; 2],
    /// Row by row. Class 0 is the background.
    pub classes: Vec<usize>,
    /// How many there could be, if the output had a score for each.
    pub class_count: Option<usize>,
}

impl Mask {
    /// Finds an output that has the proportions of the input, whose width and height are `size`. For each pixel it may
    /// have a class's number, a score for each class, or one score for the foreground.
    pub fn find(outputs: &[&Tensor], size: [usize; 2]) -> Option<Self> {
        // That of one side, in the output, may have been rounded.
        let fits = |height: usize, width: usize| {
            let misfit = (width as u64 * size[1] as u64).abs_diff(height as u64 * size[0] as u64);
            width.min(height) >= LEAST_SIDE && misfit <= size[0].max(size[1]) as u64
        };
        outputs.iter().enumerate().find_map(|(output, tensor)| {
            let (height, width, channels, is_last) = match *tensor.shape() {
                [height, width] | [1, height, width] if fits(height, width) => (height, width, 1, true),
                [1, height, width, channels @ (1..)] if fits(height, width) => (height, width, channels, true),
                [1, channels @ (1..), height, width] if fits(height, width) => (height, width, channels, false),
                _ => return None,
            };
            let classes = classes(tensor, height * width, channels, is_last);
            Some(Self { output, size: [width, height], classes, class_count: (channels > 1).then_some(channels) })
        })
    }
}

fn classes(tensor: &Tensor, pixels: usize, channels: usize, channels_are_last: bool) -> Vec<usize> {
    let values = tensor.to_f32();
    if channels > 1 {
        let score = |pixel: usize, class: usize| {
            values[if channels_are_last { pixel * channels + class } else { class * pixels + pixel }]
        };
        let best =
            |pixel| (0..channels).rev().max_by(|&a, &b| score(pixel, a).total_cmp(&score(pixel, b))).unwrap_or(0);
        return (0..pixels).map(best).collect();
    }
    if !is_real(tensor.info()) || values.iter().all(|value| value.fract() == 0.0) {
        return values.into_iter().map(|class| class as usize).collect();
    }
    let are_logits = values.iter().any(|value| !(-0.01..=1.01).contains(value));
    values.into_iter().map(|score| usize::from(score > if are_logits { 0.0 } else { 0.5 })).collect()
}
