//! Finds float layers that can be computed along with the one before them.

use smallvec::smallvec;
use ulna_core::layers::{ActivationFunction, BinaryOperation, Clamp, ElementwiseBinary};
use ulna_core::{DataType, Graph, Layer, NodeView, ValueId};

use super::algorithm::{Algorithm, Choices};
use super::method::{DynamicRange, Method};
use super::siblings;
use crate::gemm::{Activation, Precision};
use crate::kernels::blocks::Gate;
use crate::lowered::LayerKinds;

/// What is computed along with a layer.
#[derive(Clone)]
pub struct Fusion {
    /// The kinds of the layer, and of those that it takes over.
    pub layers: LayerKinds,
    /// The result of the last of them, or of the layer itself.
    pub result: ValueId,
    /// For a GEMM: what is added to it.
    pub residual: Option<ValueId>,
    /// For a GEMM: what happens then, its own clamp included.
    pub activation: Activation<Slopes>,
    /// For a sigmoid: whether it is multiplied by its own input.
    pub silu: bool,
    /// For a GEMM with weights in blocks: the positions of its [`siblings`].
    pub siblings: Vec<usize>,
    /// For such a GEMM with one sibling: the function of its own result, by which the sibling's is multiplied.
    pub gate: Option<Gate>,
}

/// Those of a leaky activation: one for all channels, or a constant that has one or one for each.
#[derive(Clone, Copy, PartialEq)]
pub enum Slopes {
    Same(f32),
    Constant(ValueId),
}

impl Slopes {
    pub fn for_channels(self, graph: &Graph, channels: usize) -> Vec<f32> {
        let given = match self {
            Self::Same(slope) => vec![slope],
            Self::Constant(value) => graph.constant_value(value).expect("only constants are fused").to_f32(),
        };
        given.into_iter().cycle().take(channels).collect()
    }
}

impl Fusion {
    /// Nothing but the layer itself.
    pub fn alone(node: NodeView<'_>) -> Self {
        let clamp = node.layer().clamp().unwrap_or(Clamp::NONE);
        Self {
            layers: smallvec![node.layer().kind()],
            result: node.outputs[0],
            residual: None,
            activation: Activation::clamping(clamp),
            silu: false,
            siblings: Vec::new(),
            gate: None,
        }
    }

    pub fn add_sibling(&mut self, sibling: NodeView<'_>) {
        self.siblings.push(sibling.index());
        self.layers.push(sibling.layer().kind());
    }

    /// Whether what was found at other sizes is right at these: nothing is broadcast, and the algorithm has the epilogue.
    pub fn holds(&self, node: NodeView<'_>, method: &Method<'_>, choices: Choices) -> bool {
        if self.result == node.outputs[0] {
            return true;
        }
        let mut values = [self.result].into_iter().chain(self.residual);
        if values.any(|value| node.graph().info(value).elements() != node.output(0).elements()) {
            return false;
        }
        match Host::of(node, method, choices) {
            Some(Host::Gemm { residual, any_activation }) => {
                (residual || self.residual.is_none()) && (any_activation || self.activation.as_clamp().is_some())
            }
            Some(Host::Sigmoid) => true,
            None => false,
        }
    }
}

/// What a layer can take over.
#[derive(Clone, Copy)]
enum Host {
    Sigmoid,
    /// Only the float GEMM's epilogue has any activation but a clamp.
    Gemm {
        residual: bool,
        any_activation: bool,
    },
}

impl Host {
    fn of(node: NodeView<'_>, method: &Method<'_>, choices: Choices) -> Option<Self> {
        if matches!(node.layer(), Layer::Activation(layer) if layer.function == ActivationFunction::Sigmoid) {
            return Some(Self::Sigmoid);
        }
        if matches!(method, Method::BlockDense(_)) {
            return Some(Self::Gemm { residual: true, any_activation: false });
        }
        let Method::Gemm(layer) = method else { return None };
        let residual = layer.n() >= choices.kernels(node, method).lanes();
        match choices.algorithm(node, layer) {
            Algorithm::Float(Precision::F16) => Some(Self::Gemm {
                residual: choices.halves.is_some_and(|halves| layer.n() >= halves.lanes()),
                any_activation: true,
            }),
            Algorithm::Float(_) => Some(Self::Gemm { residual, any_activation: true }),
            Algorithm::Winograd { .. } => Some(Self::Gemm { residual, any_activation: false }),
            Algorithm::DynamicRange if matches!(layer.dynamic_range, DynamicRange::PerRow { .. }) => {
                Some(Self::Gemm { residual, any_activation: false })
            }
            Algorithm::Integer | Algorithm::DynamicRange => None,
        }
    }
}

