//! Trees as a file has them, and their translation to a [`TreeEnsemble`] layer, whose only test is "at most".

use std::collections::HashMap;

use ulna_core::DataType;
use ulna_core::layers::{TreeAggregate, TreeEnsemble};
use ulna_import::Result;

use super::attributes::{constant, filled};
use crate::value::Value;

/// A position among a forest's branches or its leaves.
#[derive(Clone, Copy)]
pub enum Link {
    Branch(usize),
    Leaf(usize),
}

#[derive(Clone)]
pub enum Test {
    AtMost(f64),
    Less(f64),
    AtLeast(f64),
    Greater(f64),
    Equal(f64),
    Differs(f64),
    Member(Vec<f64>),
}

pub struct Branch {
    pub feature: i64,
    pub test: Test,
    pub if_true: Link,
    pub if_false: Link,
    pub nan_is_true: bool,
}

/// What a leaf gives to one target.
#[derive(Clone, Copy)]
pub struct Vote {
    pub target: usize,
    pub weight: f64,
}

/// All links and targets are in range, but links may form a cycle.
pub struct Forest {
    pub roots: Vec<Link>,
    pub branches: Vec<Branch>,
    pub leaves: Vec<Vec<Vote>>,
    pub targets: usize,
}

impl Forest {
    /// Adds a number to a target's sum, as a last tree that is one leaf. That costs less than a layer.
    pub fn add_base(&mut self, target: usize, weight: f64) {
        self.roots.push(Link::Leaf(self.leaves.len()));
        self.leaves.push(vec![Vote { target, weight }]);
    }

    /// The scores of an input of `F32` or `F64`, in the same type.
    pub fn scores<'b>(&self, mut input: Value<'b>, aggregate: TreeAggregate) -> Result<Value<'b>> {
        let (builder, data_type) = (input.builder, input.data_type());
        let leaves = Leaves::distinct(&self.leaves, aggregate);
        let mut splits = Splits { is_f32: data_type == DataType::F32, ..Splits::default() };
        let features = input.shape()[1].fixed().unwrap_or(i32::MAX as usize) as i64;
        for Branch { feature, .. } in &self.branches {
            require!((0..features).contains(feature), "a node reads feature {feature} of {}", input.info());
        }
        if input.shape()[1].is_dynamic() {
            // Backends check and pack the trees for a number of features.
            let last = self.branches.iter().map(|branch| branch.feature).max().unwrap_or(0);
            input = input.slice(1, 0, last + 1)?;
        }
        let roots = self.add_splits(&leaves.nodes, &mut splits)?;
        let depth = roots.iter().map(|&root| splits.depth(root)).max().unwrap_or(0);

        let count = splits.thresholds.len();
        let mut operands = vec![
            input,
            constant(builder, &[roots.len()], &roots)?,
            constant(builder, &[count, 4], splits.table.as_flattened())?,
            filled(builder, &[count], data_type, &|numbers| numbers.copy_from_slice(&splits.thresholds))?,
        ];
        operands.extend(leaves.tables(input, self.targets, aggregate)?);
        builder.layer(TreeEnsemble::new(self.targets, depth).aggregate(aggregate), &operands)
    }

    /// Adds each branch after its children, and gives the roots. A tree may be too deep for recursion.
    fn add_splits(&self, leaves: &[i32], splits: &mut Splits) -> Result<Vec<i32>> {
        let mut added = vec![None; self.branches.len()];
        let mut is_entered = vec![false; self.branches.len()];
        let mut roots = Vec::new();
        for &root in &self.roots {
            let mut path = vec![root];
            while let Some(&link) = path.last() {
                let (Link::Branch(position), None) = (link, node_of(link, leaves, &added)) else {
                    path.pop();
                    continue;
                };
                is_entered[position] = true;
                let branch = &self.branches[position];
                let child = match [branch.if_true, branch.if_false].map(|child| node_of(child, leaves, &added)) {
                    [Some(if_true), Some(if_false)] => {
                        added[position] = Some(splits.add_branch(branch, if_true, if_false));
                        continue;
                    }
                    [_, None] => branch.if_false,
                    [None, _] => branch.if_true,
                };
                require!(!matches!(child, Link::Branch(child) if is_entered[child]), "a tree has a cycle");
                path.push(child);
            }
            roots.extend(node_of(root, leaves, &added));
        }
        Ok(roots)
    }
}

/// The layer's node for a link, once it has one.
fn node_of(link: Link, leaves: &[i32], branches: &[Option<i32>]) -> Option<i32> {
    match link {
        Link::Branch(position) => branches[position],
        Link::Leaf(position) => Some(leaves[position]),
    }
}

/// The leaves that differ. A random forest's are mostly one vote for one class, so few and narrow ones remain.
struct Leaves {
    /// Each has its votes by target.
    distinct: Vec<Vec<Vote>>,
    /// The layer's node for each of the file's leaves.
    nodes: Vec<i32>,
}

