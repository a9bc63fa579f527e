//! A run's results as text and as JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use ulna::{DataType, Object, Tensor};
use ulna_support::{Detection, Keypoint};

use crate::findings::{Class, Findings};
use crate::outputs;
use crate::terminal::printable;

/// How many are shown of an output's values, of its keypoints and of a mask's classes.
const SHOWN: usize = 8;

pub struct Report<'a> {
    /// The file's path, if it is one of a folder.
    pub file: Option<Cow<'a, str>>,
    /// When the frame begins, if the input is sound of several.
    pub seconds: Option<f64>,
    pub outputs: Vec<(&'a str, Cow<'a, Tensor>)>,
    pub findings: &'a Findings<'a>,
    /// The width and the height in which positions are given: the image's, or else the input's.
    pub size: [f32; 2],
}

pub fn name_of(label: Option<&str>, class: usize) -> String {
    label.map_or_else(|| format!("class {class}"), printable)
}

impl Report<'_> {
    fn bounds(&self, detection: &Detection) -> [f32; 4] {
        [0, 1, 2, 3].map(|side| detection.bounds[side] * self.size[side % 2])
    }

    /// The classes of the mask with their labels and their shares of the pixels, the greatest first.
    fn mask_shares(&self) -> Option<Vec<(usize, Option<&str>, f64)>> {
        let ((mask, names), mut counts) = (self.findings.mask.as_ref()?, BTreeMap::new());
        mask.classes.iter().for_each(|&class| *counts.entry(class).or_insert(0u32) += 1);
        let share = |(class, count): (usize, u32)| {
            (class, names.get(class).copied(), f64::from(count) / mask.classes.len() as f64)
        };
        let mut shares: Vec<_> = counts.into_iter().map(share).collect();
        shares.sort_by(|a, b| b.2.total_cmp(&a.2));
        Some(shares)
    }

    pub fn print(&self, out: &mut impl Write) -> Result<()> {
        let is_first_frame = self.seconds.is_none_or(|seconds| seconds == 0.0);
        if is_first_frame && let Some(file) = &self.file {
            writeln!(out, "== {}", printable(file))?;
        }
        if let Some(seconds) = self.seconds {
            return self.print_frame(seconds, out);
        }
        if let Some(detections) = &self.findings.detections {
            return self.print_detections(detections, out);
        }
        for (position, ((name, tensor), classes)) in self.outputs.iter().zip(&self.findings.classes).enumerate() {
            writeln!(out, "{}: {}", printable(name), tensor.info())?;
            let keypoints = self.findings.keypoints.as_ref().filter(|found| found.output == position);
            let is_mask = self.findings.mask.as_ref().is_some_and(|(mask, _)| mask.output == position);
            if let Some(classes) = classes {
                for Class { scored, label } in classes {
                    let label = label.map_or(String::new(), |label| format!("  {}", printable(label)));
                    writeln!(out, "{:>10.4}  {:>5}{label}", scored.score, scored.class)?;
                }
            } else if let Some(found) = keypoints {
                let point =
                    |point: &Keypoint| format!("({:.0}, {:.0})", point.x * self.size[0], point.y * self.size[1]);
                writeln!(out, "  {} keypoints: {}", found.points.len(), first(found.points.iter().map(point), SHOWN))?;
            } else if is_mask && let Some(shares) = self.mask_shares() {
                for (class, label, share) in shares.into_iter().take(SHOWN) {
                    writeln!(out, "{:>9.1}%  {}", 100.0 * share, name_of(label, class))?;
                }
            } else {
                writeln!(out, "  {}", first_values(tensor, SHOWN))?;
            }
        }
        Ok(())
    }

    fn print_detections(&self, detections: &[Detection], out: &mut impl Write) -> Result<()> {
        let names: Vec<_> =
            detections.iter().map(|it| format!("{} {:.2}", name_of(it.label.as_deref(), it.class), it.score)).collect();
        let width = names.iter().map(|name| name.chars().count().min(60)).max().unwrap_or(0);
        for (name, detection) in names.iter().zip(detections) {
            let [left, top, right, bottom] = self.bounds(detection);
            writeln!(out, "{name:width$}  x {left:.0} to {right:.0}, y {top:.0} to {bottom:.0}")?;
        }
        Ok(if detections.is_empty() { writeln!(out, "no object has the score of --min-score") } else { Ok(()) }?)
    }

    /// One line, with each output's best class or first values.
    fn print_frame(&self, seconds: f64, out: &mut impl Write) -> Result<()> {
        let summary = |((_, tensor), classes): (&(&str, Cow<'_, Tensor>), &Option<Vec<Class<'_>>>)| match classes
            .iter()
            .flatten()
            .next()
        {
            Some(Class { scored, label }) => format!("{} {:.2}", name_of(*label, scored.class), scored.score),
            None => first_values(tensor, 2),
        };
        let summaries: Vec<_> = self.outputs.iter().zip(&self.findings.classes).map(summary).collect();
        Ok(writeln!(out, "{seconds:8.3} s  {}", summaries.join("  |  "))?)
    }

    /// One line. The values are written as they are read, since in a tree they would take many times their size.
    pub fn write_json(&self, out: &mut impl Write) -> Result<()> {
        let opened = |object: Value| object.to_string().strip_suffix('}').map(String::from).unwrap_or_default();
        write!(out, "{},\"outputs\":[", opened(self.findings_to_json()))?;
        for (position, ((name, tensor), classes)) in self.outputs.iter().zip(&self.findings.classes).enumerate() {
            let mut output = outputs::describe(name, tensor.info());
            if let Some(classes) = classes {
                let describe =
                    |it: &Class<'_>| json!({ "class": it.scored.class, "score": it.scored.score, "label": it.label });
                output["classes"] = classes.iter().map(describe).collect();
            }
            write!(out, "{}{},\"values\":", if position > 0 { "," } else { "" }, opened(output))?;
            outputs::write_values(tensor, out)?;
            out.write_all(b"}")?;
        }
        Ok(writeln!(out, "]}}")?)
    }

    fn findings_to_json(&self) -> Value {
        let points = |points: &[Keypoint]| -> Value {
            points
                .iter()
                .map(|it| json!({ "x": it.x * self.size[0], "y": it.y * self.size[1], "score": it.score }))
                .collect()
        };
        let detection = |it: &Detection| json!({ "class": it.class, "label": it.label, "score": it.score, "box": self.bounds(it), "keypoints": points(&it.keypoints) });
        let share = |(class, label, share)| json!({ "class": class, "label": label, "share": share });
        let optional = [
            ("seconds", self.seconds.map(Value::from)),
            ("detections", self.findings.detections.as_ref().map(|all| all.iter().map(detection).collect())),
            ("keypoints", self.findings.keypoints.as_ref().map(|found| points(&found.points))),
            ("mask", self.mask_shares().map(|shares| shares.into_iter().map(share).collect())),
        ];
        let present = optional.into_iter().filter_map(|(key, value)| Some((key, value?)));
        [("picture", json!(self.file))].into_iter().chain(present).collect()
    }
}

