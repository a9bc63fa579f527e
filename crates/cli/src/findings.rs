//! What a run's outputs mean: classes, objects, keypoints or a mask.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ulna::Tensor;
use ulna_support::{Detection, Detector, Keypoints, Labels, Mask, Metadata, Scored, best_classes, class_count};

const USUAL_CLASSES: usize = 5;

#[derive(clap::Args)]
#[command(next_help_heading = "Results")]
pub struct FindingOptions {
    /// A text file with one class on each line [default: the model's own]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// How many classes or objects to print [default: 5 classes, and all objects]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// The least score of an object
    #[arg(long, value_name = "SCORE", default_value_t = Detector::default().min_score, value_parser = parse_score)]
    min_score: f32,
}

fn parse_score(text: &str) -> Result<f32> {
    let score = text.parse()?;
    ensure!((0.0..=1.0).contains(&score), "a score is from 0 to 1");
    Ok(score)
}

pub struct Class<'a> {
    pub scored: Scored,
    pub label: Option<&'a str>,
}

#[derive(Default)]
pub struct Findings<'a> {
    /// For each output, its best classes if it holds their scores.
    pub classes: Vec<Option<Vec<Class<'a>>>>,
    pub detections: Option<Vec<Detection>>,
    pub keypoints: Option<Keypoints>,
    /// With the names of its classes, if there are any.
    pub mask: Option<(Mask, Vec<&'a str>)>,
}

/// What is known of a run, beside its outputs.
pub struct Circumstances<'a> {
    pub metadata: &'a Metadata,
    /// The width and the height of the first input that has an image's shape.
    pub input_size: Option<[usize; 2]>,
    pub has_image: bool,
    /// Much has the shape of a mask, so one is looked for only if it is to be drawn or named.
    pub wants_mask: bool,
}

impl FindingOptions {
    pub fn has_labels(&self) -> bool {
        self.labels.is_some()
    }

    /// A model's metadata, with the labels that are given in the place of its own.
    pub fn relabel(&self, mut metadata: Metadata) -> Result<Metadata> {
        if let Some(path) = &self.labels {
            let read = || anyhow::Ok(Labels::read(File::open(path)?)?);
            let labels = read().with_context(|| path.display().to_string())?;
            ensure!(labels.count() > 0, "{}: the file holds no labels", path.display());
            metadata.set_labels(labels);
        }
        Ok(metadata)
    }

    pub fn find<'a>(&self, outputs: &[&Tensor], run: &Circumstances<'a>) -> Result<Findings<'a>> {
        let mut found = Findings { classes: outputs.iter().map(|_| None).collect(), ..Findings::default() };
        let mut detector = Detector::default();
        detector.min_score = self.min_score;
        found.detections = run.input_size.and_then(|size| detector.detections(outputs, run.metadata, size));
        if let Some(detections) = &mut found.detections {
            detections.truncate(self.top.unwrap_or(usize::MAX));
            let classes = run.input_size.and_then(|size| Detector::class_count(outputs, size));
            return classes.map_or(Ok(()), |classes| self.check_labels(vec![classes], run.metadata)).map(|()| found);
        }
        let names = |output: usize| run.metadata.class_names(output, class_count(outputs[output].info())?);
        found.keypoints = run
            .input_size
            .and_then(|size| Keypoints::find(outputs, size))
            .filter(|found| names(found.output).is_none());
        for (output, (tensor, classes)) in outputs.iter().zip(&mut found.classes).enumerate() {
            let (count, names) = (class_count(tensor.info()), names(output));
            // A detector that lacks its post-processing has one score for each anchor.
            let is_of_anchors = matches!(*tensor.shape(), [1, _, 1]);
            if names.is_some() || run.has_image && count.is_some() && found.keypoints.is_none() && !is_of_anchors {
                let class = |scored: Scored| Class { scored, label: names.as_ref().map(|names| names[scored.class]) };
                *classes =
                    Some(best_classes(tensor).into_iter().take(self.top.unwrap_or(USUAL_CLASSES)).map(class).collect());
            }
        }
        if (run.wants_mask || self.has_labels()) && found.keypoints.is_none() {
            found.mask = run.input_size.and_then(|size| Mask::find(outputs, size)).map(|mask| {
                let all = run
                    .metadata
                    .labels
                    .first()
                    .map(Labels::count)
                    .filter(|&all| mask.classes.iter().all(|&class| class < all));
                let names = mask.class_count.or(all).and_then(|count| run.metadata.class_names(mask.output, count));
                (mask, names.unwrap_or_default())
            });
        }
        let of_mask = found.mask.iter().map(|(mask, names)| {
            mask.class_count.unwrap_or_else(|| {
                names.len().max(mask.classes.iter().max().map_or(0, |greatest| greatest.saturating_add(1)))
            })
        });
        let counts = outputs.iter().filter_map(|output| class_count(output.info())).chain(of_mask).collect();
        self.check_labels(counts, run.metadata).map(|()| found)
    }

    /// Labels that are given must be for one of these numbers of classes.
    fn check_labels(&self, mut counts: Vec<usize>, metadata: &Metadata) -> Result<()> {
        let Some(path) = &self.labels else { return Ok(()) };
        counts.sort_unstable();
        counts.dedup();
        ensure!(!counts.is_empty(), "--labels needs outputs of scores, boxes or a mask, and the model has none");
        let (labels, expected) =
            (&metadata.labels[0], counts.iter().map(usize::to_string).collect::<Vec<_>>().join(" or "));
        let fits = counts.iter().any(|&count| labels.for_classes(count).is_some());
        ensure!(fits, "{}: expected {expected} labels, one on each line, found {}", path.display(), labels.count());
        Ok(())
    }
}
