//! Joins *siblings*: dense layers with weights in blocks that read the same input, as the queries, keys and values of
//! attention do. That input is then quantized once, the weights are one stream, and threads meet once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use ulna_core::layers::{ActivationFunction, BinaryOperation, ElementwiseBinary};
use ulna_core::{Graph, Layer, NodeView, ValueId};

use super::fusion::Fusion;
use crate::kernels::blocks::Gate;
use crate::weights::BlockWeights;

/// Layers with what they take over, in an order in which they can run. One that has been joined to another is `None`.
pub type Steps = [Option<(usize, Fusion)>];

pub fn weights_of(node: NodeView<'_>) -> Option<BlockWeights<'_>> {
    let Layer::BlockFullyConnected(layer) = node.layer() else { return None };
    BlockWeights::of(node, layer)
}

/// `steps` has an entry for each layer, and `uses` the number of readers of each value.
pub fn join(graph: &Graph, uses: &[usize], steps: &mut Steps) {
    for product in graph.nodes() {
        if let Some(unit) = (0..2).find_map(|side| GatedUnit::ending_at(graph, uses, steps, product, side)) {
            unit.fuse(steps);
        }
    }
    // The first of them can run wherever any other can, as all else that they read is constant.
    let mut eldest = HashMap::new();
    for node in graph.nodes() {
        let Some(weights) = weights_of(node).filter(|_| is_alone(steps, node)) else { continue };
        match eldest.entry((node.inputs[0], weights.encoding)) {
            Entry::Vacant(entry) => drop(entry.insert(node.index())),
            Entry::Occupied(entry) => {
                let (_, fusion) = steps[*entry.get()].as_mut().expect("it was alone");
                fusion.add_sibling(node);
                steps[node.index()] = None;
            }
        }
    }
}

/// Whether a layer neither takes over another nor is taken over.
fn is_alone(steps: &Steps, node: NodeView<'_>) -> bool {
    steps[node.index()].as_ref().is_some_and(|(layer, _)| *layer == node.index())
}

/// `function(x · gate) * (x · up)`, of which nothing but the product is read elsewhere.
struct GatedUnit<'a> {
    gate: NodeView<'a>,
    function: Gate,
    /// The last layer of the function.
    activation: NodeView<'a>,
    up: NodeView<'a>,
    product: NodeView<'a>,
}

impl<'a> GatedUnit<'a> {
    /// The gated unit that ends in a multiplication, whose operand `side` is the activated gate.
    fn ending_at(graph: &'a Graph, uses: &[usize], steps: &Steps, product: NodeView<'a>, side: usize) -> Option<Self> {
        if *product.layer() != ElementwiseBinary::new(BinaryOperation::Mul).into() {
            return None;
        }
        let activation = graph.producer(product.inputs[side])?;
        let up = graph.producer(product.inputs[1 - side])?;
        let (function, gate_value) = function_ending_at(graph, steps, activation)?;
        let gate = graph.producer(gate_value)?;
        let (gate_weights, up_weights) = (weights_of(gate)?, weights_of(up)?);

        let are_siblings = gate.inputs[0] == up.inputs[0] && gate_weights.encoding == up_weights.encoding;
        let are_alike = gate_weights.columns() == up_weights.columns();
        // SiLU is spelled `x * sigmoid(x)`.
        let gate_readers = if function == Gate::Silu { 2 } else { 1 };
        let are_private =
            uses[gate_value.index()] == gate_readers && product.inputs.iter().all(|input| uses[input.index()] == 1);
        let are_free = [gate, up, product].into_iter().all(|node| is_alone(steps, node));
        (are_siblings && are_alike && are_private && are_free).then_some(Self {
            gate,
            function,
            activation,
            up,
            product,
        })
    }

    fn fuse(self, steps: &mut Steps) {
        let mut fusion = Fusion::alone(self.gate);
        let (_, function) = steps[self.activation.index()].take().expect("the function was found there");
        fusion.layers.extend(function.layers);
        fusion.add_sibling(self.up);
        fusion.layers.push(self.product.layer().kind());
        fusion.gate = Some(self.function);
        fusion.result = self.product.outputs[0];
        steps[self.gate.index()] = None;
        steps[self.up.index()] = None;
        steps[self.product.index()] = Some((self.gate.index(), fusion));
    }
}

/// The function that the step at a layer computes, and its argument, if a gate can have that function.
fn function_ending_at(graph: &Graph, steps: &Steps, last: NodeView<'_>) -> Option<(Gate, ValueId)> {
    let (first, fusion) = steps[last.index()].as_ref()?;
    let first = graph.node(*first);
    let Layer::Activation(layer) = first.layer() else { return None };
    let function = match layer.function {
        ActivationFunction::Sigmoid if fusion.silu => Gate::Silu,
        ActivationFunction::Gelu => Gate::Gelu,
        ActivationFunction::GeluTanH => Gate::GeluTanH,
        _ => return None,
    };
    Some((function, first.inputs[0]))
}
