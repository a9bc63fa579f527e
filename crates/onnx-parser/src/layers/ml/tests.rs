//! Damaged and extreme tables. The operators' answers are tested in the `ulna` crate.

use prost::Message;
use ulna_core::{Graph, Layer, Limit};

use super::ML;
use crate::schema::attribute::Kind;
use crate::schema::{self, Attribute, Dimension, Element, Model, Node, Opset, Port};
use crate::{ParseError, ParserOptions, parse};

fn integers(name: &str, list: &[i64]) -> Attribute {
    Attribute { name: name.into(), integers: list.into(), kind: Kind::Integers.into(), ..Attribute::default() }
}

fn integer(name: &str, integer: i64) -> Attribute {
    Attribute { name: name.into(), integer, kind: Kind::Integer.into(), ..Attribute::default() }
}

fn floats(name: &str, list: &[f32]) -> Attribute {
    Attribute { name: name.into(), floats: list.into(), kind: Kind::Floats.into(), ..Attribute::default() }
}

fn modes(list: &[&'static str]) -> Attribute {
    let texts = list.iter().map(|&mode| mode.into()).collect();
    Attribute { name: "nodes_modes".into(), texts, kind: Kind::Texts.into(), ..Attribute::default() }
}

/// A row of three floats.
fn input() -> Port {
    let dimensions = [1, 3].map(|size| Dimension { size: Some(size), ..Dimension::default() }).to_vec();
    let tensor = schema::TensorType { element: Element::Float.into(), shape: Some(schema::Shape { dimensions }) };
    let declared = schema::Type { tensor: Some(tensor), ..schema::Type::default() };
    Port { name: "x".into(), declared: Some(declared) }
}

/// Parses one operator. Of attributes with the same name, the last counts.
fn read(operator: &str, given: Vec<Attribute>) -> Result<Graph, ParseError> {
    let mut attributes = Vec::<Attribute>::new();
    for attribute in given {
        attributes.retain(|earlier| earlier.name != attribute.name);
        attributes.push(attribute);
    }
    let (inputs, outputs) = (vec!["x".into()], vec!["y".into()]);
    let node = Node { domain: ML.into(), operator: operator.into(), inputs, outputs, attributes, ..Node::default() };
    let output = Port { name: "y".into(), ..Port::default() };
    let inputs = vec![input()];
    let graph = schema::Graph { nodes: vec![node], inputs, outputs: vec![output], ..Default::default() };
    let model = Model { graph: Some(graph), opsets: vec![Opset { domain: ML.into(), version: 3 }], ..Model::default() };
    let mut options = ParserOptions::default();
    options.limits.memory_bytes = 1 << 28;
    Ok(parse(model.encode_to_vec(), &options)?.graph().clone())
}

/// One tree, in which each branch leads to the next node, or else to the last. Those two at its end are leaves.
fn chain(branches: usize) -> Vec<Attribute> {
    let (count, last) = (branches + 2, branches as i64 + 1);
    vec![
        modes(&[vec!["BRANCH_LEQ"; branches], vec!["LEAF"; 2]].concat()),
        integers("nodes_treeids", &vec![0; count]),
        integers("nodes_nodeids", &Vec::from_iter(0..=last)),
        integers("nodes_featureids", &vec![0; count]),
        floats("nodes_values", &vec![0.0; count]),
        integers("nodes_truenodeids", &Vec::from_iter(1..=last + 1)),
        integers("nodes_falsenodeids", &vec![last; count]),
        integer("n_targets", 1),
        integers("target_treeids", &[0, 0]),
        integers("target_nodeids", &[last - 1, last]),
        integers("target_ids", &[0, 0]),
        floats("target_weights", &[1.0, 2.0]),
    ]
}

fn assert_refused(operator: &str, valid: &[Attribute], changes: Vec<(Attribute, &str)>) {
    read(operator, valid.to_vec()).unwrap();
    for (change, reason) in changes {
        let refusal = read(operator, [valid, &[change]].concat()).expect_err(reason).to_string();
        assert!(refusal.contains(reason), "{refusal:?} lacks {reason:?}");
    }
}

#[test]
fn damaged_trees_are_refused() {
    let changes = vec![
        (integers("nodes_truenodeids", &[1, 0, 0, 0]), "a tree has a cycle"),
        (integers("nodes_falsenodeids", &[0, 3, 0, 0]), "a tree has a cycle"),
        (integers("nodes_truenodeids", &[1, 9, 0, 0]), "tree 0 has no node 9"),
        (integers("nodes_nodeids", &[0, 1, 2, 2]), "tree 0 has node 2 twice"),
        (integers("nodes_featureids", &[0, 3, 0, 0]), "reads feature 3"),
        (integers("nodes_featureids", &[-1, 0, 0, 0]), "reads feature -1"),
        (integers("nodes_treeids", &[0]), "must have 4 entries, but has 1"),
        (integers("target_ids", &[0, 1]), "target 1 is not in 0..1"),
        (integers("target_nodeids", &[2, -3]), "tree 0 has no node -3"),
        (floats("base_values", &[1.0, 2.0]), "must have 1 entries, but has 2"),
        (modes(&["BRANCH_LEQ", "BRANCH", "LEAF", "LEAF"]), "the mode \"BRANCH\""),
        (modes(&[]), "it has no trees"),
    ];
    assert_refused("TreeEnsembleRegressor", &chain(2), changes);
}

#[test]
fn damaged_support_vector_machines_are_refused() {
    let valid = [
        integers("classlabels_ints", &[4, 5, 6]),
        integers("vectors_per_class", &[1, 2, 1]),
        floats("support_vectors", &[0.5; 12]),
        floats("coefficients", &[1.0; 8]),
        floats("rho", &[0.0; 3]),
    ];
    let changes = vec![
        (integers("classlabels_ints", &[]), "it has no class labels"),
        (integers("classlabels_ints", &[4]), "only one class"),
        (integers("vectors_per_class", &[2, 2]), "must have 3 entries"),
        (integers("vectors_per_class", &[1, -2, 5]), "expected a size"),
        (integers("vectors_per_class", &[i32::MAX.into(); 3]), "expected a size"),
        (floats("support_vectors", &[0.5; 8]), "are not 4 rows for the input"),
        (floats("coefficients", &[1.0; 7]), "must have 8 entries"),
        (floats("rho", &[0.0]), "must have 3 entries"),
        (floats("prob_a", &[0.0; 3]), "\"prob_b\" must have 3 entries"),
        (floats("kernel_params", &[1.0]), "three numbers"),
    ];
    assert_refused("SVMClassifier", &valid, changes);
}

#[test]
fn a_tree_may_be_deeper_than_the_stack() {
    let graph = read("TreeEnsembleRegressor", chain(50_000)).unwrap();
    assert!(matches!(graph.node(0).layer(), Layer::TreeEnsemble(layer) if layer.depth == 50_000));
}

#[test]
fn leaves_count_at_their_full_width() {
    let (leaves, targets) = (200, 1_000_000);
    let mut attributes = chain(leaves - 2);
    let ends = (0..2 * leaves as i64).map(|vote| vote % 2 * (targets - 1));
    attributes.extend([
        modes(&vec!["LEAF"; leaves]),
        integer("n_targets", targets),
        integers("target_treeids", &vec![0; 2 * leaves]),
        integers("target_nodeids", &Vec::from_iter((0..2 * leaves as i64).map(|vote| vote / 2))),
        integers("target_ids", &Vec::from_iter(ends)),
        floats("target_weights", &Vec::from_iter((0..2 * leaves).map(|vote| 1.0 + vote as f32))),
    ]);
    assert_eq!(read("TreeEnsembleRegressor", attributes).unwrap_err().limit(), Some(Limit::MemoryBytes));
}
