//! The cases. Each family of layers has a table of its kinds.

mod blocks;
mod bytes;
mod elementwise;
mod graphs;
mod indexing;
mod integers;
mod movement;
mod reduction;
mod special;
mod transformer;
mod trees;
mod unoptimized;
mod windows;

use std::collections::HashMap;
use std::fmt;

use ulna_core::{BackendError, DataType, Graph, NodeView, Tensor, ValueId};

use crate::sketch::Sketch;
use crate::{Tolerance, exact_resize};

/// How the numbers of a case are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Precision {
    /// Floats.
    F32,
    /// Floats with `f16` weights.
    F16Weights,
    /// Floats with int8 weights.
    DynamicRange,
    /// Quantized int8, with weights mostly quantized per channel.
    I8,
    /// Quantized uint8, with weights that have a zero point.
    U8,
    /// Quantized int16, with int8 weights.
    I16,
    /// Plain integers.
    I32,
}

impl Precision {
    pub(crate) fn data_type(self) -> DataType {
        match self {
            Self::F32 | Self::F16Weights | Self::DynamicRange => DataType::F32,
            Self::I8 => DataType::I8,
            Self::U8 => DataType::U8,
            Self::I16 => DataType::I16,
            Self::I32 => DataType::I32,
        }
    }
}

use Precision::{DynamicRange, F16Weights, F32, I8, I16, I32, U8};

const FLOAT: &[Precision] = &[F32];
const FLOAT_OR_QUANTIZED: &[Precision] = &[F32, I8, U8, I16];
const NUMBERS: &[Precision] = &[F32, I8, U8, I16, I32];
const WEIGHTED: &[Precision] = &[F32, F16Weights, DynamicRange, I8, U8, I16];

/// A name, the precisions, the number of cases in each, and what draws one.
type Kind = (&'static str, &'static [Precision], usize, fn(&Sketch));

const FAMILIES: &[&[Kind]] = &[
    windows::KINDS,
    elementwise::KINDS,
    reduction::KINDS,
    movement::KINDS,
    indexing::KINDS,
    integers::KINDS,
    special::KINDS,
    transformer::KINDS,
    trees::KINDS,
    blocks::KINDS,
    bytes::KINDS,
    graphs::KINDS,
    unoptimized::KINDS,
];

/// A graph with inputs for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Case {
    /// The kind, the precision and a number, such as `Convolution2d I8 #07`.
    pub name: String,
    /// The kind of its layer; or, for a graph of several, `graph:` and a name.
    pub kind: &'static str,
    /// How its numbers are stored.
    pub precision: Precision,
    /// The graph, as a backend may be given it.
    pub graph: Graph,
    /// The inputs.
    pub inputs: Vec<Tensor>,
    /// How far a backend may be from the reference. A graph is allowed more than a layer.
    pub tolerance: Tolerance,
}

impl Case {
    /// The outputs, worked out by `cpu-ref` one layer at a time.
    pub fn reference(&self) -> Result<Vec<Tensor>, BackendError> {
        self.evaluate(ulna_cpu_ref::evaluate)
    }

    /// Whether outputs are within the tolerance. An int8 bilinear resize may give either of LiteRT's answers.
    pub(crate) fn check(&self, outputs: &[Tensor]) -> Result<(), BackendError> {
        let Err(fault) = self.tolerance.check(outputs, &self.reference()?) else { return Ok(()) };
        if !self.graph.nodes().any(exact_resize::applies) {
            return Err(BackendError::new(fault));
        }
        let exact = self.tolerance.check(outputs, &self.evaluate(exact_resize::evaluate)?);
        exact.map_err(|other| BackendError::new(format!("{fault}; and with exact positions, {other}")))
    }

    fn evaluate(
        &self,
        layer: impl Fn(NodeView<'_>, &[&Tensor]) -> Result<Vec<Tensor>, BackendError>,
    ) -> Result<Vec<Tensor>, BackendError> {
        let graph = &self.graph;
        let mut values: HashMap<_, _> =
            graph.inputs().iter().map(|input| input.value).zip(self.inputs.clone()).collect();
        for node in graph.nodes() {
            let operand = |value: &ValueId| graph.constant_value(*value).unwrap_or_else(|| &values[value]);
            let results = layer(node, &node.inputs.iter().map(operand).collect::<Vec<_>>())?;
            values.extend(node.outputs.iter().copied().zip(results));
        }
        Ok(graph.outputs().iter().map(|output| values[&output.value].clone()).collect())
    }

    /// Other inputs. Each is drawn from the elements of the case's own, so an index or a divisor stays valid.
    pub(crate) fn other_inputs(&self) -> Vec<Tensor> {
        let mut random = fastrand::Rng::with_seed(0);
        let redrawn = |input: &Tensor| {
            let (size, mut other) = (input.data_type().size(), input.clone());
            for element in other.bytes_mut().chunks_exact_mut(size) {
                let source = random.u64(..input.info().elements() as u64) as usize;
                element.copy_from_slice(&input.bytes()[source * size..][..size]);
            }
            other
        };
        self.inputs.iter().map(redrawn).collect()
    }
}

/// The graph, then each layer's descriptor.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.graph)?;
        self.graph.nodes().try_for_each(|node| writeln!(f, "{:?}", node.layer()))
    }
}

pub(crate) fn all(seed: u64, only: &str) -> impl Iterator<Item = Case> {
    let kinds = FAMILIES.iter().copied().flatten();
    let each =
        kinds.flat_map(|kind| kind.1.iter().flat_map(move |&precision| (0..kind.2).map(move |n| (kind, precision, n))));
    each.filter_map(move |(&(kind, _, _, draw), precision, number)| {
        let name = format!("{kind} {precision:?} #{number:02}");
        name.contains(only).then_some(())?;
        // A case depends on its name alone, so it stays the same when others come and go.
        let seed = name.bytes().fold(seed, |seed, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..));
        let is_graph = kind.starts_with("graph:");
        let sketch = Sketch::new(precision, !is_graph && precision != DynamicRange && number % 4 == 3, seed);
        draw(&sketch);
        let mut tolerance = sketch.tolerance.get();
        let (graph, inputs) = sketch.into_parts();
        let layers = graph.nodes().len() as i64;
        tolerance.steps *= layers.min(6);
        tolerance.wide_steps *= layers.min(6);
        Some(Case { name, kind, precision, graph, inputs, tolerance })
    })
}
