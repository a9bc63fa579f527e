//! The joints of a pose, and the landmarks of a hand or a face.

use ulna_core::Tensor;

use crate::class_count;
use crate::classes::is_real;

/// A point of an image.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Keypoint {
    /// As a share of the image's width.
    pub x: f32,
    /// As a share of its height.
    pub y: f32,
    /// From 0 to 1, if the model gives one.
    pub score: Option<f32>,
}

/// The points that an output holds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Keypoints {
    /// The output's position.
    pub output: usize,
    /// In the model's order.
    pub points: Vec<Keypoint>,
}

impl Keypoints {
    /// Finds them in the form of MoveNet, or of MediaPipe's landmarks. `size` is the width and the height of the model's input.
    pub fn find(outputs: &[&Tensor], size: [usize; 2]) -> Option<Self> {
        outputs.iter().enumerate().find_map(|(output, tensor)| {
            let points = pose(tensor).or_else(|| landmarks(tensor, size))?;
            Some(Self { output, points })
        })
    }
}

/// `[1, 1, points, 3]`: y, x and a score, each from 0 to 1.
fn pose(output: &Tensor) -> Option<Vec<Keypoint>> {
    let values = (matches!(*output.shape(), [1, 1, (5..), 3]) && is_real(output.info())).then(|| output.to_f32())?;
    let points = values.as_chunks().0.iter().map(|&[y, x, score]| Keypoint { x, y, score: Some(score) });
    values.iter().all(|value| (-0.2..=1.2).contains(value)).then(|| points.collect())
}

/// One list, in which each point has its x and y in pixels, its depth, and perhaps two scores.
fn landmarks(output: &Tensor, size: [usize; 2]) -> Option<Vec<Keypoint>> {
    let values = class_count(output.info()).map(|_| output.to_f32())?;
    let with_fields = |fields: usize| {
        let point =
            |point: &[f32]| Keypoint { x: point[0] / size[0] as f32, y: point[1] / size[1] as f32, score: None };
        let points: Vec<_> = values.chunks_exact(fields).map(point).collect();
        // Scores and logits would lie in the image's very corner, or around it.
        let inside =
            points.iter().filter(|point| [point.x, point.y].iter().all(|share| (0.1..=2.5).contains(share))).count();
        (values.len().is_multiple_of(fields) && points.len() >= 4 && 4 * inside >= 3 * points.len()).then_some(points)
    };
    with_fields(3).or_else(|| with_fields(5))
}
