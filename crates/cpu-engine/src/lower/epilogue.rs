//! Finds float layers that can be computed along with the one before them.

use std::collections::HashMap;

use ulna_core::layers::{ActivationFunction, BinaryOperation, Clamp, ElementwiseBinary};
use ulna_core::{DataType, Graph, Layer, NodeView, ValueId};

use super::dynamic::quantizes_its_input;
use super::kernels_for;
use crate::Kernels;
use crate::kernels::tile::Activation;

/// What is computed along with a layer.
pub struct Fusion {
    /// The kinds of the layers that it takes over.
    pub layers: Vec<&'static str>,
    /// The result of the last of them, or of the layer itself.
    pub result: ValueId,
    /// For a matrix product: what is added to it.
    pub residual: Option<ValueId>,
    /// For a matrix product: what happens then, its own clamp included.
    pub activation: Activation,
    /// For [`Activation::Leaky`]: one factor for all channels, or one for each.
    pub slopes: Vec<f32>,
    /// For a sigmoid: whether it is multiplied by its own input.
    pub silu: bool,
}

impl Fusion {
    /// Nothing but the layer itself.
    pub fn alone(node: NodeView<'_>) -> Self {
        let clamp = node.layer().clamp().unwrap_or(Clamp::NONE);
        Self {
            layers: Vec::new(),
            result: node.outputs[0],
            residual: None,
            activation: clamping(clamp),
            slopes: Vec::new(),
            silu: false,
        }
    }

    pub fn slope(&self, channel: usize) -> f32 {
        self.slopes.get(channel).or(self.slopes.first()).copied().unwrap_or(0.0)
    }

    /// The activation, if it is at most a clamp.
    pub fn clamp(&self) -> Option<Clamp> {
        match self.activation {
            Activation::None => Some(Clamp::NONE),
            Activation::Clamp(clamp) => Some(clamp),
            _ => None,
        }
    }
}

fn clamping(clamp: Clamp) -> Activation {
    if clamp == Clamp::NONE { Activation::None } else { Activation::Clamp(clamp) }
}

pub struct Fusions {
    /// By the last layer of each group: the first one, and what it takes over.
    groups: HashMap<usize, (usize, Fusion)>,
    grouped: Vec<bool>,
}

impl Fusions {
    pub fn find(graph: &Graph, widest: &'static dyn Kernels) -> Self {
        let uses = graph.use_counts();
        let mut readers = vec![None; graph.value_count()];
        for node in graph.nodes() {
            node.inputs
                .iter()
                .filter(|input| uses[input.index()] == 1)
                .for_each(|input| readers[input.index()] = Some(node));
        }
        let mut this = Self { groups: HashMap::new(), grouped: vec![false; graph.nodes().len()] };
        // Backwards, so that of two products which are added, the later one does it.
        for first in graph.nodes().rev().filter(|node| node.output(0).data_type() == DataType::F32) {
            let (mut fusion, mut last) = (Fusion::alone(first), first);
            while let Some(next) = readers[fusion.result.index()].filter(|next| !this.grouped[next.index()]) {
                if next.output(0).elements() != first.output(0).elements()
                    || !take_over(first, &mut fusion, next, kernels_for(first, widest))
                {
                    break;
                }
                (this.grouped[first.index()], this.grouped[next.index()]) = (true, true);
                (fusion.result, last) = (next.outputs[0], next);
                fusion.layers.push(next.layer().kind());
            }
            if last.index() != first.index() {
                this.groups.insert(last.index(), (first.index(), fusion));
            }
        }
        this
    }

    /// What to lower in a layer's place: nothing if it is in a group that ends later.
    pub fn take<'a>(&mut self, graph: &'a Graph, node: NodeView<'a>) -> Option<(NodeView<'a>, Fusion)> {
        if !self.grouped[node.index()] {
            return Some((node, Fusion::alone(node)));
        }
        self.groups.remove(&node.index()).map(|(first, fusion)| (graph.node(first), fusion))
    }
}

/// Extends a fusion by the only reader of its result, if it can.
fn take_over(first: NodeView<'_>, fusion: &mut Fusion, next: NodeView<'_>, kernels: &dyn Kernels) -> bool {
    let lanes = kernels.lanes();
    let other = next.inputs.iter().position(|&input| input != fusion.result);
    match first.layer() {
        Layer::Activation(layer) if layer.function == ActivationFunction::Sigmoid && !fusion.silu => {
            let product = *next.layer() == ElementwiseBinary::new(BinaryOperation::Mul).into();
            fusion.silu = product && other.is_some_and(|other| next.inputs[other] == first.inputs[0]);
            return fusion.silu;
        }
        // A product in integers has no epilogue but its own clamp.
        Layer::Convolution2d(layer) if quantizes_its_input(kernels, first, layer) => return false,
        Layer::Convolution2d(_) if first.input(1).shape()[3] == first.input(0).shape()[3] => {}
        Layer::FullyConnected(_) if first.constant(1).is_some_and(|weights| weights.data_type().is_float()) => {}
        _ => return false,
    }
    let channels = first.output(0).shape().last().copied().unwrap_or(1);
    // Winograd's epilogue only clamps, and it gains far more than a fused activation would.
    let only_clamps = matches!(*first.input(1).shape(), [_, 3, 3, depth] if depth >= lanes);
    if fusion.activation != Activation::None {
        return false;
    }
    match (next.layer(), other) {
        (Layer::ElementwiseBinary(ElementwiseBinary { operation: BinaryOperation::Add, clamp, .. }), Some(other))
            if fusion.residual.is_none()
                && channels >= lanes
                && next.input(other).elements() == next.output(0).elements() =>
        {
            (fusion.residual, fusion.activation) = (Some(next.inputs[other]), clamping(*clamp));
        }
        (Layer::Activation(layer), _) => match (layer.as_clamp(), layer.function) {
            (Some(clamp), _) => fusion.activation = clamping(clamp),
            (_, ActivationFunction::HardSwish) if !only_clamps => fusion.activation = Activation::HardSwish,
            (_, ActivationFunction::LeakyReLu) if !only_clamps => {
                (fusion.activation, fusion.slopes) = (Activation::Leaky, vec![layer.a])
            }
            _ => return false,
        },
        (Layer::Prelu(_), Some(1)) if !only_clamps => {
            let per_channel = |shape: &[usize]| shape.iter().product::<usize>() == shape.last().copied().unwrap_or(1);
            let Some(slopes) = next.constant(1).filter(|slopes| per_channel(&slopes.shape())) else { return false };
            (fusion.activation, fusion.slopes) = (Activation::Leaky, slopes.to_f32());
        }
        _ => return false,
    }
    true
}
