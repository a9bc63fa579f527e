//! Decision trees without branches.
//!
//! A row's features first become *keys*: integers in the same order, where NaN is the least or the greatest. A step is
//! then two loads and an addition of the comparison's result, and a leaf steps to itself. Each step waits for the one
//! before, so several paths go side by side: those of many rows through one tree, or of one row through many trees.

use std::ops::Add;

use bytemuck::Pod;
use ulna_core::layers::TreeAggregate;

/// The paths that go side by side.
pub const PATHS: usize = 8;
/// Leaves with several values are padded to a multiple of this.
pub const VALUES_TOGETHER: usize = 4;

/// The type of features, thresholds and scores.
pub trait Number: Pod + Default + Add<Output = Self> + PartialOrd + Send + Sync {
    /// An unsigned integer of the same size.
    type Key: Pod + Ord + From<u32> + Send + Sync;
    const NAN: Self;

    /// A key above 0, unless it is that of a NaN which goes left.
    fn key(self, nan_goes_left: bool) -> Self::Key;
    fn index(key: Self::Key) -> usize;
    fn is_nan(self) -> bool;
}

macro_rules! number {
    ($float:ident, $key:ident) => {
        impl Number for $float {
            type Key = $key;
            const NAN: Self = $float::NAN;

            #[inline]
            fn key(self, nan_goes_left: bool) -> $key {
                const SIGN: $key = 1 << ($key::BITS - 1);
                let bits = self.to_bits();
                // Both zeros get the same key.
                let ordered = if bits < SIGN { bits | SIGN } else { bits.wrapping_neg() };
                let of_nan = if nan_goes_left { 0 } else { $key::MAX };
                if self.is_nan() { of_nan } else { ordered }
            }

            #[inline]
            fn index(key: $key) -> usize {
                key as usize
            }

            #[inline]
            fn is_nan(self) -> bool {
                self.is_nan()
            }
        }
    };
}

number!(f32, u32);
number!(f64, u64);

/// A split is `[threshold, column, left child]`, and its right child follows the left. A leaf is `[its position among
/// the leaves, 0, itself]`: the key in column 0 is always 0, which is above no threshold.
pub type Node<T> = [<T as Number>::Key; 3];

#[derive(Clone, Copy)]
pub struct Forest<'a, T: Number> {
    /// Each tree's root, in order, and then the other nodes. Children come after their parent.
    pub nodes: &'a [Node<T>],
    /// The depth of each tree.
    pub depths: &'a [u32],
    /// For each column of keys after the first: its feature, and 1 if NaN goes left.
    pub columns: &'a [[u32; 2]],
    /// The target of each leaf's first value.
    pub first_targets: &'a [u32],
    /// `width` for each leaf.
    pub values: &'a [T],
    /// For sums it is 1, or a multiple of [`VALUES_TOGETHER`].
    pub width: usize,
    pub features: usize,
    pub targets: usize,
    pub aggregate: TreeAggregate,
}

