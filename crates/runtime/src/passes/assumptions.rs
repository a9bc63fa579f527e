//! The equalities of dynamic sizes on which rewrites rely.
//!
//! Two sizes are known to be equal only if they are one symbol. But each axis of each input has a symbol of its own, and
//! exporters reach one size by many formulas. So a rewrite may assume an equality, and an [`AssumeSizes`] layer then has
//! the runtime check it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use ulna_core::dynamic::{all_agree, is_dynamic};
use ulna_core::layers::AssumeSizes;

/// What has been assumed since the last [`AssumeSizes`] layer.
#[derive(Default)]
pub(super) struct Assumptions {
    is_allowed: bool,
    /// Patterns are matched through shared references to the graph.
    pairs: RefCell<Vec<[usize; 2]>>,
}

impl Assumptions {
    pub fn new(is_allowed: bool) -> Self {
        Self { is_allowed, pairs: RefCell::default() }
    }

    /// Whether two lists of sizes are equal, or may be and are assumed to be from now on.
    pub fn equal(&self, a: &[usize], b: &[usize]) -> bool {
        if a == b {
            return true;
        }
        if !self.is_allowed || !all_agree(a, b) {
            return false;
        }
        self.pairs.borrow_mut().extend(differing(a, b));
        true
    }

    /// The same, unless a sign says that the assumption would often fail: a size that is fixed in only one of the lists,
    /// or a symbol that both have in different places.
    pub fn likely_equal(&self, a: &[usize], b: &[usize]) -> bool {
        let has_moved = |size: usize| differing(a, b).any(|[_, other]| other == size);
        differing(a, b).all(|[a, b]| is_dynamic(a) && is_dynamic(b) && !has_moved(a)) && self.equal(a, b)
    }

    pub fn count(&self) -> usize {
        self.pairs.borrow().len()
    }

    /// Takes back what was assumed since [`Self::count`] was `count`.
    pub fn truncate(&mut self, count: usize) {
        self.pairs.get_mut().truncate(count);
    }

    /// The layer that states the assumptions, if there are any. They are then forgotten.
    pub fn take_layer(&mut self) -> Option<AssumeSizes> {
        let distinct = BTreeSet::from_iter(self.pairs.take());
        (!distinct.is_empty()).then(|| AssumeSizes::new(Vec::from_iter(distinct)))
    }
}

fn differing(a: &[usize], b: &[usize]) -> impl Iterator<Item = [usize; 2]> {
    a.iter().zip(b).filter(|(a, b)| a != b).map(|(&a, &b)| [a, b])
}
