//! Which operators of a model can be run, for a delegate that leaves the others to its host.

use ulna_core::{Buffer, NodeView};
use ulna_import::ParseBudget;

use crate::builder::{Builder, Frame, Translation, Value};
use crate::error::Result;
use crate::inputs::DynamicAxes;
use crate::model::{Model, entry};
use crate::operator::Op;
use crate::{Error, ParserOptions, layers, signature, tensors};

/// Why a layer cannot be run, if it cannot.
type Check<'a> = &'a dyn Fn(NodeView<'_>) -> Result<(), String>;

/// For each operator of the first subgraph, why it cannot be read, or why a layer that is made of it fails `check`. The
/// results of such a one count as inputs, with the shapes that the file declares.
pub fn survey(bytes: &Buffer, options: &ParserOptions, check: Check<'_>) -> Result<Vec<Option<String>>, Error> {
    let (model, budget) = (Model::new(bytes, &options.buffers)?, ParseBudget::new(options.limits));
    let main = &signature::entries(&model, &budget)?[0];
    let translation = Translation::new(&model, &[], &budget, options.seed)?;
    let mut builder = Builder::new(&translation);
    let inputs = DynamicAxes::new(main, options.dynamic).add_inputs(main, &mut builder.graph)?;
    let mut frame = Frame::new(0, model.subgraph(0)?, &inputs.into_iter().map(Value::from).collect::<Vec<_>>());

    let mut refusals = Vec::new();
    for table in frame.subgraph.operators().unwrap_or_default() {
        let (kind, first) = (model.kind(table)?, builder.graph.nodes().len());
        let outcome = match layers::is_known(kind) {
            true => layers::translate(kind, &mut Op { builder: &mut builder, frame: &mut frame, table }),
            false => Err("it is unknown".into()),
        };
        let added = (first..builder.graph.nodes().len()).map(|index| builder.graph.node(index));
        let outcome = outcome.and_then(|()| Ok(added.filter(|node| node.is_fixed()).try_for_each(check)?));
        for tensor in table.outputs().into_iter().flatten().filter(|_| outcome.is_err()) {
            // The readers of a tensor of an unsupported type are refused in their turn.
            if let Ok(info) = entry("tensor", frame.subgraph.tensors(), tensor).and_then(tensors::info) {
                frame.bind(tensor, builder.graph.input("", info).into());
            }
        }
        refusals.push(outcome.err().map(|reason| format!("{kind}: {}", reason.message)));
    }
    Ok(refusals)
}
