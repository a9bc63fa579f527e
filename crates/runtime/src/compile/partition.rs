//! Groups layers into partitions, and cuts a partition out as a graph of its own.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use ulna_core::dynamic::{dimensions_mut, dimensions_of};
use ulna_core::{Binding, Error, Graph, ValueId};

/// Who runs a layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    /// The backend at this position in the list.
    Backend(usize),
    /// The runtime, for control flow.
    Runtime,
    /// The runtime, for a layer that overwrites its first operand.
    Update,
}

impl Owner {
    /// Each backend has a queue of layers that are ready, and the runtime has the last.
    fn queue(self, backends: usize) -> usize {
        if let Self::Backend(position) = self { position } else { backends }
    }
}

/// Groups some of a graph's layers, given in order with their owners, into partitions that can run one after another.
///
/// A partition grows for as long as its backend has a layer whose operands are ready, so there can be no cycle.
/// What the runtime runs stands alone.
pub fn group(graph: &Graph, layers: &[usize], owners: &[Owner], backends: usize) -> Vec<(Owner, Vec<usize>)> {
    if let Some(&owner @ Owner::Backend(_)) = owners.first()
        && owners.iter().all(|&other| other == owner)
    {
        return vec![(owner, layers.to_vec())];
    }
    let mut waiting_for = vec![0; layers.len()];
    let mut readers = vec![Vec::new(); layers.len()];
    for (reader, &layer) in layers.iter().enumerate() {
        for producer in graph.node(layer).inputs.iter().filter_map(|&value| graph.producer(value)) {
            if let Ok(producer) = layers.binary_search(&producer.index()) {
                waiting_for[reader] += 1;
                readers[producer].push(reader);
            }
        }
    }

    // An update also waits for the other readers of what it overwrites, all of which come before it.
    let updates = (0..layers.len()).filter(|&position| owners[position] == Owner::Update);
    let writers: HashMap<_, _> = updates.map(|position| (graph.node(layers[position]).inputs[0], position)).collect();
    for (reader, &layer) in layers.iter().enumerate() {
        for &writer in graph.node(layer).inputs.iter().filter_map(|value| writers.get(value)) {
            if writer != reader {
                waiting_for[writer] += 1;
                readers[reader].push(writer);
            }
        }
    }

    let mut ready = vec![BinaryHeap::new(); backends + 1];
    for position in (0..layers.len()).filter(|&position| waiting_for[position] == 0) {
        ready[owners[position].queue(backends)].push(Reverse(position));
    }

    let mut partitions = Vec::new();
    // The least preferred backend goes first, so that the partitions of the better ones are as large as they can be.
    while let Some(queue) = ready.iter().rposition(|queue| !queue.is_empty()) {
        let mut owner = Owner::Backend(queue);
        let mut members = Vec::new();
        while let Some(Reverse(position)) = ready[queue].pop() {
            members.push(layers[position]);
            for &reader in &readers[position] {
                waiting_for[reader] -= 1;
                if waiting_for[reader] == 0 {
                    ready[owners[reader].queue(backends)].push(Reverse(reader));
                }
            }
            if queue == backends {
                owner = owners[position];
                break;
            }
        }
        partitions.push((owner, members));
    }
    partitions
}

/// A partition as a backend is given it, with the values of the whole graph that it reads and gives.
pub struct Cut<'a> {
    pub graph: Cow<'a, Graph>,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
}

impl Cut<'_> {
    /// Whether the work outweighs a round trip to another device.
    pub fn pays_for_its_copies(&self) -> bool {
        // Both in multiply-adds, of which a processor core does some thirty each nanosecond.
        const ROUND_TRIP: u64 = 1 << 22;
        const COPIED_BYTE: u64 = 4;
        let graph = &self.graph;
        let work = graph
            .nodes()
            .map(|node| node.multiply_adds().max(node.output_infos().map(|info| info.elements() as u64).sum()));
        let copied: u64 =
            graph.inputs().iter().chain(graph.outputs()).map(|port| graph.info(port.value).bytes() as u64).sum();
        work.fold(0, u64::saturating_add) >= ROUND_TRIP + COPIED_BYTE * copied
    }
}

/// Cuts layers out of a graph whose [`Graph::use_counts`] are `uses`.
pub fn cut<'a>(whole: &'a Graph, uses: &[usize], layers: &[usize]) -> Result<Cut<'a>, Error> {
    if layers.len() == whole.nodes().len() && is_cut_already(whole, uses) {
        let values = |bindings: &[Binding]| bindings.iter().map(|binding| binding.value).collect();
        return Ok(Cut {
            graph: Cow::Borrowed(whole),
            inputs: values(whole.inputs()),
            outputs: values(whole.outputs()),
        });
    }
    copy_layers(whole, layers, |value, inner_uses| inner_uses < uses[value.index()])
}

/// A graph of some layers. `is_output` is asked for each of their results, with how often they read it themselves.
pub fn copy_layers(
    whole: &Graph,
    layers: &[usize],
    is_output: impl Fn(ValueId, usize) -> bool,
) -> Result<Cut<'static>, Error> {
    let (mut graph, mut inputs, mut outputs) = (Graph::new(), Vec::new(), Vec::new());
    *dimensions_mut(&mut graph) = dimensions_of(whole).clone();
    let mut copies = HashMap::new();
    for node in layers.iter().map(|&layer| whole.node(layer)) {
        for &value in &node.inputs {
            copies.entry(value).or_insert_with(|| match whole.constant_value(value) {
                Some(tensor) => graph.constant(tensor.clone()),
                None => {
                    inputs.push(value);
                    graph.input("", whole.info(value).clone())
                }
            });
        }
        let operands = Vec::from_iter(node.inputs.iter().map(|value| copies[value]));
        let results = graph.add_node_like(&node, node.layer().clone(), &operands, &node.encodings())?;
        copies.extend(node.outputs.iter().copied().zip(results));
    }

    let inner_uses = graph.use_counts();
    for &layer in layers {
        for &value in &whole.node(layer).outputs {
            let copy = copies[&value];
            if is_output(value, inner_uses[copy.index()]) {
                graph.output("", copy)?;
                outputs.push(value);
            }
        }
    }
    Ok(Cut { graph: Cow::Owned(graph), inputs, outputs })
}

/// Whether a graph is as a backend expects one: it has no states, it reads all that it is given, and each output is a
/// layer's result of its own.
fn is_cut_already(graph: &Graph, uses: &[usize]) -> bool {
    let mut outputs = HashSet::new();
    graph.states().is_empty()
        && graph.values().all(|value| uses[value.index()] > 0 || graph.producer(value).is_some())
        && graph.results().all(|value| graph.producer(value).is_some() && outputs.insert(value))
}
