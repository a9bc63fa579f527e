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
    let attributes = nodes.iter_mut().flat_map(|node| &mut node.attributes);
    attributes.filter_map(|attribute| attribute.graph.as_deref_mut()).for_each(prune_graph);
    let reads: Vec<Vec<_>> =
        nodes.iter().map(|node| node.inputs.iter().cloned().chain(captures(node)).collect()).collect();
    let producers = producers(nodes);
    let sources = |node: usize| reads[node].iter().filter_map(|name| producers.get(name).copied());

    let mut used: HashSet<_> = results.collect();
    let mut pending: Vec<_> = used.iter().filter_map(|name| producers.get(name).copied()).collect();
    let mut waiting = vec![false; nodes.len()];
    while let Some(node) = pending.pop() {
        if !std::mem::replace(&mut waiting[node], true) {
            used.extend(reads[node].iter().cloned());
            pending.extend(sources(node));
        }
    }

    // A node is met once to push its sources, and once more to take its place. A sorted graph stays as it is.
    let (mut order, mut stack) = (Vec::new(), Vec::from_iter((0..nodes.len()).rev().map(|node| (node, false))));
    while let Some((node, is_ready)) = stack.pop() {
        if is_ready {
            order.push(node);
        } else if std::mem::take(&mut waiting[node]) {
            stack.push((node, true));
            stack.extend(sources(node).map(|source| (source, false)));
        }
    }
    *nodes = order.into_iter().map(|node| std::mem::take(&mut nodes[node])).collect();
    nodes.iter_mut().flat_map(|node| &mut node.outputs).filter(|name| !used.contains(*name)).for_each(Bytes::clear);
    used
}

/// For each result, the position of its node.
pub fn producers(nodes: &[Node]) -> HashMap<Bytes, usize> {
    let all = nodes.iter().enumerate().flat_map(|(at, node)| node.outputs.iter().map(move |name| (name.clone(), at)));
    all.filter(|(name, _)| !name.is_empty()).collect()
}

/// The names within a node's subgraphs, all of which [`captures`] looks at.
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
