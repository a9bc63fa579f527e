//! What follows a detector's network: non-maximum suppression, and SSD's decoding of boxes with it.

use ulna_core::BackendError;
use ulna_core::layers::DetectionPostProcess;

use super::score_queue::ScoreQueue;
use super::{Operation, Properties, Role};
use crate::task::{Scratch, Task};

/// A box as its lesser and then its greater coordinates.
type Corners = [f32; 4];

fn area(corners: Corners) -> f32 {
    (corners[2] - corners[0]).max(0.0) * (corners[3] - corners[1]).max(0.0)
}

fn intersection_over_union(a: Corners, b: Corners) -> f32 {
    // Most pairs lie apart.
    if (a[2] <= b[0]) | (b[2] <= a[0]) | (a[3] <= b[1]) | (b[3] <= a[1]) {
        return 0.0;
    }
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

/// The sum of the squares of a box's overlaps with others; `None` if one of them is not below `limit`.
fn squared_overlaps(corners: Corners, others: &[Corners], limit: f32) -> Option<f32> {
    let mut sum = 0.0;
    for &other in others {
        let overlap = intersection_over_union(other, corners);
        if overlap < limit {
            sum += overlap * overlap;
        } else {
            return None;
        }
    }
    Some(sum)
}

/// Inputs: the boxes, their scores, the overlap at which one is dropped, the score that one must exceed, and perhaps
/// the sigma of soft suppression. The result is `most` positions, the bits of their scores, and how many of them count.
pub struct Suppression {
    pub boxes: usize,
    pub most: usize,
    pub has_sigma: bool,
}

impl Suppression {
    pub fn result_len(&self) -> usize {
        2 * self.most + 1
    }
}

impl Operation for Suppression {
    fn name(&self) -> String {
        "non-maximum suppression".into()
    }

    fn properties(&self) -> Properties {
        let kept = size_of::<Corners>() * self.most.min(self.boxes);
        let cycles = 10.0 * self.boxes as f32 / self.result_len() as f32;
        Properties {
            scratch_bytes: Scratch::bytes_for([size_of::<u64>() * self.boxes, size_of::<u32>() * self.boxes, kept]),
            ..Properties::new(Role::Arithmetic, self.result_len(), cycles)
        }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let candidates = task.scratch.take::<u64>(self.boxes);
        // For each box, how many of the kept ones have already lowered its score.
        let seen = task.scratch.take::<u32>(self.boxes);
        let kept = task.scratch.take::<Corners>(self.most.min(self.boxes));
        let boxes: &[Corners] = task.input(0, 0..4 * self.boxes).as_chunks().0;
        let scores = task.input::<f32>(1, 0..self.boxes);
        let (most_overlap, least_score) = (task.input::<f32>(2, 0..1)[0], task.input::<f32>(3, 0..1)[0]);
        let sigma = if self.has_sigma { task.input::<f32>(4, 0..1)[0] } else { 0.0 };

        let mut queue = ScoreQueue::of_slice(candidates, scores, |score| score > least_score);
        let results = task.target.into_slice::<i32>();
        results.fill(0);
        seen.fill(0);
        let mut found = 0;
        while found < self.most
            && let Some((at, score)) = queue.pop()
        {
            let [a, b, c, d] = boxes[at];
            let corners = [a.min(c), b.min(d), a.max(c), b.max(d)];
            let Some(squares) = squared_overlaps(corners, &kept[seen[at] as usize..found], most_overlap) else {
                continue;
            };
            let lowered = if sigma > 0.0 && squares > 0.0 { score * (-0.5 / sigma * squares).exp() } else { score };
            if lowered == score {
                kept[found] = corners;
                results[found] = at as i32;
                results[self.most + found] = score.to_bits() as i32;
                found += 1;
            } else if lowered > least_score {
                seen[at] = found as u32;
                queue.push(at, lowered);
            }
        }
        results[2 * self.most] = found as i32;
        Ok(())
    }
}

/// Decodes only the boxes that suppression reaches.
///
/// Inputs: the encodings, the scores without the background, the anchors, and unless boxes compete within each class,
/// each anchor's best score. The result is the layer's four, one after the other.
pub struct Detection {
    pub layer: DetectionPostProcess,
    pub anchors: usize,
    /// The numbers in each encoding, of which the first four count.
    pub encoding_len: usize,
}

/// The boxes that have been kept, and what decodes further ones.
struct Boxes<'a> {
    detection: &'a Detection,
    encodings: &'a [f32],
    anchors: &'a [[f32; 4]],
    kept: &'a mut [Corners],
    count: usize,
}

impl Boxes<'_> {
    /// Encodings and anchors both hold a centre and a size: y, x, height and width.
    fn decode(&self, at: usize) -> Corners {
        let (encoding, anchor) = (&self.encodings[at * self.detection.encoding_len..], self.anchors[at].map(f64::from));
        let scales = self.detection.layer.scales;
        let mut corners = [0.0; 4];
        for axis in 0..2 {
            let [shift, growth] = [axis, axis + 2].map(|at| f64::from(encoding[at]) / f64::from(scales[at]));
            let centre = (shift * anchor[axis + 2] + anchor[axis]) as f32;
            let half = (0.5 * growth.exp() * anchor[axis + 2]) as f32;
            (corners[axis], corners[axis + 2]) = (centre - half, centre + half);
        }
        corners
    }

    /// Keeps an anchor's box and gives it, unless it overlaps an earlier one too much.
    fn try_keep(&mut self, at: usize) -> Option<Corners> {
        let (corners, limit) = (self.decode(at), self.detection.layer.iou_threshold);
        if !self.kept[..self.count].iter().all(|&other| intersection_over_union(other, corners) <= limit) {
            return None;
        }
        self.kept[self.count] = corners;
        self.count += 1;
        Some(corners)
    }
}

