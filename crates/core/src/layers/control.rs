//! Layers that hold graphs, which the runtime runs, and the placeholder for layers that Ulna does not know.

use std::sync::Arc;

use super::{Infer, Inferred, Operands};
use crate::{Binding, DataType, Graph, TensorInfo};

descriptor! {
    /// Operands: one bool, then the inputs of both branches. Runs one branch and gives its outputs.
    If {
        /// What runs if the bool is true.
        1 => then_branch: Arc<Graph>,
        /// What runs if it is false.
        2 => else_branch: Arc<Graph>;
    }
}

impl Infer for If {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let (condition, inputs) = operands.inputs.split_first().ok_or("it has no condition")?;
        check_condition(condition)?;
        let then = call("then", &self.then_branch, inputs)?;
        let otherwise = call("else", &self.else_branch, inputs)?;
        check_alike("the results of the else branch", &otherwise, &then)?;
        Ok(then.into_iter().cloned().collect())
    }
}

descriptor! {
    /// Passes its operands through the body for as long as the condition holds of them.
    While {
        /// Takes the values and gives one bool.
        1 => condition: Arc<Graph>,
        /// Takes the values and gives the next ones, of the same shapes.
        2 => body: Arc<Graph>;
    }
}

impl Infer for While {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        match call("condition", &self.condition, operands.inputs)?[..] {
            [condition] => check_condition(condition)?,
            ref outputs => return Err(format!("the condition has {} outputs, not one", outputs.len())),
        }
        check_alike("the results of the body", &call("body", &self.body, operands.inputs)?, operands.inputs)?;
        Ok(operands.inputs.iter().copied().cloned().collect())
    }
}

/// The outputs of a graph that is given `arguments`.
fn call<'a>(role: &str, graph: &'a Graph, arguments: &[&TensorInfo]) -> Result<Vec<&'a TensorInfo>, String> {
    let infos = |bindings: &[Binding]| bindings.iter().map(|binding| graph.info(binding.value)).collect::<Vec<_>>();
    require!(graph.states().is_empty(), "the {role} graph has states; pass them as operands");
    check_alike(&format!("the inputs of the {role} graph"), &infos(graph.inputs()), arguments)?;
    Ok(infos(graph.outputs()))
}

fn check_alike(what: &str, found: &[&TensorInfo], expected: &[&TensorInfo]) -> Result<(), String> {
    let list = |infos: &[&TensorInfo]| infos.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let (found, expected) = (list(found), list(expected));
    require!(found == expected, "{what} are ({found}), but must be ({expected})");
    Ok(())
}

fn check_condition(condition: &TensorInfo) -> Result<(), String> {
    require!(
        condition.data_type() == DataType::Bool && condition.elements() == 1,
        "condition {condition} is not one bool"
    );
    Ok(())
}

descriptor! {
    /// An operator that Ulna does not know, with any operands. Only a backend of the user's can run it.
    StandIn {
        /// The operator's name.
        1 => operator: String,
        /// Its results.
        2 => outputs: Vec<TensorInfo>;
        /// Its options, as the model stores them.
        3 => options: Vec<u8> = Vec::new(),
    }
}

impl Infer for StandIn {
    fn infer(&self, _: &Operands<'_>) -> Inferred {
        Ok(self.outputs.clone())
    }
}
