//! What follows from the equalities that a graph's layers require.

use std::collections::HashMap;

use super::{Dimension, Dimensions, Operation, Size};

/// How far two formulas are compared operand by operand.
const DEEPEST: usize = 3;

/// Sizes that are equal in every run that succeeds, because some layer [requires](crate::NodeView::equal_sizes) it.
///
/// That holds only for as long as the layer is in the graph. A rewrite that relies on an equality and drops the layer
/// must keep the check, as an [`AssumeSizes`](crate::layers::AssumeSizes).
///
/// ```
/// use ulna_core::dynamic::{Equalities, dimensions_of};
/// use ulna_core::{DataType, Graph, TensorInfo, layers::Concat};
///
/// let mut graph = Graph::new();
/// let [a, b] = ["a", "b"].map(|name| graph.dimension(name, 1));
/// let left = graph.input("left", TensorInfo::sized([a, 2.into()], DataType::F32)?);
/// let right = graph.input("right", TensorInfo::sized([b, 3.into()], DataType::F32)?);
/// graph.add(Concat::new(1), &[left, right])?;
/// let (twice_a, twice_b) = (graph.size(a * 2)?, graph.size(b + b)?);
///
/// let mut equalities = Equalities::default();
/// equalities.extend(graph.node(0).equal_sizes());
/// assert!(equalities.same(dimensions_of(&graph), twice_a, twice_b));
/// # Ok::<(), ulna_core::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Equalities {
    /// A union-find forest. A size that is not here is a set of its own.
    links: HashMap<Size, Link>,
}

#[derive(Clone, Copy, Debug)]
enum Link {
    Parent(Size),
    Root { members: usize },
}

impl Equalities {
    /// Notes that the two sizes of each pair are equal.
    pub fn extend(&mut self, pairs: &[[Size; 2]]) {
        for &[a, b] in pairs {
            let ((a, a_members), (b, b_members)) = (self.root(a), self.root(b));
            if a != b {
                // The larger set's root stays one, which keeps all paths short.
                let (root, child) = if a_members < b_members { (b, a) } else { (a, b) };
                self.links.insert(child, Link::Parent(root));
                self.links.insert(root, Link::Root { members: a_members + b_members });
            }
        }
    }

    /// Whether two sizes are known to be equal, or are the same formula of sizes that are.
    pub fn same(&self, dimensions: &Dimensions, a: Size, b: Size) -> bool {
        a == b || !self.links.is_empty() && self.same_within(dimensions, a, b, DEEPEST)
    }

    fn same_within(&self, dimensions: &Dimensions, a: Size, b: Size, depth: usize) -> bool {
        if self.root(a).0 == self.root(b).0 {
            return true;
        }
        if depth == 0 {
            return false;
        }
        let same = |x, y| self.same_within(dimensions, x, y, depth - 1);
        let formulas = [formula(dimensions, a), formula(dimensions, b)];
        if let [Some((operation, [p, q])), Some((other, [r, s]))] = formulas
            && operation == other
        {
            let commutes = matches!(operation, Operation::Add | Operation::Mul | Operation::Min | Operation::Max);
            if same(p, r) && same(q, s) || commutes && same(p, s) && same(q, r) {
                return true;
            }
        }
        // These give one of their operands.
        for (formula, other) in formulas.into_iter().zip([b, a]) {
            if let Some((Operation::Min | Operation::Max | Operation::Broadcast, [p, q])) = formula
                && same(p, other)
                && same(q, other)
            {
                return true;
            }
        }
        false
    }

    /// The root of a size's set, and the number of its members.
    fn root(&self, mut size: Size) -> (Size, usize) {
        loop {
            match self.links.get(&size) {
                Some(&Link::Parent(parent)) => size = parent,
                Some(&Link::Root { members }) => return (size, members),
                None => return (size, 1),
            }
        }
    }
}

fn formula(dimensions: &Dimensions, size: Size) -> Option<(Operation, [Size; 2])> {
    let Dimension::Formula(operation, operands) = *dimensions.entry(size)? else { return None };
    Some((operation, operands.map(Size::of_entry)))
}
