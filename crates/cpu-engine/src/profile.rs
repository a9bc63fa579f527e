//! Turns the times of a run into a profile.

use std::time::{Duration, Instant};

use ulna_core::Step;

use crate::operations::Role;
use crate::program::CpuProgram;

/// One step for each operation. `marks` are the instants between the chains, and `times` what each worker spent in each
/// operation. A chain's time is shared out among its members by those.
pub fn steps(program: &CpuProgram, marks: &[Instant], times: &[Vec<Duration>]) -> Vec<Step> {
    let busy = |member: usize| times.iter().map(|times| times[member].as_secs_f64()).sum::<f64>().max(1e-9);
    let mut steps = Vec::new();
    for (chain, marks) in program.chains.iter().zip(marks.windows(2)) {
        let total: f64 = chain.members.iter().map(|&member| busy(member)).sum();
        for (link, &member) in chain.members.iter().enumerate() {
            let op = &program.graph.ops[member];
            let read: usize = op.inputs.iter().map(|input| input.len() * input.element_type().size()).sum();
            let mut step = Step::default();
            step.layers = op.attribution.layers.to_vec();
            step.operator = op.attribution.operator;
            step.kernel = format!("{}{}", if link > 0 { "+ " } else { "" }, program.graph.name_of(member));
            step.multiply_adds = op.attribution.multiply_adds;
            step.integer = op.properties.role == Role::IntegerMultiplyAdds;
            step.bytes = (read + op.properties.weight_bytes + program.graph.output_of(member).bytes()) as u64;
            step.time = (marks[1] - marks[0]).mul_f64(busy(member) / total);
            steps.push(step);
        }
    }
    steps
}
