//! Which nodes a graph needs, and in which order. Tools that edit models leave dead nodes, and unsorted ones.

use std::collections::{BTreeSet, HashMap, HashSet};

use bytes::Bytes;

use crate::schema::{Graph, Node};

pub fn prune_graph(graph: &mut Graph) {
    let used = prune(&mut graph.nodes, graph.outputs.iter().map(|port| port.name.clone()));
    graph.initializers.retain(|tensor| used.contains(&tensor.name));
    graph.sparse_initializers.retain(|sparse| sparse.values.as_ref().is_none_or(|values| used.contains(&values.name)));
}

/// Keeps the nodes that some results need, each after those that it reads. Results that nothing reads become absent.
/// It gives the names that are read.
pub fn prune(nodes: &mut Vec<Node>, results: impl Iterator<Item = Bytes>) -> HashSet<Bytes> {
    for attribute in nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        if let Some(graph) = &mut attribute.graph {
            prune_graph(graph);
        }
    }
    let producers = producers(nodes);
    let mut reads = Vec::new();
    let mut sources = Vec::new();
    for node in nodes.iter() {
        let names: Vec<_> = node.inputs.iter().cloned().chain(captures(node)).collect();
        sources.push(Vec::from_iter(names.iter().filter_map(|name| producers.get(name).copied())));
        reads.push(names);
    }

    let mut used: HashSet<_> = results.collect();
    let mut pending: Vec<_> = used.iter().filter_map(|name| producers.get(name).copied()).collect();
    let mut is_needed = vec![false; nodes.len()];
    while let Some(node) = pending.pop() {
        if !is_needed[node] {
            is_needed[node] = true;
            used.extend(reads[node].iter().cloned());
            pending.extend(&sources[node]);
        }
    }

    let mut unsorted = std::mem::take(nodes);
    for position in sorted(&sources, is_needed) {
        let mut node = std::mem::take(&mut unsorted[position]);
        node.outputs.iter_mut().filter(|name| !used.contains(*name)).for_each(Bytes::clear);
        nodes.push(node);
    }
    used
}

/// The flagged nodes, each after its sources. Nodes that are in such an order keep it.
fn sorted(sources: &[Vec<usize>], mut is_waiting: Vec<bool>) -> Vec<usize> {
    enum Step {
        Visit(usize),
        Place(usize),
    }
    let mut order = Vec::new();
    let mut stack: Vec<_> = (0..sources.len()).rev().map(Step::Visit).collect();
    while let Some(step) = stack.pop() {
        match step {
            Step::Place(node) => order.push(node),
            Step::Visit(node) if is_waiting[node] => {
                is_waiting[node] = false;
                stack.push(Step::Place(node));
                stack.extend(sources[node].iter().copied().map(Step::Visit));
            }
            Step::Visit(_) => {}
        }
    }
    order
}

/// For each result, the position of its node.
pub fn producers(nodes: &[Node]) -> HashMap<Bytes, usize> {
    let all = nodes.iter().enumerate().flat_map(|(at, node)| node.outputs.iter().map(move |name| (name.clone(), at)));
    all.filter(|(name, _)| !name.is_empty()).collect()
}

/// How many names a node's subgraphs hold, which is the work of [`captures`].
pub fn nested_size(node: &Node) -> usize {
    let of_node = |node: &Node| 1 + node.inputs.len() + node.outputs.len() + nested_size(node);
    let ports = |graph: &Graph| graph.inputs.len() + graph.outputs.len() + graph.initializer_names().count();
    node.subgraphs().map(|graph| ports(graph) + graph.nodes.iter().map(of_node).sum::<usize>()).sum()
}

/// The values of the graphs around a node that its subgraphs read.
pub fn captures(node: &Node) -> BTreeSet<Bytes> {
    let mut names = BTreeSet::new();
    for graph in node.subgraphs() {
        let own = graph.inputs.iter().map(|port| &port.name).chain(graph.initializer_names());
        let own: HashSet<_> = own.chain(graph.nodes.iter().flat_map(|node| &node.outputs)).collect();
        let read = graph.nodes.iter().flat_map(|node| node.inputs.iter().cloned().chain(captures(node)));
        let read = read.chain(graph.outputs.iter().map(|port| port.name.clone()));
        names.extend(read.filter(|name| !name.is_empty() && !own.contains(name)));
    }
    names
}

impl Graph {
    pub fn initializer_names(&self) -> impl Iterator<Item = &Bytes> {
        let sparse = self.sparse_initializers.iter().filter_map(|sparse| sparse.values.as_ref());
        self.initializers.iter().chain(sparse).map(|tensor| &tensor.name)
    }
}
