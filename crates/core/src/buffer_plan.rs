//! Lets tensors take turns in whole buffers, where their lifetimes do not overlap.

use std::collections::BTreeSet;

/// Which buffer holds each tensor of a list of steps.
///
/// ```
/// use ulna_core::BufferPlan;
///
/// // Each step reads one tensor and writes the next, so the third can follow the first.
/// let plan = BufferPlan::new(&[Some(40), Some(10), Some(50)], &[vec![0, 1], vec![1, 2]], &[2]);
/// assert_eq!(plan.buffers, [Some(0), Some(1), Some(0)]);
/// assert_eq!(plan.sizes, [50, 10]);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BufferPlan {
    /// The bytes of each buffer.
    pub sizes: Vec<usize>,
    /// The buffer of each tensor that needs one and that a step uses.
    pub buffers: Vec<Option<usize>>,
}

impl BufferPlan {
    /// `bytes` has the size of each tensor, or `None` for one that lies elsewhere. Each step lists the tensors that it reads
    /// or writes. A tensor lives from its first step to its last, or to the end if it is `kept`.
    pub fn new(bytes: &[Option<usize>], steps: &[Vec<usize>], kept: &[usize]) -> Self {
        let mut last_use = vec![0; bytes.len()];
        for (time, step) in steps.iter().enumerate() {
            for &tensor in step {
                last_use[tensor] = time;
            }
        }
        for &tensor in kept {
            last_use[tensor] = usize::MAX;
        }

        let mut plan = Self { sizes: Vec::new(), buffers: vec![None; bytes.len()] };
        let mut free = BTreeSet::new();
        for (time, step) in steps.iter().enumerate() {
            for &tensor in step {
                if let (Some(bytes), None) = (bytes[tensor], plan.buffers[tensor]) {
                    plan.buffers[tensor] = Some(plan.take(bytes, &mut free));
                }
            }
            for &tensor in step {
                if let Some(buffer) = plan.buffers[tensor]
                    && last_use[tensor] == time
                {
                    free.insert((plan.sizes[buffer], buffer));
                }
            }
        }
        plan
    }

    /// The smallest free buffer that has room, or else the largest, which grows. `free` holds sizes and buffers.
    fn take(&mut self, bytes: usize, free: &mut BTreeSet<(usize, usize)>) -> usize {
        let Some(&(size, buffer)) = free.range((bytes, 0)..).next().or(free.last()) else {
            self.sizes.push(bytes);
            return self.sizes.len() - 1;
        };
        free.remove(&(size, buffer));
        self.sizes[buffer] = size.max(bytes);
        buffer
    }
}
