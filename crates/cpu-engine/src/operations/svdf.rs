//! What an SVDF layer does after its dense layer: each filter's memory takes a new value, and is weighed over time.

use ulna_core::BackendError;

use super::{Operation, Properties, Role, same_rows};
use crate::kernels::movement::copy_evenly;
use crate::task::Task;

/// Inputs: the state, which is `memory` values for each filter, oldest first; and each filter's new value.
pub struct NextState {
    pub element_size: usize,
    pub memory: usize,
}

impl Operation for NextState {
    fn name(&self) -> String {
        "SVDF state".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Movement, self.memory, 0.05 * self.element_size as f32 + 2.0 / self.memory as f32)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let size = self.element_size;
        let state = (task.inputs)(0).bytes(task.range.clone());
        let newest = (task.inputs)(1).bytes(same_rows(task.range, self.memory, 1));
        let next = task.target.into_bytes();
        // One copy shifts all filters. What it moves from one filter into another is then overwritten.
        next[..state.len() - size].copy_from_slice(&state[size..]);
        let (first_slot, stride) = ((self.memory - 1) * size, self.memory * size);
        copy_evenly(newest, 0, (newest.len() / size, size as isize), size, &mut next[first_slot..], stride);
        Ok(())
    }
}

/// A dot product in several accumulators, which the compiler makes vectors of.
pub fn dot_f32(a: &[f32], b: &[f32]) -> f32 {
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..8 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    sums.iter().sum::<f32>() + rest
}

/// An exact dot product.
pub fn dot_i16(a: &[i16], b: &[i16]) -> i64 {
    a.iter().zip(b).map(|(&a, &b)| i64::from(i32::from(a) * i32::from(b))).sum()
}
