//! Lets the tensors between stages share memory, where their lives do not overlap.

use std::collections::BTreeSet;

use ulna_core::TensorInfo;
use ulna_core::dynamic::is_dynamic;

use super::{Plan, Slot};

/// Turns each result of a stage that does not outlive the run into a [`Slot::Transient`], and sizes their buffers.
pub fn share_buffers(plan: &mut Plan) {
    let last_use = last_uses(plan);
    // Size and buffer.
    let mut free = BTreeSet::new();
    for (position, stage) in plan.stages.iter().enumerate() {
        for slot in stage.outputs.clone().filter(|&slot| last_use[slot] != usize::MAX) {
            let Slot::Variable(info) = plan.slots[slot].clone() else { continue };
            // The smallest that has room, or else the largest, which grows.
            let best = free.range((nominal_bytes(&info), 0)..).next().or(free.last()).copied();
            let buffer = best.and_then(|best| free.take(&best)).map_or(plan.buffers.len(), |(_, buffer)| buffer);
            match plan.buffers.get_mut(buffer) {
                Some(largest) if nominal_bytes(largest) >= nominal_bytes(&info) => {}
                Some(largest) => *largest = info.clone(),
                None => plan.buffers.push(info.clone()),
            }
            plan.slots[slot] = Slot::Transient { info, buffer };
        }
        for slot in stage.slots().filter(|&slot| last_use[slot] == position) {
            if let Slot::Transient { buffer, .. } = plan.slots[slot] {
                free.insert((nominal_bytes(&plan.buffers[buffer]), buffer));
            }
        }
    }
}

/// Dynamic sizes count as 1. The buffers of a dynamic plan grow as it runs, so that only decides which slots share one.
fn nominal_bytes(info: &TensorInfo) -> usize {
    let elements: usize = info.shape().iter().filter(|&&size| !is_dynamic(size)).product();
    elements.saturating_mul(info.data_type().size())
}

/// For each slot, the last stage that touches it; `usize::MAX` for a result.
fn last_uses(plan: &Plan) -> Vec<usize> {
    let mut last_use = vec![0; plan.slots.len()];
    for (position, stage) in plan.stages.iter().enumerate() {
        for slot in stage.slots() {
            last_use[slot] = position;
        }
    }
    for &slot in &plan.outputs {
        last_use[slot] = usize::MAX;
    }
    last_use
}
