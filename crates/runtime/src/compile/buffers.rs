//! Lets the tensors between partitions share memory, where their lives do not overlap.

use std::collections::{BTreeSet, HashMap};

use super::{Action, Plan, Slot};

/// Turns each result of a stage that does not outlive the run into a [`Slot::Transient`], and sizes their buffers.
pub fn share_buffers(plan: &mut Plan) {
    let last_use = last_uses(plan);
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
        for slot in stage.slots().filter(|&slot| last_use[slot] == position) {
            if let Slot::Transient { buffer, .. } = plan.slots[slot] {
                free.insert((plan.buffers[buffer].bytes(), buffer));
            }
        }
    }
}

/// The same for a dynamic plan, in which only slots of one shape and type are known to need the same room.
pub fn share_equal_buffers(plan: &mut Plan) {
    let mut last_use = last_uses(plan);
    let mut free: HashMap<_, Vec<usize>> = HashMap::new();
    for (position, stage) in plan.stages.iter().enumerate() {
        for slot in stage.outputs.clone().filter(|&slot| last_use[slot] != usize::MAX) {
            let info = plan.slots[slot].info().clone();
            let buffer = free.get_mut(&(info.shape(), info.data_type())).and_then(Vec::pop).unwrap_or_else(|| {
                plan.buffers.push(info.clone());
                plan.buffers.len() - 1
            });
            plan.slots[slot] = Slot::Transient { info, buffer };
        }
        for slot in stage.slots() {
            if let Slot::Transient { info, buffer } = &plan.slots[slot]
                && last_use[slot] == position
            {
                free.entry((info.shape(), info.data_type())).or_default().push(*buffer);
                // A stage may read a slot twice.
                last_use[slot] = usize::MAX;
            }
        }
    }
}

/// Has the first segment that touches a slot, or its buffer, count that memory.
pub fn count_each_once(plan: &mut Plan) {
    let mut is_counted = vec![false; plan.slots.len() + plan.buffers.len()];
    for stage in plan.stages.iter_mut().filter(|stage| matches!(stage.action, Action::Segment(_))) {
        for slot in Vec::from_iter(stage.slots()) {
            let memory = match plan.slots[slot] {
                Slot::Transient { buffer, .. } => plan.slots.len() + buffer,
                _ => slot,
            };
            stage.counted_earlier.push(std::mem::replace(&mut is_counted[memory], true));
        }
    }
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
