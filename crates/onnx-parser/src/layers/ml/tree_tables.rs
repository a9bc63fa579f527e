//! Reads trees from the two forms in which attributes hold them.

use std::collections::HashMap;

use ulna_import::Result;

use super::attributes::{check_length, integers, precise_numbers, tensor_numbers, texts};
use super::coverage::{self, Coverage};
use super::forest::{Branch, Forest, Link, Test, Vote};
use crate::model::text;
use crate::operator::Op;

type Comparison = fn(f64) -> Test;

/// In the order of their numbers. The next number is that of membership in a set.
const COMPARISONS: [(&str, Comparison); 6] = [
    ("BRANCH_LEQ", Test::AtMost),
    ("BRANCH_LT", Test::Less),
    ("BRANCH_GTE", Test::AtLeast),
    ("BRANCH_GT", Test::Greater),
    ("BRANCH_EQ", Test::Equal),
    ("BRANCH_NEQ", Test::Differs),
];

/// A list with one entry for each of so many nodes or votes.
fn column<'b>(op: &Op<'b>, name: &str, length: usize) -> Result<&'b [i64]> {
    let list = integers(op, name)?;
    check_length(name, list.len(), length)?;
    Ok(list)
}

fn position(what: &str, number: i64, count: usize) -> Result<usize> {
    require!((0..count as i64).contains(&number), "{what} {number} is not in 0..{count}");
    Ok(number as usize)
}

/// The lists that both forms have, with one entry for each node.
struct NodeLists<'b> {
    features: &'b [i64],
    /// For a true test, and for a false one.
    children: [&'b [i64]; 2],
    /// It may end early.
    nan_is_true: &'b [i64],
}

