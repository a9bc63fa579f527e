//! Objects and their boxes, from a detector's outputs.

use ulna_core::Tensor;

use crate::classes::is_real;
use crate::labels::Numbering;
use crate::yolo::Candidates;
use crate::{Keypoint, Metadata, Role};

/// Something that was found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Detection {
    /// Its class's number.
    pub class: usize,
    /// Its class's name, if the model has labels.
    pub label: Option<String>,
    /// From 0 to 1.
    pub score: f32,
    /// The left, top, right and bottom of its box, as shares of the image's width and height.
    pub bounds: [f32; 4],
    /// Those of a pose.
    pub keypoints: Vec<Keypoint>,
}

/// What a box's four numbers are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BoxForm {
    Corners,
    CornerAndSize,
    CentreAndSize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BoxLayout {
    pub form: BoxForm,
    /// Where each of the form's numbers is stored. In the form, x comes before y.
    pub positions: [usize; 4],
    pub in_pixels: bool,
}

impl BoxLayout {
    pub const TENSORFLOW: Self = Self { form: BoxForm::Corners, positions: [1, 0, 3, 2], in_pixels: false };

    /// For boxes that do not say whether they are in pixels. As shares of the image, no coordinate is far past 1.
    pub fn judging(form: BoxForm, mut coordinates: impl Iterator<Item = f32>) -> Self {
        Self { form, positions: [0, 1, 2, 3], in_pixels: coordinates.any(|coordinate| coordinate > 4.0) }
    }

    /// What a stored x and y are divided by.
    pub fn unit(self, size: [usize; 2]) -> [f32; 2] {
        size.map(|pixels| if self.in_pixels { pixels as f32 } else { 1.0 })
    }

    pub fn bounds(self, stored: [f32; 4], size: [usize; 2]) -> [f32; 4] {
        let [x, y, a, b] = [0, 1, 2, 3].map(|at| stored[self.positions[at]] / self.unit(size)[at % 2]);
        let bounds = match self.form {
            BoxForm::Corners => [x, y, a, b],
            BoxForm::CornerAndSize => [x, y, x + a, y + b],
            BoxForm::CentreAndSize => [x - a / 2.0, y - b / 2.0, x + a / 2.0, y + b / 2.0],
        };
        bounds.map(|side| side.clamp(0.0, 1.0))
    }
}

/// Reads the outputs of a detector: those that SSD and EfficientDet give after their own post-processing, and YOLO's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Detector {
    /// Detections with a lower score are dropped; by default 0.4.
    pub min_score: f32,
    /// Of two of YOLO's boxes of one class, the worse is dropped if their intersection over their union is more than this; by
    /// default 0.45.
    pub max_overlap: f32,
}

impl Default for Detector {
    fn default() -> Self {
        Self { min_score: 0.4, max_overlap: 0.45 }
    }
}

impl Detector {
    /// The detections, the best first; or nothing, if the outputs are not a detector's. `size` is the width and the
    /// height of the model's input.
    pub fn detections(&self, outputs: &[&Tensor], metadata: &Metadata, size: [usize; 2]) -> Option<Vec<Detection>> {
        let (mut found, numbering) = match self.post_processed(outputs, metadata, size) {
            // TFLite's post-processing gives its classes as floats.
            Some(found) if is_real(outputs[metadata.output_with(Role::Classes)?].info()) => {
                (found, Numbering::WithoutBackground)
            }
            Some(found) => (found, Numbering::WithBackground),
            None => (Candidates::find(outputs, size)?.detections(self, size)?, Numbering::Plain),
        };
        found.sort_by(|a, b| b.score.total_cmp(&a.score));
        let names = metadata.detector_labels().map(|labels| labels.by_number(numbering)).unwrap_or_default();
        found.iter_mut().for_each(|found| found.label = names.get(&found.class).map(|&name| name.into()));
        Some(found)
    }

    /// The number of classes, if the outputs have a score for each, as YOLO's do.
    pub fn class_count(outputs: &[&Tensor], size: [usize; 2]) -> Option<usize> {
        Candidates::find(outputs, size)?.class_count()
    }

    fn post_processed(&self, outputs: &[&Tensor], metadata: &Metadata, size: [usize; 2]) -> Option<Vec<Detection>> {
        let values = |role| Some(outputs.get(metadata.output_with(role)?)?.to_f32());
        let (boxes, classes, scores) = (values(Role::Boxes)?, values(Role::Classes)?, values(Role::Scores)?);
        if boxes.len() != 4 * scores.len() || classes.len() != scores.len() {
            return None;
        }
        let count = values(Role::Count).and_then(|count| count.first().map(|count| count.round() as usize));
        let declared = metadata.outputs[metadata.output_with(Role::Boxes)?].boxes;
        let layout = declared.unwrap_or_else(|| BoxLayout::judging(BoxForm::Corners, boxes.iter().copied()));
        let all = boxes.as_chunks().0.iter().zip(classes).zip(scores).take(count.unwrap_or(usize::MAX));
        let good = all.filter(|&(_, score)| score >= self.min_score);
        Some(
            good.map(|((&stored, class), score)| {
                Detection::new(class.round() as usize, score, layout.bounds(stored, size))
            })
            .collect(),
        )
    }
}

impl Detection {
    pub(crate) fn new(class: usize, score: f32, bounds: [f32; 4]) -> Self {
        Self { class, label: None, score, bounds, keypoints: Vec::new() }
    }

    /// The intersection of two boxes over their union.
    pub(crate) fn overlap(&self, other: &Self) -> f32 {
        let area = |[left, top, right, bottom]: [f32; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
        let (a, b) = (self.bounds, other.bounds);
        let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
        shared / (area(a) + area(b) - shared)
    }
}