impl Leaves {
    fn distinct(leaves: &[Vec<Vote>], aggregate: TreeAggregate) -> Self {
        let (mut distinct, mut nodes, mut known) = (Vec::new(), Vec::new(), HashMap::new());
        for leaf in leaves {
            let mut votes = leaf.clone();
            votes.retain(|vote| aggregate != TreeAggregate::Sum || vote.weight != 0.0);
            votes.sort_by_key(|vote| vote.target);
            let key = Vec::from_iter(votes.iter().map(|vote| (vote.target, vote.weight.to_bits())));
            nodes.push(*known.entry(key).or_insert_with(|| {
                distinct.push(votes);
                -(distinct.len() as i32)
            }));
        }
        Self { distinct, nodes }
    }

    /// The layer's first targets and values.
    fn tables<'b>(&self, input: Value<'b>, targets: usize, aggregate: TreeAggregate) -> Result<[Value<'b>; 2]> {
        let (mut firsts, mut width) = (Vec::new(), 1);
        for votes in &self.distinct {
            let first = votes.first().map_or(0, |vote| vote.target);
            width = width.max(votes.last().map_or(0, |vote| vote.target + 1 - first));
            firsts.push(first as i32);
        }
        firsts.iter_mut().for_each(|first| *first = (*first).min((targets - width) as i32));
        let values = filled(input.builder, &[firsts.len(), width], input.data_type(), &|values| {
            if aggregate != TreeAggregate::Sum {
                values.fill(f64::NAN);
            }
            for ((values, votes), &first) in values.chunks_mut(width).zip(&self.distinct).zip(&firsts) {
                for vote in votes {
                    let value = &mut values[vote.target - first as usize];
                    *value = match aggregate {
                        TreeAggregate::Min => value.min(vote.weight),
                        TreeAggregate::Max => value.max(vote.weight),
                        _ => *value + vote.weight,
                    };
                }
            }
        })?;
        Ok([constant(input.builder, &[firsts.len()], &firsts)?, values])
    }
}

/// A feature, and the nodes to which a test of it leads.
#[derive(Clone, Copy)]
struct Fork {
    feature: i32,
    if_true: i32,
    if_false: i32,
    nan_is_true: bool,
}

impl Fork {
    /// The same for the opposite test.
    fn opposite(self) -> Self {
        Self { if_true: self.if_false, if_false: self.if_true, nan_is_true: !self.nan_is_true, ..self }
    }
}

/// The layer's splits. Each method adds those of one test, and gives the first node of the test.
#[derive(Default)]
struct Splits {
    is_f32: bool,
    table: Vec<[i32; 4]>,
    thresholds: Vec<f64>,
    depths: Vec<usize>,
}

impl Splits {
    fn depth(&self, node: i32) -> usize {
        usize::try_from(node).map_or(0, |split| self.depths[split])
    }

    fn add_branch(&mut self, branch: &Branch, if_true: i32, if_false: i32) -> i32 {
        let fork = Fork { feature: branch.feature as i32, if_true, if_false, nan_is_true: branch.nan_is_true };
        match branch.test {
            Test::AtLeast(threshold) | Test::Greater(threshold) if threshold.is_nan() => self.never(fork),
            Test::AtMost(threshold) => self.at_most(threshold, fork),
            Test::Less(threshold) => self.less(threshold, fork),
            Test::AtLeast(threshold) => self.less(threshold, fork.opposite()),
            Test::Greater(threshold) => self.at_most(threshold, fork.opposite()),
            Test::Equal(number) => self.member(&[number], fork),
            Test::Differs(number) => self.member(&[number], Fork { nan_is_true: true, ..fork }.opposite()),
            Test::Member(ref members) => self.member(members, fork),
        }
    }

    fn at_most(&mut self, threshold: f64, fork: Fork) -> i32 {
        if fork.if_true == fork.if_false {
            return fork.if_true;
        }
        if threshold.is_nan() {
            return self.never(fork);
        }
        self.table.push([fork.feature, fork.if_true, fork.if_false, fork.nan_is_true.into()]);
        self.thresholds.push(threshold);
        self.depths.push(1 + self.depth(fork.if_true).max(self.depth(fork.if_false)));
        self.table.len() as i32 - 1
    }

    /// A test that no number passes.
    fn never(&mut self, fork: Fork) -> i32 {
        self.at_most(f64::INFINITY, fork.opposite())
    }

    fn less(&mut self, threshold: f64, fork: Fork) -> i32 {
        if threshold == f64::NEG_INFINITY {
            return self.never(fork);
        }
        let below = if self.is_f32 { (threshold as f32).next_down().into() } else { threshold.next_down() };
        self.at_most(below, fork)
    }

    fn member(&mut self, members: &[f64], fork: Fork) -> i32 {
        let mut sorted = Vec::from_iter(members.iter().copied().filter(|member| !member.is_nan()));
        sorted.sort_unstable_by(f64::total_cmp);
        sorted.dedup();
        self.search(&sorted, fork)
    }

    /// A binary search. NaN takes the way of the least member.
    fn search(&mut self, sorted: &[f64], fork: Fork) -> i32 {
        let (if_true, if_false, last_of_low) = match *sorted {
            [] => return self.never(fork),
            [member] => (self.less(member, fork.opposite()), fork.if_false, member),
            _ => {
                let (low, high) = sorted.split_at(sorted.len() / 2);
                (self.search(low, fork), self.search(high, fork), low[low.len() - 1])
            }
        };
        self.at_most(last_of_low, Fork { if_true, if_false, nan_is_true: true, ..fork })
    }
}
