//! Outputs that are one score for each class.

use ulna_core::{Tensor, TensorInfo};

/// A class and its score.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scored {
    /// Its number.
    pub class: usize,
    /// The model's output for it, dequantized.
    pub score: f32,
}

/// The number of classes, if an output could be their scores.
pub fn class_count(output: &TensorInfo) -> Option<usize> {
    let shape = output.fixed_shape()?;
    let is_vector = shape.iter().filter(|&&dim| dim != 1).count() == 1;
    (is_vector && is_real(output)).then(|| shape.elements())
}

/// Whether a tensor holds floats, or stands for them.
pub(crate) fn is_real(info: &TensorInfo) -> bool {
    info.data_type().is_float() || info.is_quantized()
}

/// All classes, the best first.
pub fn best_classes(scores: &Tensor) -> Vec<Scored> {
    let mut classes: Vec<_> =
        scores.to_f32().into_iter().enumerate().map(|(class, score)| Scored { class, score }).collect();
    classes.sort_by(|a, b| b.score.total_cmp(&a.score));
    classes
}
