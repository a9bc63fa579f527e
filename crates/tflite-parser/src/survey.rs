//! Which operators of a model can be run, for a delegate that leaves the others to its host.

use ulna_core::{Buffer, NodeView};
use ulna_import::ParseBudget;

use crate::builder::{Builder, Frame, Translation, Value};
use crate::model::{Model, entry};
use crate::operator::Op;
use crate::{ParseError, ParserOptions, inputs, layers, signature, tensors};
use ulna_import::Result;

/// Why an operator cannot be run. Each message begins with the operator's kind.
#[derive(Debug)]
pub enum OperatorRefusal {
    /// The parser refuses it.
    Unreadable(ParseError),
    /// It becomes a layer that no backend takes.
    Declined(String),
}

/// For each operator of the first subgraph, why it cannot be run, if it cannot. The results of a refused operator count
/// as inputs, with the shapes that the file declares.
pub fn survey(
    bytes: &Buffer,
    options: &ParserOptions,
    is_taken: &dyn Fn(NodeView<'_>) -> bool,
) -> Result<Vec<Option<OperatorRefusal>>, ParseError> {
    let (model, budget) = (Model::new(bytes, &options.buffers)?, ParseBudget::new(options.limits));
    let main = &signature::entries(&model, &budget)?[0];
    let translation = Translation::new(&model, &[], &budget, options.seed)?;
    let mut builder = Builder::new(&translation);
    let inputs = inputs::add(main, &inputs::axes(main, options.dynamic), &mut builder.graph)?;
    let mut frame = Frame::new(0, model.subgraph(0)?, &inputs.into_iter().map(Value::from).collect::<Vec<_>>());

    let mut refusals = Vec::new();
    for table in frame.subgraph.operators().unwrap_or_default() {
        let (kind, first) = (model.kind(table)?, builder.graph.nodes().len());
        let outcome = if layers::is_known(kind) {
            layers::translate(kind, &mut Op { builder: &mut builder, frame: &mut frame, table })
        } else {
            Err(unsupported!("it is unknown"))
        };
        let mut added = (first..builder.graph.nodes().len()).map(|index| builder.graph.node(index));
        let refusal = match outcome {
            Err(reason) => OperatorRefusal::Unreadable(reason.within(kind).into()),
            Ok(()) if added.all(|node| !node.is_fixed() || is_taken(node)) => {
                refusals.push(None);
                continue;
            }
            Ok(()) => OperatorRefusal::Declined(format!("{kind}: no listed backend takes it")),
        };
        for tensor in table.outputs().into_iter().flatten() {
            // The readers of a tensor of an unsupported type are refused in their turn.
            if let Ok(info) = entry("tensor", frame.subgraph.tensors(), tensor).and_then(tensors::info) {
                frame.bind(tensor, builder.graph.input("", info).into());
            }
        }
        refusals.push(Some(refusal));
    }
    Ok(refusals)
}
