//! What a model says about itself, in whichever format.

use std::collections::BTreeMap;
use std::fmt;

use ulna_core::{Graph, Network, TensorInfo};

use crate::appended::{FILES, unzip};
use crate::detections::BoxLayout;
use crate::{ImageInput, Labels, Normalization, roles, tflite, yolo};

/// What a model says about itself and its first signature.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Metadata {
    /// Those of `name`, `description`, `version`, `author` and `license` that it has.
    pub about: Vec<(&'static str, String)>,
    /// One for each input.
    pub inputs: Vec<TensorMetadata>,
    /// One for each output.
    pub outputs: Vec<TensorMetadata>,
    /// The labels that come with it, but belong to no one output.
    pub labels: Vec<Labels>,
    /// What was damaged, and so is missing here.
    pub warnings: Vec<String>,
}

/// What is known about an input or an output.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TensorMetadata {
    /// It may be empty.
    pub description: String,
    /// What it holds.
    pub role: Option<Role>,
    /// For an image.
    pub normalization: Option<Normalization>,
    /// The width and the height that an image should have, where the input leaves them open.
    pub size: Option<[usize; 2]>,
    /// For sound, in Hz.
    pub sample_rate: Option<u32>,
    /// The names of its classes.
    pub labels: Option<Labels>,
    pub(crate) boxes: Option<BoxLayout>,
}

/// What an input or an output holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// An image.
    Image,
    /// Sound.
    Audio,
    /// The box of each detection.
    Boxes,
    /// The class of each.
    Classes,
    /// The score of each.
    Scores,
    /// How many there are.
    Count,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Metadata {
    /// Reads TFLite's metadata, the files that are appended to the model's `file`, and what YOLO's exporter writes.
    /// The rest follows from the graph. A part that is damaged gives a warning, and the others are still read.
    pub fn read(network: &Network, file: &[u8]) -> Self {
        let mut this = Self::of_graph(network);
        let entries: BTreeMap<&str, &[u8]> = network.metadata().map(|(name, bytes)| (name, &**bytes)).collect();
        let appended = unzip(file).inspect_err(|error| this.warnings.push(error.to_string())).unwrap_or_default();
        let kept = entries.iter().filter_map(|(name, &bytes)| Some((name.strip_prefix(FILES)?, bytes)));
        let files: Vec<_> = kept.chain(appended.iter().map(|(name, bytes)| (&**name, &**bytes))).collect();

        for key in ["description", "version", "author", "license"] {
            this.about.extend(entries.get(key).map(|bytes| (key, String::from_utf8_lossy(bytes).into())));
        }
        if let Some(bytes) = entries.get("TFLITE_METADATA")
            && let Err(error) = tflite::read_into(&mut this, bytes, &files)
        {
            this.warnings.push(format!("{error}; an image gets the usual mean and deviation"));
        }
        let graph = network.graph();
        let yolo_names = yolo::names(entries.get("names").copied(), &files);
        for (input, port) in this.inputs.iter_mut().zip(graph.inputs()) {
            let info = graph.info(port.value);
            let is_yolo = yolo_names.is_some() || has_yolo_output(graph, info);
            let of_yolo = is_yolo.then(|| Normalization::new([0.0], [255.0]));
            input.size = entries
                .get("imgsz")
                .and_then(|text| serde_json::from_slice(text).ok())
                .map(|[height, width]: [usize; 2]| [width, height]);
            input.normalization = input.normalization.take().or(of_yolo).filter(|declared| declared.suits(info));
        }
        match yolo_names {
            Some(names) => {
                this.outputs.iter_mut().for_each(|output| output.labels = None);
                this.labels = vec![names];
            }
            None => this.labels = files.iter().filter_map(|&(_, bytes)| Labels::read(bytes).ok()).collect(),
        }
        this
    }

    /// Which outputs are a detector's.
    fn of_graph(network: &Network) -> Self {
        let inputs = vec![TensorMetadata::default(); network.graph().inputs().len()];
        Self { inputs, outputs: roles::of_outputs(network.graph()), ..Self::default() }
    }

    /// Replaces all labels.
    pub fn set_labels(&mut self, labels: Labels) {
        self.outputs.iter_mut().for_each(|output| output.labels = None);
        self.labels = vec![labels];
    }

    /// The names for an output of so many scores, if there are that many.
    pub fn class_names(&self, output: usize, classes: usize) -> Option<Vec<&str>> {
        let own = self.outputs.get(output).and_then(|output| output.labels.as_ref());
        own.into_iter().chain(&self.labels).find_map(|labels| labels.for_classes(classes))
    }

    /// The position of the output that has a role.
    pub fn output_with(&self, role: Role) -> Option<usize> {
        self.outputs.iter().position(|output| output.role == Some(role))
    }

    /// The labels of a detector's classes.
    pub(crate) fn detector_labels(&self) -> Option<&Labels> {
        let only = if self.labels.len() == 1 { self.labels.first() } else { None };
        self.outputs.iter().find_map(|output| output.labels.as_ref()).or(only)
    }
}

/// Whether an input is an image, and an output has one of YOLO's layouts for its size.
fn has_yolo_output(graph: &Graph, input: &TensorInfo) -> bool {
    // A dynamic side counts as zero, which leaves only the layout that does not depend on the size.
    let shape = Vec::from_iter(input.dims().iter().map(|size| size.fixed().unwrap_or(0)));
    let Ok(Ok(image)) = input.with_shape(shape).map(|info| ImageInput::new(&info)) else { return false };
    graph.outputs().iter().any(|output| yolo::Layout::of(graph.info(output.value), image.size()).is_some())
}
