//! Which rows get a vote for a target. ONNX Runtime tells a target without votes from one whose votes add up to zero.

use std::collections::HashMap;

use ulna_core::layers::TreeAggregate;
use ulna_import::Result;

use super::forest::{Forest, Vote};
use crate::value::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    None,
    Some,
    All,
}

/// The coverage of each target. All rows get a vote if all leaves of one tree have one.
pub fn of_targets(forest: &Forest, trees_of_leaves: &[i64]) -> Vec<Coverage> {
    let mut leaf_counts = HashMap::<i64, usize>::new();
    for &tree in trees_of_leaves {
        *leaf_counts.entry(tree).or_default() += 1;
    }
    let mut coverage = vec![Coverage::None; forest.targets];
    let mut last_leaves = vec![None; forest.targets];
    let mut voter_counts = HashMap::<(i64, usize), usize>::new();
    for (leaf, (votes, &tree)) in forest.leaves.iter().zip(trees_of_leaves).enumerate() {
        for &Vote { target, .. } in votes {
            if coverage[target] == Coverage::All || last_leaves[target] == Some(leaf) {
                continue;
            }
            last_leaves[target] = Some(leaf);
            let voters = voter_counts.entry((tree, target)).or_default();
            *voters += 1;
            coverage[target] = if *voters == leaf_counts[&tree] { Coverage::All } else { Coverage::Some };
        }
    }
    coverage
}

/// Whether each row gets a vote for each target, which takes a second pass through the trees.
pub fn has_votes(mut forest: Forest, input: Value<'_>) -> Result<Value<'_>> {
    forest.leaves.iter_mut().flatten().for_each(|vote| vote.weight = 1.0);
    forest.scores(input, TreeAggregate::Sum)?.greater(0.0)
}
