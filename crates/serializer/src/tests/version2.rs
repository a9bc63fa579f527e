//! `version2.ulna` was saved from this network, which has all that version 2 added, and must load as it for ever.

use std::sync::Arc;

use ulna_core::DataType::{Bool, F32, I32};
use ulna_core::dynamic::{Dimension, Operation, dimensions_mut};
use ulna_core::layers::*;
use ulna_core::{Error, Graph, Network, Size, TensorInfo};

use super::{info, read};
use crate::to_bytes;

const FILE: &[u8] = include_bytes!("version2.ulna");

fn repeated(times: usize) -> Result<Arc<Graph>, Error> {
    let mut graph = Graph::new();
    let length = graph.dimension("", 1);
    let x = graph.input("", TensorInfo::sized([length], F32)?);
    let y = graph.add(Tile::new(vec![times]), &[x])?;
    graph.output("", y)?;
    Ok(graph.into())
}

/// `((length - 3) * count / 2 % 5 - length).min(count).max(0).broadcast(length)` of the first two entries. The file has
/// it as it was spelled, and not in a normal form.
fn formula(graph: &mut Graph) -> Size {
    use Dimension::{Constant, Formula};
    let entries = [
        Constant(-3),
        Formula(Operation::Add, [0, 2]),
        Formula(Operation::Mul, [3, 1]),
        Constant(2),
        Formula(Operation::Div, [4, 5]),
        Constant(5),
        Formula(Operation::Rem, [6, 7]),
        Formula(Operation::Sub, [8, 0]),
        Formula(Operation::Min, [9, 1]),
        Constant(0),
        Formula(Operation::Max, [10, 11]),
    ];
    for entry in entries {
        dimensions_mut(graph).push(entry);
    }
    dimensions_mut(graph).push(Formula(Operation::Broadcast, [12, 0]))
}

fn network() -> Result<Network, Error> {
    let mut graph = Graph::new();
    let length = graph.dimension("length", 16);
    let (x, flag) = (graph.input("x", TensorInfo::sized([length], F32)?), graph.input("flag", info(&[], Bool)));
    let count = graph.input("count", info(&[1], I32));
    let count = graph.read_sizes(count)?[0];
    let size = formula(&mut graph);
    graph.add(WriteSizes::sized(vec![2], vec![size, 7.into()]), &[])?;
    graph.add(NonZero::sized(count), &[x])?;
    graph.add_node("", Unique::new(), &[x], &[])?;
    let y = graph.add(If::new(repeated(2)?, repeated(3)?), &[flag, x])?;
    graph.output("y", y)?;
    let mut network = Network::from(graph);
    network.set_metadata("files/labels.txt", b"cat\ndog\n");
    network.set_metadata("empty", b"");
    Ok(network)
}

#[test]
fn the_file_loads_as_it_was_saved() -> Result<(), Error> {
    assert_eq!(read(FILE).unwrap(), network()?);
    assert_eq!(read(to_bytes(&network()?).unwrap()).unwrap(), network()?);
    Ok(())
}

#[test]
fn a_changed_file_is_refused_or_is_another_valid_network() {
    let mut refused = 0;
    for at in 0..FILE.len() {
        let mut changed = FILE.to_vec();
        changed[at] ^= [1, 0x80][at % 4 / 3];
        match read(changed) {
            Ok(network) => _ = read(to_bytes(&network).unwrap()).unwrap(),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > FILE.len() / 3, "only {refused} were refused");
}
