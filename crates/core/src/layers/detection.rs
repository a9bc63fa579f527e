use super::operands::{dims, float_or_quantized, indices, info, is_single, of_type};
use super::{Infer, Inferred, Operands};
use crate::dynamic::{agree, all_agree, may_fit};
use crate::{DataType, Size};

descriptor! {
    /// Decodes an SSD detector's boxes and keeps the best. Operands: encodings `[1, boxes, 4 or more]`, scores
    /// `[1, boxes, classes]` (with one more leading column if there is a background class), anchors `[boxes, 4]`.
    ///
    /// Results, all `F32`: boxes `[1, n, 4]` as top, left, bottom and right; classes `[1, n]`; scores `[1, n]`; and the
    /// number found `[1]`. `n` is `max_detections × max_classes_per_detection`, and unused entries are zero.
    DetectionPostProcess {
        /// The number of classes, without the background.
        1 => classes: usize,
        /// The most boxes that are kept.
        2 => max_detections: usize;
        /// How many classes are reported for each box, without `regular_nms`.
        3 => max_classes_per_detection: usize = 1,
        /// The most boxes of one class, with `regular_nms`.
        4 => detections_per_class: usize = 100,
        /// The least score of a box.
        5 => score_threshold: f32 = 0.0,
        /// The greatest overlap, as intersection over union, of two boxes that are kept.
        6 => iou_threshold: f32 = 0.5,
        /// Whether boxes compete within each class. If not, they compete by their best class.
        7 => regular_nms: bool = false,
        /// The divisors of the encoded y, x, height and width.
        8 => scales: [f32; 4] = [10.0, 10.0, 5.0, 5.0],
    }
}

impl Infer for DetectionPostProcess {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [encodings, scores, anchors] = operands.exactly()?;
        operands.inputs.iter().copied().try_for_each(float_or_quantized)?;
        let [batch, boxes, coordinates] = dims("box encodings", encodings)?;
        require!(agree(batch, 1) && may_fit(4, coordinates), "box encodings {encodings} are not one batch of boxes");
        require!(all_agree(&anchors.dims(), &[boxes, 4.into()]), "anchors {anchors} do not fit {boxes} boxes");
        let [batch, scored, columns] = dims("scores", scores)?;
        let fits = all_agree(&[batch, scored], &[1.into(), boxes])
            && self.classes > 0
            && columns.fixed().is_none_or(|columns| matches!(columns.checked_sub(self.classes), Some(0 | 1)));
        require!(fits, "scores {scores} do not fit {boxes} boxes of {} classes", self.classes);
        require!(self.max_classes_per_detection > 0, "no class is reported for a detection");
        let [one, count, four] =
            [1, self.max_detections.saturating_mul(self.max_classes_per_detection), 4].map(Size::from);
        [&[one, count, four][..], &[one, count], &[one, count], &[one]]
            .into_iter()
            .map(|dims| info(dims, DataType::F32))
            .collect()
    }
}

descriptor! {
    /// Keeps the best of overlapping boxes. Operands, all `F32`: boxes `[n, 4]` as two opposite corners, scores `[n]`,
    /// the overlap at which a box is dropped, the score that a box must exceed, \[sigma\]. With a positive sigma,
    /// lesser overlaps lower a box's score (soft suppression).
    ///
    /// Results: the positions of the boxes kept, their scores, and their number. Unused entries are zero.
    NonMaxSuppression {
        /// The most boxes that are kept.
        1 => max_boxes: Size as usize;
    }
}

impl Infer for NonMaxSuppression {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([boxes, scores, _, _], _) = operands.with_optional()?;
        operands.inputs.iter().try_for_each(|input| of_type("each operand", input, DataType::F32))?;
        let [count] = dims("scores", scores)?;
        require!(operands.all_equal(&boxes.dims(), &[count, 4.into()]), "boxes {boxes} do not fit scores {scores}");
        require!(operands.inputs[2..].iter().all(|input| is_single(input)), "a threshold is not one number");
        Ok(vec![
            info([self.max_boxes], DataType::I32)?,
            info([self.max_boxes], DataType::F32)?,
            info([], DataType::I32)?,
        ])
    }
}

descriptor! {
    /// Pools regions of images into a grid of bins, from bilinear samples. Operands: float images in NHWC, regions `[n, 4]`
    /// as left, top, right and bottom, and the image of each `[n]`. The result is `[n, height, width, channels]`.
    RoiAlign {
        /// The bins along the height and the width.
        1 => size: [usize; 2];
        /// From the regions' coordinates to pixels.
        2 => scale: f32 = 1.0,
        /// The samples along each axis of a bin; 0 for about one in each pixel.
        3 => samples: usize = 0,
        /// Whether a pixel's value lies at its centre. If not, it lies at its corner, and a region is at least a pixel.
        4 => half_pixel_centers: bool = true,
        /// Whether a bin is the greatest term of its samples, as ONNX has it, and not their mean.
        5 => max: bool = false,
    }
}

impl RoiAlign {
    /// The most samples along one axis of a bin.
    pub const MOST_SAMPLES: usize = 1 << 10;
}

impl Infer for RoiAlign {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [images, regions, owners] = operands.exactly()?;
        let [_, height, width, channels] = dims("images", images)?;
        let [count] = dims("the regions' images", owners)?;
        indices(owners)?;
        require!(images.data_type().is_float() && regions.data_type().is_float(), "{images} or {regions} is not float");
        require!(operands.all_equal(&regions.dims(), &[count, 4.into()]), "regions {regions} do not fit {owners}");
        require!(height != 0 && width != 0, "images {images} are empty");
        supported_if!(self.samples <= Self::MOST_SAMPLES, "it takes at most {} samples", Self::MOST_SAMPLES);
        operands.computed([count, self.size[0].into(), self.size[1].into(), channels], images)
    }
}
