//! The equalities of dynamic sizes on which rewrites rely.
//!
//! Two sizes are equal if they have one normal form, or if a layer before them requires it. But each axis of each input
//! is a dimension of its own, and not all that are meant to be equal meet in such a layer. So a rewrite may assume an
//! equality, and an [`AssumeSizes`] layer then has the runtime check it.

use std::cell::RefCell;
use std::collections::HashSet;

use ulna_core::dynamic::{Equalities, agree, dimensions_of};
use ulna_core::layers::AssumeSizes;
use ulna_core::{Graph, Size};

use super::rewriter::{Rewriter, is_live, live_use_counts};

/// What the rules of one walk know and have relied on.
#[derive(Default)]
pub(super) struct Assumptions {
    is_allowed: bool,
    /// What the old graph's layers so far require. The new graph's will not do: rules add layers on trial.
    pub required: Equalities,
    /// Those since the last [`AssumeSizes`] layer. Patterns are matched through shared references to the graph.
    uses: RefCell<Vec<Use>>,
    /// The required equalities among the earlier uses.
    proved: Vec<[Size; 2]>,
}

/// Two different sizes that a rule has taken to be equal.
struct Use {
    pair: [Size; 2],
    is_required: bool,
}

impl Assumptions {
    pub fn new(is_allowed: bool) -> Self {
        Self { is_allowed, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.uses.borrow().len()
    }

    /// Takes back what was relied on since [`Self::count`] was `count`.
    pub fn truncate(&mut self, count: usize) {
        self.uses.get_mut().truncate(count);
    }

    /// The layer that states the assumptions, if there are any. They are then forgotten.
    pub fn take_layer(&mut self) -> Option<AssumeSizes> {
        let mut assumed = Vec::new();
        for Use { pair, is_required } in self.uses.take() {
            if is_required { self.proved.push(pair) } else { assumed.push(pair) }
        }
        layer_of(assumed)
    }

    /// The layer that checks the required equalities on which rules relied, where the finished graph no longer has the
    /// layers that required them.
    pub fn lost_checks(&self, graph: &Graph) -> Option<AssumeSizes> {
        if self.proved.is_empty() {
            return None;
        }
        let (uses, mut kept) = (live_use_counts(graph), Equalities::default());
        for node in graph.nodes().filter(|&node| is_live(node, &uses)) {
            kept.extend(node.equal_sizes());
        }
        let mut lost = self.proved.clone();
        lost.retain(|&[a, b]| !kept.same(dimensions_of(graph), a, b));
        layer_of(lost)
    }
}

impl Rewriter {
    /// Whether two lists of sizes are equal, or may be and are assumed to be from now on.
    pub fn equal(&self, a: &[Size], b: &[Size]) -> bool {
        let may_assume = |[a, b]: [Size; 2]| self.assumptions.is_allowed && agree(a, b);
        if a.len() != b.len() || !differing(a, b).all(|pair| self.is_required(pair) || may_assume(pair)) {
            return false;
        }
        let uses = differing(a, b).map(|pair| Use { pair, is_required: self.is_required(pair) });
        self.assumptions.uses.borrow_mut().extend(uses);
        true
    }

    /// The same, unless a sign says that the assumption would often fail: a size that is fixed in only one of the lists,
    /// or a dynamic one that both have in different places.
    pub fn likely_equal(&self, a: &[Size], b: &[Size]) -> bool {
        let has_moved = |size: Size| differing(a, b).any(|[_, other]| other == size);
        let is_likely = |[a, b]: [Size; 2]| a.is_dynamic() && b.is_dynamic() && !has_moved(a);
        differing(a, b).all(|pair| is_likely(pair) || self.is_required(pair)) && self.equal(a, b)
    }

    fn is_required(&self, [a, b]: [Size; 2]) -> bool {
        agree(a, b) && self.assumptions.required.same(dimensions_of(self), a, b)
    }
}

fn layer_of(mut pairs: Vec<[Size; 2]>) -> Option<AssumeSizes> {
    let mut seen = HashSet::new();
    pairs.retain(|&pair| seen.insert(pair));
    (!pairs.is_empty()).then(|| AssumeSizes::new(pairs))
}

fn differing(a: &[Size], b: &[Size]) -> impl Iterator<Item = [Size; 2]> {
    a.iter().zip(b).filter(|(a, b)| a != b).map(|(&a, &b)| [a, b])
}

#[cfg(test)]
mod tests {
    use ulna_core::layers::Stack;
    use ulna_core::{DataType, Error, TensorInfo};

    use super::*;

    #[test]
    fn a_required_equality_gets_a_check_of_its_own_once_its_layer_is_dead() -> Result<(), Error> {
        let mut graph = Graph::new();
        let [a, b] = ["a", "b"].map(|name| graph.dimension(name, 1));
        let first = graph.input("first", TensorInfo::sized([a], DataType::F32)?);
        let second = graph.input("second", TensorInfo::sized([b], DataType::F32)?);
        let stacked = graph.add(Stack::new(0), &[first, second])?;

        let mut assumptions = Assumptions::new(false);
        assumptions.uses.get_mut().push(Use { pair: [a, b], is_required: true });
        assert_eq!(assumptions.take_layer(), None);
        assert_eq!(assumptions.lost_checks(&graph), Some(AssumeSizes::new(vec![[a, b]])));
        graph.output("stacked", stacked)?;
        assert_eq!(assumptions.lost_checks(&graph), None);
        Ok(())
    }
}
