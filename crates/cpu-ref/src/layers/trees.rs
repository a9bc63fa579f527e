use ulna_core::layers::{TreeAggregate, TreeEnsemble};
use ulna_core::{BackendError, DataType, Tensor, TensorInfo};

use crate::Result;
use crate::values::from_doubles;

pub fn tree_ensemble(layer: &TreeEnsemble, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let (features, width) = (inputs[0].shape()[1], inputs[5].shape()[1]);
    layer.check_tables(features, std::array::from_fn(|table| inputs[1 + table])).map_err(BackendError::new)?;
    let (input, roots, splits) = (inputs[0].to_f64(), inputs[1].to_i64(), inputs[2].to_i64());
    let (thresholds, first_targets, values) = (inputs[3].to_f64(), inputs[4].to_i64(), inputs[5].to_f64());

    let is_sum = layer.aggregate == TreeAggregate::Sum;
    let mut scores = vec![if is_sum { 0.0 } else { f64::NAN }; output.elements()];
    for (row, scores) in scores.chunks_mut(layer.targets).enumerate() {
        for &root in &roots {
            let leaf = find_leaf(&input[row * features..], root, splits.as_chunks().0, &thresholds);
            let scores = &mut scores[first_targets[leaf] as usize..];
            for (score, &value) in scores.iter_mut().zip(&values[leaf * width..][..width]) {
                *score = match layer.aggregate {
                    TreeAggregate::Min => score.min(value),
                    TreeAggregate::Max => score.max(value),
                    // Votes are often tied, and then the rounding of each sum decides the label.
                    _ if output.data_type() == DataType::F32 => f64::from(*score as f32 + value as f32),
                    _ => *score + value,
                };
            }
        }
    }
    from_doubles(output, scores.into_iter().map(|score| if score.is_nan() && !is_sum { 0.0 } else { score }))
}

fn find_leaf(row: &[f64], root: i64, splits: &[[i64; 4]], thresholds: &[f64]) -> usize {
    let mut node = root;
    while let Ok(split) = usize::try_from(node) {
        let [feature, left, right, nan_goes_left] = splits[split];
        let value = row[feature as usize];
        let goes_left = if value.is_nan() { nan_goes_left == 1 } else { value <= thresholds[split] };
        node = if goes_left { left } else { right };
    }
    (-1 - node) as usize
}