/// The entries of the results.
struct Entries<'a> {
    boxes: &'a mut [Corners],
    classes: &'a mut [f32],
    scores: &'a mut [f32],
}

impl Entries<'_> {
    fn set(&mut self, at: usize, corners: Corners, class: usize, score: f32) {
        (self.boxes[at], self.classes[at], self.scores[at]) = (corners, class as f32, score);
    }

    /// Moves the entries from `at` up to `last` on by one, over the one at `last`.
    fn make_room(&mut self, at: usize, last: usize) {
        self.boxes.copy_within(at..last, at + 1);
        self.classes.copy_within(at..last, at + 1);
        self.scores.copy_within(at..last, at + 1);
    }
}

impl Detection {
    fn entries(&self) -> usize {
        self.layer.max_detections * self.layer.max_classes_per_detection
    }

    pub fn result_len(&self) -> usize {
        6 * self.entries() + 1
    }

    /// Boxes compete by their best scores. Gives the number of detections.
    fn by_best_class(
        &self,
        [scores, best_scores]: [&[f32]; 2],
        memory: &mut [u64],
        mut boxes: Boxes<'_>,
        mut entries: Entries<'_>,
    ) -> usize {
        let DetectionPostProcess { classes, max_detections, max_classes_per_detection: reported, .. } = self.layer;
        let (for_anchors, for_classes) = memory.split_at_mut(self.anchors);
        let mut queue = ScoreQueue::of_slice(for_anchors, best_scores, |score| score >= self.layer.score_threshold);
        while boxes.count < max_detections
            && let Some((anchor, _)) = queue.pop()
        {
            let Some(corners) = boxes.try_keep(anchor) else { continue };
            let mut ranked = ScoreQueue::new(for_classes, &scores[anchor * classes..][..classes], |_| true);
            for at in (boxes.count - 1) * reported..boxes.count * reported {
                let Some((class, score)) = ranked.pop() else { break };
                entries.set(at, corners, class, score);
            }
        }
        boxes.count
    }

    /// Boxes compete within each class, and the best of all classes are kept in order. Gives their number.
    fn by_class(&self, scores: &[f32], memory: &mut [u64], mut boxes: Boxes<'_>, mut entries: Entries<'_>) -> usize {
        let DetectionPostProcess { classes, max_detections, detections_per_class, score_threshold, .. } = self.layer;
        let mut found = 0;
        for class in 0..classes {
            // A box that is too weak for the results cannot suppress one that gets there.
            let least = if found == max_detections { entries.scores[found - 1] } else { score_threshold };
            let mut queue = ScoreQueue::new(memory, scores[class..].iter().step_by(classes), |score| score >= least);
            boxes.count = 0;
            while boxes.count < detections_per_class
                && let Some((anchor, score)) = queue.pop()
            {
                let rank = entries.scores[..found].partition_point(|other| other.total_cmp(&score).is_ge());
                if rank == max_detections {
                    break;
                }
                let Some(corners) = boxes.try_keep(anchor) else { continue };
                found = max_detections.min(found + 1);
                entries.make_room(rank, found - 1);
                entries.set(rank, corners, class, score);
            }
        }
        found
    }

    /// The lengths of the queues' memory, and of the boxes that are kept.
    fn scratch_lengths(&self) -> [usize; 2] {
        [self.anchors + self.layer.classes, self.layer.max_detections.min(self.anchors)]
    }
}

impl Operation for Detection {
    fn name(&self) -> String {
        "detection".into()
    }

    fn properties(&self) -> Properties {
        let [queued, kept] = self.scratch_lengths();
        let passes = if self.layer.regular_nms { self.layer.classes } else { 1 };
        let cycles = 5.0 * (passes * self.anchors) as f32 / self.result_len() as f32;
        Properties {
            scratch_bytes: Scratch::bytes_for([size_of::<u64>() * queued, size_of::<Corners>() * kept]),
            ..Properties::new(Role::Arithmetic, self.result_len(), cycles)
        }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let [queued, kept] = self.scratch_lengths();
        let (memory, kept) = (task.scratch.take::<u64>(queued), task.scratch.take::<Corners>(kept));
        let encodings = task.input(0, 0..self.anchors * self.encoding_len);
        let scores = task.input(1, 0..self.anchors * self.layer.classes);
        let anchors = task.input(2, 0..4 * self.anchors).as_chunks().0;
        let boxes = Boxes { detection: self, encodings, anchors, kept, count: 0 };

        let results = task.target.into_slice::<f32>();
        results.fill(0.0);
        let (corners, rest) = results.split_at_mut(4 * self.entries());
        let (classes, rest) = rest.split_at_mut(self.entries());
        let (kept_scores, count) = rest.split_at_mut(self.entries());
        let entries = Entries { boxes: corners.as_chunks_mut().0, classes, scores: kept_scores };
        let found = if self.layer.regular_nms {
            self.by_class(scores, memory, boxes, entries)
        } else {
            self.by_best_class([scores, (task.inputs)(3).get(0..self.anchors)], memory, boxes, entries)
        };
        count[0] = found as f32;
        Ok(())
    }
}
