//! Which nodes the delegate takes.

use std::collections::{BTreeSet, HashMap, HashSet};

use ulna::NodeView;
use ulna::tflite::internal::schema::Builtin;
use ulna::tflite::internal::{OperatorRefusal, survey};
use ulna::tflite::{DynamicDimensions, ParserOptions};
use ulna_litert::{Error, Options, Severity, abi, message_with_variable};

use crate::options;
use crate::subgraph::{Node, Quantization, Subgraph, present};
use crate::writer::{Piece, Written, write};

pub struct Selection {
    /// For each node, by its position.
    taken: Vec<bool>,
    /// By their results: the nodes that widen constants, if those stay with LiteRT. A piece has its own copies of them,
    /// as weights that reached it as an input could not be packed.
    widening: HashMap<usize, usize>,
}

impl Selection {
    pub fn new(subgraph: &Subgraph, options: &Options) -> Result<Self, Error> {
        let refusals = refusals(subgraph, options)?;
        for (node, refusal) in subgraph.nodes.iter().zip(&refusals) {
            let Some(reason) = refusal else { continue };
            if options.forbids_fallback {
                return Err(Error::runtime(
                    ulna::ErrorKind::Unsupported,
                    format!("fallback is disabled, but node {} is left to LiteRT: {reason}", node.index),
                ));
            }
            options.log(Severity::Debug, format_args!("node {} is left to LiteRT: {reason}", node.index));
        }
        let mut selection = Self { taken: refusals.iter().map(Option::is_none).collect(), widening: HashMap::new() };
        if selection.taken.contains(&false) {
            selection.leave_widening(subgraph);
        }
        let count = selection.taken(subgraph).len();
        options.log(Severity::Info, format_args!("the delegate takes {count} of {} nodes", subgraph.nodes.len()));
        Ok(selection)
    }

    /// LiteRT's numbers for the nodes.
    pub fn taken(&self, subgraph: &Subgraph) -> Vec<i32> {
        subgraph.nodes.iter().zip(&self.taken).filter(|(_, taken)| **taken).map(|(node, _)| node.index).collect()
    }

    /// A piece as LiteRT describes it.
    pub fn piece(&self, subgraph: &Subgraph, nodes: &[i32], inputs: &[i32], outputs: &[i32]) -> Piece {
        let chosen: HashSet<_> = nodes.iter().collect();
        let mut nodes: BTreeSet<_> =
            (0..self.taken.len()).filter(|&at| chosen.contains(&subgraph.nodes[at].index)).collect();
        let (mut pending, mut given): (Vec<_>, BTreeSet<_>) = (present(inputs).collect(), BTreeSet::new());
        while let Some(tensor) = pending.pop() {
            match self.widening.get(&tensor) {
                Some(&node) if nodes.insert(node) => pending.extend(present(subgraph.nodes[node].inputs)),
                None if !subgraph.is_stored(tensor) => _ = given.insert(tensor),
                _ => {}
            }
        }
        Piece { nodes: Vec::from_iter(nodes), inputs: Vec::from_iter(given), outputs: present(outputs).collect() }
    }

    fn leave_widening(&mut self, subgraph: &Subgraph) {
        for (position, node) in subgraph.nodes.iter().enumerate() {
            let is_known =
                |tensor: usize| subgraph.tensors[tensor].constant.is_some() || self.widening.contains_key(&tensor);
            let widens = matches!(node.builtin, Builtin::DENSIFY | Builtin::DEQUANTIZE);
            if widens && self.taken[position] && present(node.inputs).all(is_known) {
                self.taken[position] = false;
                self.widening.extend(present(node.outputs).map(|tensor| (tensor, position)));
            }
        }
    }
}

/// For each node, why it is left to LiteRT.
fn refusals(subgraph: &Subgraph, options: &Options) -> Result<Vec<Option<String>>, Error> {
    let mut refusals: Vec<_> = subgraph.nodes.iter().map(|node| why_unwritable(subgraph, node)).collect();
    let nodes: Vec<_> = (0..refusals.len()).filter(|&node| refusals[node].is_none()).collect();
    let tensors = |side: fn(&Node) -> &[i32]| nodes.iter().flat_map(move |&node| present(side(&subgraph.nodes[node])));
    let made: HashSet<_> = tensors(|node| node.outputs).collect();
    let given = tensors(|node| node.inputs).filter(|tensor| !made.contains(tensor) && !subgraph.is_stored(*tensor));
    let inputs = Vec::from_iter(BTreeSet::from_iter(given));
    let Written { file, buffers } = write(subgraph, &Piece { nodes: nodes.clone(), inputs, outputs: Vec::new() });

    let (registry, ids) = (ulna::registry(), options.backends());
    let backends: Vec<_> = ids.iter().filter_map(|id| registry.get(id)).collect();
    // The reference takes every layer, and asking a GPU would open it.
    let has_reference = backends.iter().any(|backend| backend.id() == "cpu-ref");
    let is_taken = |layer: NodeView<'_>| {
        has_reference || backends.iter().any(|backend| backend.availability().is_ok() && backend.takes(layer).is_ok())
    };
    let mut parser = ParserOptions::default();
    parser.buffers = buffers;
    parser.limits = options.limits;
    let mut found = survey(&file, &parser, &is_taken).map_err(ulna::Error::from)?;
    // An operator that fails only at the stored shapes may run at the shapes that the program is about to give.
    if found.iter().any(Option::is_some) {
        parser.dynamic = DynamicDimensions::Declared;
        let again = survey(&file, &parser, &is_taken).map_err(ulna::Error::from)?;
        for (first, again) in found.iter_mut().zip(again) {
            if again.is_none() && matches!(first, Some(OperatorRefusal::Unreadable(_))) {
                *first = None;
            }
        }
    }
    for (node, refusal) in nodes.into_iter().zip(found) {
        refusals[node] = refusal.map(message);
    }
    Ok(refusals)
}

fn message(refusal: OperatorRefusal) -> String {
    match refusal {
        OperatorRefusal::Unreadable(error) => message_with_variable(&error.into()),
        OperatorRefusal::Declined(message) => message,
    }
}

fn is_supported(subgraph: &Subgraph, tensor: usize) -> bool {
    let tensor = &subgraph.tensors[tensor];
    let Some(element) = tensor.element else { return false };
    abi::data_type(element).is_some()
        && (tensor.constant.is_some() || !abi::is_packed(element))
        && tensor.shape.len() <= ulna::MAX_RANK
        && !matches!(tensor.quantization, Quantization::Unknown)
}

/// Why a node cannot be written into a file for the parser.
fn why_unwritable(subgraph: &Subgraph, node: &Node) -> Option<String> {
    let kind = node.custom_name.as_deref().or(node.builtin.variant_name()).unwrap_or("a newer operator").escape_debug();
    if !options::can_write(node.builtin) {
        Some(format!("{kind}: a delegate does not see all of it"))
    } else if !present(node.inputs).chain(present(node.outputs)).all(|tensor| is_supported(subgraph, tensor)) {
        Some(format!("{kind}: a tensor's type, rank or quantization is not supported"))
    } else {
        None
    }
}
