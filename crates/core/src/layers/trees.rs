use super::operands::{dims, fixed, info, of_type};
use super::{Infer, Inferred, Operands};
use crate::{DataType, Tensor};

choice! {
    /// How the values of the leaves that a row reaches become its scores.
    TreeAggregate {
        /// Their sum, in the order of the trees.
        1 => Sum,
        /// The least of those that are not NaN, or else 0.
        2 => Min,
        /// The greatest of those that are not NaN, or else 0.
        3 => Max,
    }
}

descriptor! {
    /// Sends each row through decision trees, and gives `[rows, targets]` scores from the leaves that it reaches.
    ///
    /// | Operand | Shape | Holds |
    /// |---|---|---|
    /// | input | `[rows, features]` | `F32` or `F64`, as the thresholds, the values and the result |
    /// | roots | `[trees]` | Each tree's first node |
    /// | splits | `[splits, 4]` | A feature, the left node, the right node, and 1 if NaN goes left or else 0 |
    /// | thresholds | `[splits]` | A row goes left if its feature is at most this, which is not NaN |
    /// | first targets | `[leaves]` | The target of each leaf's first value |
    /// | values | `[leaves, width]` | What a leaf gives to that target and the next ones |
    ///
    /// The other tables are `I32`. A node is the position of a split, or `-1 - position` for a leaf. A split leads only
    /// to leaves and earlier splits, so there is no cycle. Several may lead to the same node.
    TreeEnsemble {
        /// The number of scores for each row.
        1 => targets: usize,
        /// No path has more splits than this.
        2 => depth: usize;
        /// How the leaves are combined.
        3 => aggregate: TreeAggregate = TreeAggregate::Sum,
    }
}

impl Infer for TreeEnsemble {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, roots, splits, thresholds, first_targets, values] = operands.exactly()?;
        let data_type = input.data_type();
        supported_if!(matches!(data_type, DataType::F32 | DataType::F64), "it cannot compare {input}");
        let tables = [
            ("roots", roots, DataType::I32),
            ("splits", splits, DataType::I32),
            ("thresholds", thresholds, data_type),
            ("first targets", first_targets, DataType::I32),
            ("values", values, data_type),
        ];
        for (role, table, data_type) in tables {
            of_type(role, table, data_type)?;
            fixed(role, table)?;
        }
        let [rows, _] = dims("input", input)?;
        let [_] = dims("roots", roots)?;
        let [split_count] = dims("thresholds", thresholds)?;
        let [leaf_count, width] = dims("values", values)?;
        require!(*splits.dims() == [split_count, 4.into()], "splits {splits} do not fit the thresholds {thresholds}");
        require!(*first_targets.dims() == [leaf_count], "first targets {first_targets} do not fit the values {values}");
        let fits = width.fixed().is_some_and(|width| (1..=self.targets).contains(&width));
        require!(fits, "values {values} do not fit {} targets", self.targets);
        Ok(vec![info([rows, self.targets.into()], data_type)?])
    }
}

impl TreeEnsemble {
    /// Checks the contents of the operands after the input, which a backend must do before it follows them.
    pub fn check_tables(&self, features: usize, tables: [&Tensor; 5]) -> Result<(), String> {
        let [roots, splits, thresholds, first_targets, values] = tables;
        let mut depths = Vec::with_capacity(thresholds.elements());
        let leaves = first_targets.elements();
        for (position, &[feature, left, right, nan_goes_left]) in splits.to_i64().as_chunks().0.iter().enumerate() {
            require!((0..features as i64).contains(&feature), "a split reads feature {feature} of {features}");
            require!(matches!(nan_goes_left, 0 | 1), "split {position} has the flag {nan_goes_left}");
            let below = depth_of(left, &depths, leaves)?.max(depth_of(right, &depths, leaves)?);
            depths.push(below + 1);
        }
        for root in roots.to_i64() {
            let depth = depth_of(root, &depths, leaves)?;
            require!(depth <= self.depth, "a tree has depth {depth}, which is more than {}", self.depth);
        }
        require!(!thresholds.to_f64().into_iter().any(f64::is_nan), "a threshold is NaN");
        let last = self.targets as i64 - values.shape()[1] as i64;
        for first in first_targets.to_i64() {
            require!((0..=last).contains(&first), "a leaf's first target is {first}, which is not in 0..={last}");
        }
        Ok(())
    }
}

/// The depth of the tree below a node, given those of the splits that it may be.
fn depth_of(node: i64, depths: &[usize], leaves: usize) -> Result<usize, String> {
    let depth = match usize::try_from(node) {
        Ok(split) => depths.get(split).copied(),
        Err(_) => (-1 - node < leaves as i64).then_some(0),
    };
    depth.ok_or_else(|| format!("node {node} is neither a leaf nor an earlier split"))
}