/// The first of the numbers that a tensor stands for.
fn first_values(tensor: &Tensor, count: usize) -> String {
    if tensor.data_type().is_object() {
        return first(tensor.objects().iter().map(summary), count);
    }
    // One more tells whether any are left out.
    let head = head(tensor, count + 1);
    let tensor = head.as_ref().unwrap_or(tensor);
    if let Ok(unsigned) = tensor.values::<u64>() {
        first(unsigned.iter().map(u64::to_string), count)
    } else if tensor.data_type().is_integer() && tensor.info().quantization().is_none() {
        first(tensor.to_i64().iter().map(i64::to_string), count)
    } else if tensor.data_type() == DataType::F64 {
        first(tensor.to_f64().iter().map(|value| format!("{value:?}")), count)
    } else {
        first(tensor.to_f32().iter().map(|value| format!("{value:?}")), count)
    }
}

/// A string, a tensor's type and shape, or the first entries of a map.
fn summary(object: &Object) -> String {
    match object {
        Object::String(text) => format!("{text:?}"),
        Object::Tensor(item) => item.info().to_string(),
        Object::Map(map) => {
            let values = map.values().map_or(String::new(), |values| first_values(&values, SHOWN));
            format!("{{{}: {values}}}", first_values(map.keys(), SHOWN))
        }
        _ => "none".into(),
    }
}

/// The first elements, so that a large tensor is not converted whole. `None` if it has fewer, or a scale for each channel.
fn head(tensor: &Tensor, count: usize) -> Option<Tensor> {
    if tensor.info().channel_axis().is_some() {
        return None;
    }
    let bytes = tensor.bytes().get(..count * tensor.data_type().size())?;
    Tensor::from_buffer(tensor.info().with_shape([count]).ok()?, bytes.to_vec().into()).ok()
}

fn first(mut items: impl Iterator<Item = String>, count: usize) -> String {
    let shown = items.by_ref().take(count).collect::<Vec<_>>().join(" ");
    shown + items.next().map_or("", |_| " ...")
}
