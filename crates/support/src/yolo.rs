//! YOLO's outputs, which have a candidate for each cell of several grids over the image.

use ulna_core::{Tensor, TensorInfo};

use crate::classes::is_real;
use crate::detections::{BoxForm, BoxLayout};
use crate::{Detection, Detector, Keypoint, Labels};

/// The most that are kept, which bounds the work of non-maximum suppression.
const MOST_DETECTIONS: usize = 300;
/// The keypoints of a human pose, each an x, a y and a score.
const POSE_VALUES: usize = 17 * 3;

/// The names of the classes, from an ONNX file's entry, or else from the description that is appended to a TFLite file.
pub(crate) fn names(entry: Option<&[u8]>, files: &[(&str, &[u8])]) -> Option<Labels> {
    let appended = files.iter().filter_map(|(_, bytes)| {
        let text = str::from_utf8(bytes).ok()?;
        ["'names':", "\"names\":"].iter().find_map(|key| Some(text.split_once(key)?.1))
    });
    entry.and_then(|bytes| str::from_utf8(bytes).ok()).into_iter().chain(appended).find_map(Labels::from_dictionary)
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    /// `[1, 4 + classes, cells]`, from version 8 on.
    Columns,
    /// `[1, 3 × cells, 5 + classes]`, with three anchors and a score for any object, in versions 5 and 7.
    Anchored,
    /// `[1, 300, 6]`: corners, a score and a class, which need no suppression.
    Final,
}

impl Layout {
    pub fn of(output: &TensorInfo, size: [usize; 2]) -> Option<Self> {
        let cells = |strides: &[usize]| -> usize {
            strides
                .iter()
                .map(|&stride| size[0].div_ceil(stride).saturating_mul(size[1].div_ceil(stride)))
                .fold(0, usize::saturating_add)
        };
        let grids = [cells(&[8, 16, 32]), cells(&[8, 16, 32, 64]), cells(&[4, 8, 16, 32])];
        match *output.fixed_shape()? {
            _ if !is_real(output) => None,
            [1, (5..), count] if grids.contains(&count) => Some(Self::Columns),
            [1, count, (6..)] if count.is_multiple_of(3) && grids.contains(&(count / 3)) => Some(Self::Anchored),
            [1, MOST_DETECTIONS, 6] => Some(Self::Final),
            _ => None,
        }
    }
}

/// An output, as a table of candidates.
pub(crate) struct Candidates {
    layout: Layout,
    values: Vec<f32>,
    count: usize,
    fields: usize,
    classes: usize,
    has_pose: bool,
}

impl Candidates {
    pub fn find(outputs: &[&Tensor], size: [usize; 2]) -> Option<Self> {
        let (output, layout) = outputs.iter().find_map(|output| Some((output, Layout::of(output.info(), size)?)))?;
        let [rows, columns] = [1, 2].map(|axis| output.shape()[axis]);
        let [count, fields] = if layout == Layout::Columns { [columns, rows] } else { [rows, columns] };
        let classes = fields - if layout == Layout::Anchored { 5 } else { 4 };
        let mut this = Self { layout, values: output.to_f32(), count, fields, classes, has_pose: false };

        // After the classes there may be the weights of the masks that a second output has, or a pose. Its coordinates
        // spread over the image, while nearly all scores are close to zero.
        let mean = |field: usize| (0..count).map(|candidate| this.get(candidate, field)).sum::<f32>() / count as f32;
        if classes > 32 && outputs.iter().any(|other| matches!(*other.shape(), [1, 32, _, _] | [1, _, _, 32])) {
            this.classes -= 32;
        } else if classes > POSE_VALUES && (fields - POSE_VALUES..fields).step_by(3).all(|x| mean(x) > 0.2) {
            (this.classes, this.has_pose) = (classes - POSE_VALUES, true);
        }
        Some(this)
    }

    pub fn class_count(&self) -> Option<usize> {
        (self.layout != Layout::Final).then_some(self.classes)
    }

    fn get(&self, candidate: usize, field: usize) -> f32 {
        self.values[if self.layout == Layout::Columns {
            field * self.count + candidate
        } else {
            candidate * self.fields + field
        }]
    }

    /// The best class, and its score.
    fn best(&self, candidate: usize) -> (usize, f32) {
        let among = |first: usize| {
            let scores = (0..self.classes).map(|class| (class, self.get(candidate, first + class)));
            scores.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
        };
        match self.layout {
            Layout::Columns => among(4),
            Layout::Anchored => {
                let (class, score) = among(5);
                (class, score * self.get(candidate, 4))
            }
            Layout::Final => (self.get(candidate, 5).round() as usize, self.get(candidate, 4)),
        }
    }

    pub fn detections(&self, detector: &Detector, size: [usize; 2]) -> Option<Vec<Detection>> {
        let Self { layout, count, fields, has_pose, .. } = *self;
        let best: Vec<_> = (0..count).map(|candidate| self.best(candidate)).collect();
        // Quantization may leave a score a little outside. Logits, or an angle, would be further off.
        if !best.iter().all(|(_, score)| (-0.02..=1.02).contains(score)) {
            return None;
        }
        let form = if layout == Layout::Final { BoxForm::Corners } else { BoxForm::CentreAndSize };
        let boxes =
            BoxLayout::judging(form, (0..count).map(|candidate| self.get(candidate, 0).max(self.get(candidate, 2))));
        let mut good: Vec<_> =
            best.into_iter().enumerate().filter(|&(_, (_, score))| score >= detector.min_score).collect();
        good.sort_by(|a, b| b.1.1.total_cmp(&a.1.1));

        let mut kept: Vec<Detection> = Vec::new();
        for (candidate, (class, score)) in good {
            let mut found =
                Detection::new(class, score, boxes.bounds([0, 1, 2, 3].map(|field| self.get(candidate, field)), size));
            let hides = |better: &Detection| better.class == class && better.overlap(&found) > detector.max_overlap;
            if kept.len() == MOST_DETECTIONS || layout != Layout::Final && kept.iter().any(hides) {
                continue;
            }
            for first in (fields - if has_pose { POSE_VALUES } else { 0 }..fields).step_by(3) {
                let ([x, y, score], [width, height]) =
                    ([0, 1, 2].map(|at| self.get(candidate, first + at)), boxes.unit(size));
                found.keypoints.push(Keypoint { x: x / width, y: y / height, score: Some(score) });
            }
            kept.push(found);
        }
        Some(kept)
    }
}
