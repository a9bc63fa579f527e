use std::collections::BinaryHeap;

use ulna_core::layers::{DetectionPostProcess, NonMaxSuppression};
use ulna_core::{Tensor, TensorInfo};

use crate::Result;
use crate::values::{from_floats, from_integers};

/// Top, left, bottom and right.
type Corners = [f32; 4];

/// The area that two boxes share, over the area that they cover.
fn overlap(a: Corners, b: Corners) -> f32 {
    let area = |[top, left, bottom, right]: Corners| (bottom - top).max(0.0) * (right - left).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

#[derive(Clone, Copy)]
struct Detection {
    anchor: usize,
    class: usize,
    score: f32,
}

/// Equal scores keep their order.
fn best_first(mut detections: Vec<Detection>, most: usize) -> Vec<Detection> {
    detections.sort_by(|a, b| b.score.total_cmp(&a.score));
    detections.truncate(most);
    detections
}

pub fn post_process(layer: &DetectionPostProcess, inputs: &[&Tensor], outputs: &[&TensorInfo]) -> Result<Vec<Tensor>> {
    let boxes = decode(layer, inputs[0], inputs[2]);
    let scores = inputs[1].to_f32();
    let columns = inputs[1].shape()[2];
    let detection =
        |anchor, class| Detection { anchor, class, score: scores[(anchor + 1) * columns - layer.classes + class] };
    let suppress = |mut candidates: Vec<Detection>, most: usize| {
        candidates.retain(|candidate| candidate.score >= layer.score_threshold);
        let mut kept: Vec<Detection> = Vec::new();
        for next in best_first(candidates, usize::MAX) {
            if kept.len() < most
                && kept.iter().all(|known| overlap(boxes[known.anchor], boxes[next.anchor]) <= layer.iou_threshold)
            {
                kept.push(next);
            }
        }
        kept
    };
    // The detections that are reported together, and how many entries of the results each such group has.
    let (groups, entries): (Vec<Vec<Detection>>, usize) = if layer.regular_nms {
        let of_class = |class| {
            suppress((0..boxes.len()).map(|anchor| detection(anchor, class)).collect(), layer.detections_per_class)
        };
        let best = best_first((0..layer.classes).flat_map(of_class).collect(), layer.max_detections);
        (best.into_iter().map(|detection| vec![detection]).collect(), 1)
    } else {
        let classes = |anchor| (0..layer.classes).map(move |class| detection(anchor, class));
        let best = |anchor| classes(anchor).reduce(|best, next| if next.score > best.score { next } else { best });
        let kept = suppress((0..boxes.len()).filter_map(best).collect(), layer.max_detections);
        let most = layer.max_classes_per_detection;
        (kept.into_iter().map(|kept| best_first(classes(kept.anchor).collect(), most)).collect(), most)
    };
    let mut results = outputs.iter().map(|&info| Tensor::zeros(info.clone())).collect::<Result<Vec<_>, _>>()?;
    for (index, group) in groups.iter().enumerate() {
        for (at, detection) in (index * entries..).zip(group) {
            results[0].values_mut()?[4 * at..][..4].copy_from_slice(&boxes[detection.anchor]);
            results[1].values_mut()?[at] = detection.class as f32;
            results[2].values_mut()?[at] = detection.score;
        }
    }
    results[3].set_values(&[groups.len() as f32])?;
    Ok(results)
}

/// Encodings and anchors both hold a centre and a size: y, x, height and width.
fn decode(layer: &DetectionPostProcess, encodings: &Tensor, anchors: &Tensor) -> Vec<Corners> {
    let corners = |(encoding, anchor): (&[f32], &[f32])| {
        let [(y, height), (x, width)] = [0, 1].map(|axis| {
            let [shift, growth] = [axis, axis + 2].map(|at| f64::from(encoding[at]) / f64::from(layer.scales[at]));
            let centre = f64::from(anchor[axis]);
            let size = f64::from(anchor[axis + 2]);
            ((shift * size + centre) as f32, (0.5 * growth.exp() * size) as f32)
        });
        [y - height, x - width, y + height, x + width]
    };
    encodings.to_f32().chunks(encodings.shape()[2]).zip(anchors.to_f32().chunks(4)).map(corners).collect()
}

/// A box that waits its turn. Its score already allows for the first `seen` boxes that were kept.
#[derive(PartialEq)]
struct Candidate {
    score: f32,
    index: usize,
    seen: usize,
}

impl Eq for Candidate {}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.score.total_cmp(&other.score).then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

pub fn non_max_suppression(
    layer: &NonMaxSuppression,
    inputs: &[&Tensor],
    outputs: &[&TensorInfo],
) -> Result<Vec<Tensor>> {
    let ordered = |c: &[f32]| [c[0].min(c[2]), c[1].min(c[3]), c[0].max(c[2]), c[1].max(c[3])];
    let boxes: Vec<Corners> = inputs[0].to_f32().chunks(4).map(ordered).collect();
    let [most_overlap, least_score, sigma] = [2, 3, 4].map(|at| inputs.get(at).map_or(0.0, |input| input.to_f32()[0]));
    let candidates =
        inputs[1].to_f32().into_iter().enumerate().map(|(index, score)| Candidate { score, index, seen: 0 });
    let mut queue: BinaryHeap<_> = candidates.filter(|candidate| candidate.score > least_score).collect();
    let mut kept: Vec<Candidate> = Vec::new();
    while kept.len() < layer.max_boxes.get()
        && let Some(next) = queue.pop()
    {
        let mut overlaps = kept[next.seen..].iter().rev().map(|known| overlap(boxes[known.index], boxes[next.index]));
        let lowered = overlaps.try_fold(next.score, |score, overlap| {
            let weight = if sigma > 0.0 { (-0.5 / sigma * overlap * overlap).exp() } else { 1.0 };
            (overlap < most_overlap).then_some(score * weight)
        });
        match lowered {
            Some(score) if score == next.score => kept.push(next),
            Some(score) if score > least_score => queue.push(Candidate { score, seen: kept.len(), ..next }),
            _ => {}
        }
    }
    let entries = (0..layer.max_boxes.get()).map(|at| kept.get(at));
    Ok(vec![
        from_integers(outputs[0], entries.clone().map(|entry| entry.map_or(0, |kept| kept.index as i64)))?,
        from_floats(outputs[1], entries.map(|entry| entry.map_or(0.0, |kept| kept.score)))?,
        from_integers(outputs[2], [kept.len() as i64])?,
    ])
}
