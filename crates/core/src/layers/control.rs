//! Layers that hold graphs, which the runtime runs, and the placeholder for layers that Ulna does not know.

use std::sync::Arc;

use super::operands::{fixed, info, is_single};
use super::{Infer, Inferred, Operands};
use crate::dynamic::all_agree;
use crate::{Binding, DataType, Graph, Size, TensorInfo};

descriptor! {
    /// Operands: one bool, then the inputs of both branches. Runs one branch and gives its outputs.
    /// Those may differ in their sizes, but not in type or rank.
    If {
        /// What runs if the bool is true.
        1 => then_branch: Arc<Graph>,
        /// What runs if it is false.
        2 => else_branch: Arc<Graph>;
        /// The results' shapes, if one is dynamic. The graph fills them in.
        3 => shapes: Option<Vec<Vec<Size>>> = None,
    }
}

impl Infer for If {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let (condition, inputs) = operands.inputs.split_first().ok_or("it has no condition")?;
        check_condition(condition)?;
        let then = call("then", &self.then_branch, inputs)?;
        let otherwise = call("else", &self.else_branch, inputs)?;
        check_alike("the results of the else branch", &otherwise, &then, |a, b| a.len() == b.len())?;
        results(operands, &self.shapes, &then, |position, axis| {
            let [a, b] = [(&self.then_branch, &then), (&self.else_branch, &otherwise)]
                .map(|(graph, outputs)| seen_from_outside(graph, outputs[position].dims()[axis], inputs));
            if a == b { a } else { None }
        })
    }
}

descriptor! {
    /// Passes its operands through the body for as long as the condition holds of them.
    While {
        /// Takes the values and gives one bool.
        1 => condition: Arc<Graph>,
        /// Takes the values and gives the next ones. A size may change where the input's dimension is dynamic.
        2 => body: Arc<Graph>;
        /// The results' shapes, if one is dynamic. The graph fills them in.
        3 => shapes: Option<Vec<Vec<Size>>> = None,
    }
}

impl Infer for While {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        match call("condition", &self.condition, operands.inputs)?[..] {
            [condition] => check_condition(condition)?,
            ref outputs => return Err(format!("the condition has {} outputs, not one", outputs.len()).into()),
        }
        let (before, after) = (infos(&self.body, self.body.inputs()), call("body", &self.body, operands.inputs)?);
        check_alike("the results of the body", &after, &before, all_agree)?;
        results(operands, &self.shapes, operands.inputs, |position, axis| {
            let [first, before, after] = [operands.inputs, &before, &after].map(|infos| infos[position].dims()[axis]);
            if before.is_dynamic() { (before == after).then_some(first) } else { Some(before) }
        })
    }
}

/// Results with the encodings and ranks of `like`. Their shapes are those that were `kept`, or else each size is what
/// `known` says of its result and axis, or else it is measured.
fn results(
    operands: &Operands<'_>,
    kept: &Option<Vec<Vec<Size>>>,
    like: &[&TensorInfo],
    known: impl Fn(usize, usize) -> Option<Size>,
) -> Inferred {
    let result = |(position, like): (usize, &&TensorInfo)| {
        let kept = kept.as_ref().and_then(|shapes| shapes.get(position)).filter(|kept| kept.len() == like.rank());
        let size = |axis: usize| match kept.map(|kept| kept[axis]).filter(|size| size.is_dynamic()) {
            Some(size) => size,
            None => known(position, axis).unwrap_or_else(|| operands.measured()),
        };
        info((0..like.rank()).map(size).collect::<Vec<_>>(), like.encoding().clone())
    };
    like.iter().enumerate().map(result).collect()
}

/// A size within a graph as its caller knows it: if it is fixed, or is that of an argument.
fn seen_from_outside(graph: &Graph, size: Size, arguments: &[&TensorInfo]) -> Option<Size> {
    let passed = |(input, argument): (&Binding, &&TensorInfo)| {
        graph.info(input.value).dims().iter().position(|&inner| inner == size).map(|axis| argument.dims()[axis])
    };
    if size.is_dynamic() { graph.inputs().iter().zip(arguments).find_map(passed) } else { Some(size) }
}

fn infos<'a>(graph: &'a Graph, bindings: &[Binding]) -> Vec<&'a TensorInfo> {
    bindings.iter().map(|binding| graph.info(binding.value)).collect()
}

/// The outputs of a graph that is given `arguments`.
fn call<'a>(role: &str, graph: &'a Graph, arguments: &[&TensorInfo]) -> Result<Vec<&'a TensorInfo>, String> {
    require!(graph.states().is_empty(), "the {role} graph has states; pass them as operands");
    check_alike(&format!("the inputs of the {role} graph"), &infos(graph, graph.inputs()), arguments, all_agree)?;
    Ok(infos(graph, graph.outputs()))
}

fn check_alike(
    what: &str,
    found: &[&TensorInfo],
    expected: &[&TensorInfo],
    shapes_suit: fn(&[Size], &[Size]) -> bool,
) -> Result<(), String> {
    let suits =
        |(a, b): (&&TensorInfo, &&TensorInfo)| a.data_type() == b.data_type() && shapes_suit(&a.dims(), &b.dims());
    let list = |infos: &[&TensorInfo]| infos.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let alike = found.len() == expected.len() && found.iter().zip(expected).all(suits);
    require!(alike, "{what} are ({}), but must be ({})", list(found), list(expected));
    Ok(())
}

fn check_condition(condition: &TensorInfo) -> Result<(), String> {
    require!(condition.data_type() == DataType::Bool && is_single(condition), "condition {condition} is not one bool");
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
        self.outputs.iter().try_for_each(|output| fixed("result", output).map(drop))?;
        Ok(self.outputs.clone())
    }
}
