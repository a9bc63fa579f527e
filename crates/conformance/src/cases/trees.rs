//! Decision trees.

use ulna_core::layers::{TreeAggregate, TreeEnsemble};
use ulna_core::{DataType, Tensor, TensorInfo, ValueId};

use super::{FLOAT, Kind};
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[("TreeEnsemble", FLOAT, 64, tree_ensemble)];

/// Features and thresholds are drawn from few numbers, so that they are often equal. The last two are the same `f32`.
const NUMBERS: [f64; 10] = [f64::NEG_INFINITY, -2.5, -1.0, -0.0, 0.0, 0.25, 3.0, f64::INFINITY, 1.0, 1.0 + 1e-12];

fn tree_ensemble(s: &Sketch) {
    let data_type = s.pick(&[DataType::F32, DataType::F32, DataType::F64]);
    let (rows, features) = (s.pick(&[1, 1, 2, 7, 16, 33, 300, 1100]), s.pick(&[1, 3, 20, 90]));
    let (trees, targets) = (s.pick(&[1, 5, 16, 43]), s.pick(&[1, 1, 2, 3, 10]));
    let (leaves, width) = (s.int(1..=60), s.int(1..=targets));
    let aggregate = s.pick(&[TreeAggregate::Sum, TreeAggregate::Sum, TreeAggregate::Min, TreeAggregate::Max]);

    let mut forest = Forest { features, leaves, splits: Vec::new() };
    let depth = s.pick(&[0, 1, 3, 6, 14]);
    let roots = Vec::from_iter((0..trees).map(|_| forest.grow(s, depth)));
    let split_count = forest.splits.len();

    let input = (0..rows * features).map(|_| if s.one_in(8) { f64::NAN } else { s.pick(&NUMBERS) });
    let thresholds = (0..split_count).map(|_| s.pick(&NUMBERS));
    let first_targets = Vec::from_iter((0..leaves).map(|_| s.int(0..=targets - width) as i32));
    let has_gaps = aggregate != TreeAggregate::Sum;
    let values =
        (0..leaves * width).map(|_| if has_gaps && s.one_in(3) { f64::NAN } else { s.float([-1.0, 1.0]).into() });
    let operands = [
        s.feed(floats(&[rows, features], data_type, input.collect())),
        integers(s, &[trees], &roots),
        integers(s, &[split_count, 4], forest.splits.as_flattened()),
        s.constant(floats(&[split_count], data_type, thresholds.collect())),
        integers(s, &[leaves], &first_targets),
        s.constant(floats(&[leaves, width], data_type, values.collect())),
    ];
    s.add(TreeEnsemble::new(targets, depth).aggregate(aggregate), &operands);
}

struct Forest {
    features: usize,
    leaves: usize,
    splits: Vec<[i32; 4]>,
}

impl Forest {
    /// Adds a tree of at most some depth, and gives its root. A deep one is uneven.
    fn grow(&mut self, s: &Sketch, depth: usize) -> i32 {
        if depth == 0 || s.one_in(12) {
            return -(s.int(1..=self.leaves) as i32);
        }
        let deep = self.grow(s, depth - 1);
        let other = if s.one_in(10) { deep } else { self.grow(s, s.int(0..=(depth - 1).min(4))) };
        let [left, right] = if s.one_in(2) { [deep, other] } else { [other, deep] };
        self.splits.push([s.int(0..=self.features - 1) as i32, left, right, s.one_in(2).into()]);
        self.splits.len() as i32 - 1
    }
}

fn integers(s: &Sketch, shape: &[usize], numbers: &[i32]) -> ValueId {
    s.constant(Tensor::from_values(shape, numbers).expect("the numbers fill the shape"))
}

fn floats(shape: &[usize], data_type: DataType, numbers: Vec<f64>) -> Tensor {
    let info = TensorInfo::new(shape, data_type).expect("the shape is small");
    let tensor = match data_type {
        DataType::F64 => Tensor::new(info, &numbers),
        _ => Tensor::from_f32(info, &Vec::from_iter(numbers.iter().map(|&number| number as f32))),
    };
    tensor.expect("the numbers fill the shape")
}
