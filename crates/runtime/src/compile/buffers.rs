//! Lets the tensors between stages share memory, where their lives do not overlap.

use ulna_core::{BufferPlan, TensorInfo};

use super::{Plan, Slot};

/// Turns each result of a stage that does not outlive the run into a [`Slot::Transient`], and sizes their buffers.
pub fn share_buffers(plan: &mut Plan) {
    let mut bytes = vec![None; plan.slots.len()];
    for slot in plan.stages.iter().flat_map(|stage| stage.outputs.clone()) {
        if let Slot::Variable(info) = &plan.slots[slot] {
            bytes[slot] = Some(nominal_bytes(info));
        }
    }
    for &slot in &plan.outputs {
        bytes[slot] = None;
    }
    let steps: Vec<Vec<_>> = plan.stages.iter().map(|stage| stage.slots().collect()).collect();
    let shared = BufferPlan::new(&bytes, &steps, &[]);

    // Buffers are numbered in the order of their first use, and each is described by its largest tensor.
    for slot in plan.stages.iter().flat_map(|stage| stage.outputs.clone()) {
        let (Some(buffer), Slot::Variable(info)) = (shared.buffers[slot], plan.slots[slot].clone()) else { continue };
        if buffer == plan.buffers.len() {
            plan.buffers.push(info.clone());
        } else if nominal_bytes(&info) > nominal_bytes(&plan.buffers[buffer]) {
            plan.buffers[buffer] = info.clone();
        }
        plan.slots[slot] = Slot::Transient { info, buffer };
    }
}

/// Dynamic sizes count as 1. The buffers of a dynamic plan grow as it runs, so that only decides which slots share one.
fn nominal_bytes(info: &TensorInfo) -> usize {
    let elements: usize = info.dims().iter().filter_map(|size| size.fixed()).product();
    elements.saturating_mul(info.data_type().size())
}
