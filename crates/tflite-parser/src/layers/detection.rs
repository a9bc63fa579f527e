use ulna_core::layers::{DetectionPostProcess, NonMaxSuppression};
use ulna_import::Result;

use crate::flexbuffer::Options;
use crate::operator::Op;

pub fn post_process(op: &mut Op<'_, '_>) -> Result<()> {
    let options = Options::read(op.custom_options()?)?;
    let mut layer = DetectionPostProcess::new(options.size("num_classes")?, options.size("max_detections")?)
        .max_classes_per_detection(options.size("max_classes_per_detection")?)
        .score_threshold(options.float("nms_score_threshold")?)
        .iou_threshold(options.float("nms_iou_threshold")?)
        .regular_nms(options.flag("use_regular_nms"))
        .scales([
            options.float("y_scale")?,
            options.float("x_scale")?,
            options.float("h_scale")?,
            options.float("w_scale")?,
        ]);
    if options.has("detections_per_class") {
        layer.detections_per_class = options.size("detections_per_class")?;
    }
    let operands = op.inputs()?;
    let results = op.add_node(layer, &operands, &[])?;
    op.finish(results)
}

/// Operands: boxes, scores, the most boxes, two thresholds and, if it is `soft`, sigma. Only then are scores a result.
pub fn non_max_suppression(op: &mut Op<'_, '_>, soft: bool) -> Result<()> {
    let [most] = op.array(2)?;
    let positions = if soft { &[0, 1, 3, 4, 5][..] } else { &[0, 1, 3, 4] };
    let operands = positions.iter().map(|&position| op.input(position)).collect::<Result<Vec<_>>>()?;
    let mut results = op.add_node(NonMaxSuppression::sized(most), &operands, &[])?;
    if !soft {
        results.remove(1);
    }
    op.finish(results)
}
