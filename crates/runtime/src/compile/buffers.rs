//! Lets the tensors between partitions share memory, where their lives do not overlap.

use std::collections::BTreeSet;

use super::{Plan, Slot};

/// Turns each result of a stage that does not outlive the run into a [`Slot::Transient`], and sizes their buffers.
pub fn share_buffers(plan: &mut Plan) {
    let mut last_use = vec![0; plan.slots.len()];
    for (position, stage) in plan.stages.iter().enumerate() {
        stage.inputs.iter().copied().chain(stage.outputs.clone()).for_each(|slot| last_use[slot] = position);
    }
    plan.outputs.iter().for_each(|&slot| last_use[slot] = usize::MAX);

    // Size and buffer.
    let mut free = BTreeSet::new();
    for (position, stage) in plan.stages.iter().enumerate() {
        for slot in stage.outputs.clone().filter(|&slot| last_use[slot] != usize::MAX) {
            let Slot::Variable(info) = plan.slots[slot].clone() else { continue };
            // The smallest that has room, or else the largest, which grows.
            let best = free.range((info.bytes(), 0)..).next().or(free.last()).copied();
            let buffer = best.and_then(|best| free.take(&best)).map_or(plan.buffers.len(), |(_, buffer)| buffer);
            match plan.buffers.get_mut(buffer) {
                Some(largest) if largest.bytes() >= info.bytes() => {}
                Some(largest) => *largest = info.clone(),
                None => plan.buffers.push(info.clone()),
            }
            plan.slots[slot] = Slot::Transient { info, buffer };
        }
        for slot in stage.inputs.iter().copied().chain(stage.outputs.clone()).filter(|&slot| last_use[slot] == position)
        {
            if let Slot::Transient { buffer, .. } = plan.slots[slot] {
                free.insert((plan.buffers[buffer].bytes(), buffer));
            }
        }
    }
}