/// The layers that are lowered, each with what it takes over. A group has the place of its last layer, as only then are
/// all its operands there.
pub fn find(graph: &Graph, methods: &[Method<'_>], choices: Choices) -> Vec<(usize, Fusion)> {
    let uses = graph.use_counts();
    let mut only_readers = vec![None; graph.value_count()];
    for node in graph.nodes() {
        for input in node.inputs.iter().filter(|input| uses[input.index()] == 1) {
            only_readers[input.index()] = Some(node);
        }
    }
    let mut steps = Vec::from_iter(graph.nodes().map(|node| Some((node.index(), Fusion::alone(node)))));
    let mut grouped = vec![false; graph.nodes().len()];
    // Backwards, so that of two GEMMs which are added, the later one does it.
    for first in graph.nodes().rev().filter(|node| node.output(0).data_type() == DataType::F32) {
        if only_readers[first.outputs[0].index()].is_none() {
            continue;
        }
        // Which layers are packed as siblings must not depend on the sizes, as what a layer can take over does.
        if matches!(methods[first.index()], Method::BlockDense(_)) && uses[first.inputs[0].index()] > 1 {
            continue;
        }
        let Some(host) = Host::of(first, &methods[first.index()], choices) else { continue };
        let (mut fusion, mut last) = (Fusion::alone(first), first.index());
        while let Some(next) = only_readers[fusion.result.index()] {
            let is_free = !grouped[next.index()] && next.output(0).elements() == first.output(0).elements();
            if !is_free || !take_over(first, host, &mut fusion, next) {
                break;
            }
            (grouped[first.index()], grouped[next.index()]) = (true, true);
            steps[last] = None;
            (fusion.result, last) = (next.outputs[0], next.index());
            fusion.layers.push(next.layer().kind());
        }
        steps[last] = Some((first.index(), fusion));
    }
    siblings::join(graph, &uses, &mut steps);
    steps.into_iter().flatten().collect()
}

/// Extends a fusion by the only reader of its result, if it can.
fn take_over(first: NodeView<'_>, host: Host, fusion: &mut Fusion, next: NodeView<'_>) -> bool {
    let other = next.inputs.iter().position(|&input| input != fusion.result);
    let Host::Gemm { residual, any_activation } = host else {
        let multiplies = *next.layer() == ElementwiseBinary::new(BinaryOperation::Mul).into();
        let silu = !fusion.silu && multiplies && other.is_some_and(|other| next.inputs[other] == first.inputs[0]);
        fusion.silu |= silu;
        return silu;
    };
    if fusion.activation != Activation::None {
        return false;
    }
    fusion.activation = match (next.layer(), other) {
        (Layer::ElementwiseBinary(ElementwiseBinary { operation: BinaryOperation::Add, clamp, .. }), Some(other))
            if residual && fusion.residual.is_none() && next.input(other).elements() == next.output(0).elements() =>
        {
            fusion.residual = Some(next.inputs[other]);
            Activation::clamping(*clamp)
        }
        (Layer::Activation(layer), _) => match (layer.as_clamp(), layer.function) {
            (Some(clamp), _) => Activation::clamping(clamp),
            (_, ActivationFunction::HardSwish) if any_activation => Activation::HardSwish,
            (_, ActivationFunction::LeakyReLu) if any_activation => Activation::Leaky(Slopes::Same(layer.a)),
            _ => return false,
        },
        (Layer::Prelu(_), Some(1)) if any_activation => {
            let per_channel = |shape: &[usize]| shape.iter().product::<usize>() == shape.last().copied().unwrap_or(1);
            if !next.constant(1).is_some_and(|slopes| per_channel(&slopes.shape())) {
                return false;
            }
            Activation::Leaky(Slopes::Constant(next.inputs[1]))
        }
        _ => return false,
    };
    true
}