impl<T: Number> Forest<'_, T> {
    /// The keys that each row takes.
    pub fn keys_per_row(&self) -> usize {
        1 + self.columns.len()
    }

    /// The accumulators that each row takes, with room for a leaf's padding.
    pub fn accumulators_per_row(&self) -> usize {
        self.targets + if self.width == 1 { 0 } else { VALUES_TOGETHER - 1 }
    }

    /// Scores some rows. `keys` and `accumulators` have room for all of them.
    pub fn score(&self, input: &[T], keys: &mut [T::Key], accumulators: &mut [T], scores: &mut [T]) {
        let (rows, stride) = (scores.len() / self.targets, self.accumulators_per_row());
        let is_sum = self.aggregate == TreeAggregate::Sum;
        let accumulators = &mut accumulators[..rows * stride];
        accumulators.fill(if is_sum { T::default() } else { T::NAN });

        let grouped = rows / PATHS * PATHS;
        if grouped > 0 {
            let keys = keys[..grouped * self.keys_per_row()].as_chunks_mut().0;
            self.score_groups(input, keys, &mut accumulators[..grouped * stride]);
        }
        for row in grouped..rows {
            self.score_row(&input[row * self.features..], keys, &mut accumulators[row * stride..]);
        }

        for (scores, accumulators) in scores.chunks_exact_mut(self.targets).zip(accumulators.chunks_exact(stride)) {
            for (score, &accumulator) in scores.iter_mut().zip(accumulators) {
                *score = if !is_sum && accumulator.is_nan() { T::default() } else { accumulator };
            }
        }
    }

    /// Takes one tree at a time over all groups of rows, so that its nodes stay in the cache.
    fn score_groups(&self, input: &[T], keys: &mut [[T::Key; PATHS]], accumulators: &mut [T]) {
        let (columns, stride) = (self.keys_per_row(), self.accumulators_per_row());
        for (keys, rows) in keys.chunks_exact_mut(columns).zip(input.chunks_exact(PATHS * self.features)) {
            keys[0] = [0.into(); PATHS];
            for (keys, &[feature, nan_goes_left]) in keys[1..].iter_mut().zip(self.columns) {
                let values: [T; PATHS] = std::array::from_fn(|row| rows[row * self.features + feature as usize]);
                *keys = values.map(|value| value.key(nan_goes_left == 1));
            }
        }
        for (tree, &depth) in self.depths.iter().enumerate() {
            for (keys, accumulators) in keys.chunks_exact(columns).zip(accumulators.chunks_exact_mut(PATHS * stride)) {
                let leaves = self.find_leaves([tree; PATHS], depth, |column, row| keys[column][row]);
                self.accumulate(&leaves, accumulators, stride);
            }
        }
    }

    fn score_row(&self, row: &[T], keys: &mut [T::Key], accumulators: &mut [T]) {
        keys[0] = 0.into();
        for (key, &[feature, nan_goes_left]) in keys[1..].iter_mut().zip(self.columns) {
            *key = row[feature as usize].key(nan_goes_left == 1);
        }
        for (group, depths) in self.depths.chunks(PATHS).enumerate() {
            // Spare paths repeat the last tree.
            let roots = std::array::from_fn(|path| group * PATHS + path.min(depths.len() - 1));
            let depth = depths.iter().copied().fold(0, u32::max);
            let leaves = self.find_leaves(roots, depth, |column, _| keys[column]);
            self.accumulate(&leaves[..depths.len()], accumulators, 0);
        }
    }

    /// Follows paths from their roots. `key` gives the key in a column for a path.
    #[inline(always)]
    fn find_leaves(&self, roots: [usize; PATHS], depth: u32, key: impl Fn(usize, usize) -> T::Key) -> [usize; PATHS] {
        let (nodes, mut positions) = (self.nodes, roots);
        let mut last_sum = 0;
        for _ in 0..depth {
            let mut sum = 0usize;
            for (path, position) in positions.iter_mut().enumerate() {
                let [threshold, column, left] = nodes[*position];
                *position = T::index(left) + usize::from(key(T::index(column), path) > threshold);
                sum += *position;
            }
            // Positions only grow, so no path has moved.
            if sum == last_sum {
                break;
            }
            last_sum = sum;
        }
        positions.map(|position| T::index(nodes[position][0]))
    }

    /// Gives each leaf's values to accumulators that lie `stride` after those of the leaf before.
    #[inline(always)]
    fn accumulate(&self, leaves: &[usize], accumulators: &mut [T], stride: usize) {
        if self.aggregate != TreeAggregate::Sum {
            self.keep_min_or_max(leaves, accumulators, stride);
        } else if self.width > 1 {
            self.add_vectors(leaves, accumulators, stride);
        } else {
            for (path, &leaf) in leaves.iter().enumerate() {
                let accumulator = &mut accumulators[path * stride + self.first_targets[leaf] as usize];
                *accumulator = *accumulator + self.values[leaf];
            }
        }
    }

    fn add_vectors(&self, leaves: &[usize], accumulators: &mut [T], stride: usize) {
        for (path, &leaf) in leaves.iter().enumerate() {
            let accumulators = &mut accumulators[path * stride + self.first_targets[leaf] as usize..][..self.width];
            let values = self.values[leaf * self.width..][..self.width].as_chunks::<VALUES_TOGETHER>().0;
            for (sums, values) in accumulators.as_chunks_mut::<VALUES_TOGETHER>().0.iter_mut().zip(values) {
                *sums = std::array::from_fn(|lane| sums[lane] + values[lane]);
            }
        }
    }

    #[inline(never)]
    fn keep_min_or_max(&self, leaves: &[usize], accumulators: &mut [T], stride: usize) {
        for (path, &leaf) in leaves.iter().enumerate() {
            let accumulators = &mut accumulators[path * stride + self.first_targets[leaf] as usize..];
            for (kept, &value) in accumulators.iter_mut().zip(&self.values[leaf * self.width..][..self.width]) {
                let is_better = if self.aggregate == TreeAggregate::Min { value < *kept } else { value > *kept };
                if is_better || kept.is_nan() {
                    *kept = value;
                }
            }
        }
    }
}