impl<'b> NodeLists<'b> {
    fn read(op: &Op<'b>, count: usize) -> Result<Self> {
        op.ignore(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
        Ok(Self {
            features: column(op, "nodes_featureids", count)?,
            children: [column(op, "nodes_truenodeids", count)?, column(op, "nodes_falsenodeids", count)?],
            nan_is_true: integers(op, "nodes_missing_value_tracks_true")?,
        })
    }

    fn branch(&self, node: usize, test: Test, if_true: Link, if_false: Link) -> Branch {
        let nan_is_true = self.nan_is_true.get(node) == Some(&1);
        Branch { feature: self.features[node], test, if_true, if_false, nan_is_true }
    }
}

/// The form of `TreeEnsemble`, whose branches and leaves are in separate lists and are known by their positions.
pub fn by_position(op: &Op<'_>) -> Result<Forest> {
    let (targets, weights) = (op.count("n_targets", None)?, tensor_numbers(op, "leaf_weights")?);
    let mut leaves = Vec::new();
    for (&target, &weight) in column(op, "leaf_targetids", weights.len())?.iter().zip(&weights) {
        leaves.push(vec![Vote { target: position("target", target, targets)?, weight }]);
    }

    let (modes, thresholds) = (tensor_numbers(op, "nodes_modes")?, tensor_numbers(op, "nodes_splits")?);
    let count = modes.len();
    check_length("nodes_splits", thresholds.len(), count)?;
    let lists = NodeLists::read(op, count)?;
    let leaf_flags = [column(op, "nodes_trueleafs", count)?, column(op, "nodes_falseleafs", count)?];
    let members = tensor_numbers(op, "membership_values")?;
    // Each set takes two splits for each member.
    op.builder.budget.references(members.len())?;
    let mut sets = members.split_inclusive(|member| member.is_nan());
    let mut branches = Vec::new();
    for node in 0..count {
        let test = match COMPARISONS.get(position("mode", modes[node] as i64, COMPARISONS.len() + 1)?) {
            Some((_, comparison)) => comparison(thresholds[node]),
            None => Test::Member(sets.next().ok_or("attribute \"membership_values\" has too few sets")?.to_vec()),
        };
        let [if_true, if_false] = [0, 1].map(|side| match leaf_flags[side][node] {
            0 => position("node", lists.children[side][node], count).map(Link::Branch),
            _ => position("leaf", lists.children[side][node], leaves.len()).map(Link::Leaf),
        });
        branches.push(lists.branch(node, test, if_true?, if_false?));
    }

    let roots = integers(op, "tree_roots")?.iter().map(|&root| position("root", root, count).map(Link::Branch));
    let roots = roots.collect::<Result<Vec<_>>>()?;
    require!(!roots.is_empty(), "it has no trees");
    Ok(Forest { roots, branches, leaves, targets })
}

/// The older form, in which a node is known by the ids of its tree and of itself. The names of the lists of votes start
/// with `prefix`. This also gives each target's coverage.
pub fn by_id(op: &Op<'_>, prefix: &str, targets: usize) -> Result<(Forest, Vec<Coverage>)> {
    op.builder.budget.references(targets)?;
    let (modes, thresholds) = (texts(op, "nodes_modes")?, precise_numbers(op, "nodes_values")?);
    let count = modes.len();
    require!(count > 0, "it has no trees");
    check_length("nodes_values", thresholds.len(), count)?;
    let (trees, ids) = (column(op, "nodes_treeids", count)?, column(op, "nodes_nodeids", count)?);
    let lists = NodeLists::read(op, count)?;

    let (mut links, mut roots) = (Links::default(), Vec::new());
    let (mut branch_nodes, mut trees_of_leaves) = (Vec::new(), Vec::new());
    for node in 0..count {
        let link = if modes[node] == "LEAF" {
            trees_of_leaves.push(trees[node]);
            Link::Leaf(trees_of_leaves.len() - 1)
        } else {
            branch_nodes.push(node);
            Link::Branch(branch_nodes.len() - 1)
        };
        links.insert(trees[node], ids[node], link)?;
        if node == 0 || trees[node] != trees[node - 1] {
            roots.push(link);
        }
    }

    let mut branches = Vec::new();
    for node in branch_nodes {
        let known = COMPARISONS.iter().find(|(name, _)| modes[node] == name);
        let (_, comparison) = known.ok_or_else(|| format!("a node has the mode {:?}", text(&modes[node])))?;
        let [if_true, if_false] = lists.children.map(|children| links.find(trees[node], children[node]));
        branches.push(lists.branch(node, comparison(thresholds[node]), if_true?, if_false?));
    }
    let mut forest = Forest { roots, branches, leaves: vec![Vec::new(); trees_of_leaves.len()], targets };
    read_votes(op, prefix, &links, &mut forest)?;
    let coverage = coverage::of_targets(&forest, &trees_of_leaves);
    Ok((forest, coverage))
}

fn read_votes(op: &Op<'_>, prefix: &str, links: &Links, forest: &mut Forest) -> Result<()> {
    let weights = precise_numbers(op, &format!("{prefix}_weights"))?;
    let trees = column(op, &format!("{prefix}_treeids"), weights.len())?;
    let ids = column(op, &format!("{prefix}_nodeids"), weights.len())?;
    let targets = column(op, &format!("{prefix}_ids"), weights.len())?;
    for (vote, &weight) in weights.iter().enumerate() {
        let target = position(prefix, targets[vote], forest.targets)?;
        // Old converters also gave weights to branches. With one target, ONNX Runtime reads only a leaf's first.
        if let Link::Leaf(leaf) = links.find(trees[vote], ids[vote])?
            && (forest.targets > 1 || forest.leaves[leaf].is_empty())
        {
            forest.leaves[leaf].push(Vote { target, weight });
        }
    }
    Ok(())
}

#[derive(Default)]
struct Links(HashMap<[i64; 2], Link>);

impl Links {
    fn insert(&mut self, tree: i64, id: i64, link: Link) -> Result<()> {
        let earlier = self.0.insert([tree, id], link);
        require!(earlier.is_none(), "tree {tree} has node {id} twice");
        Ok(())
    }

    fn find(&self, tree: i64, id: i64) -> Result<Link> {
        Ok(*self.0.get(&[tree, id]).ok_or_else(|| format!("tree {tree} has no node {id}"))?)
    }
}
