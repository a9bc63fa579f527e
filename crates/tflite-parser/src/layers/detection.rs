use ulna_core::layers::{DetectionPostProcess, NonMaxSuppression};

use crate::error::Result;
use crate::flexbuffer;
use crate::operator::Op;
use crate::tensors::size;

pub fn post_process(op: &mut Op<'_, '_>) -> Result<()> {
    let bytes = op.custom_options()?;
    let options = flexbuffer::numbers(bytes).ok_or("its options are not a FlexBuffer map")?;
    let option = |name: &str| options.get(name).copied().ok_or_else(|| format!("option {name} is missing"));
    let count = |name| size(option(name)? as i64);
    let float = |name| option(name).map(|value| value as f32);
    let mut layer = DetectionPostProcess::new(count("num_classes")?, count("max_detections")?)
        .max_classes_per_detection(count("max_classes_per_detection")?)
        .score_threshold(float("nms_score_threshold")?)
        .iou_threshold(float("nms_iou_threshold")?)
        .regular_nms(option("use_regular_nms").is_ok_and(|value| value != 0.0))
        .scales([float("y_scale")?, float("x_scale")?, float("h_scale")?, float("w_scale")?]);
    if option("detections_per_class").is_ok() {
        layer.detections_per_class = count("detections_per_class")?;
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
    let mut results = op.add_node(NonMaxSuppression::new(most), &operands, &[])?;
    if !soft {
        results.remove(1);
    }
    op.finish(results)
}
