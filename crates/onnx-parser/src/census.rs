//! Counts what a file would take once it is decoded. Two bytes of it can become a message of hundreds.

use ulna_import::{ParseBudget, Result};

/// Bounds on what a field takes in memory, with the room that its list keeps for growing.
const BYTES_PER_MESSAGE: u64 = 512;
const BYTES_PER_TEXT: u64 = 96;
const BYTES_PER_NUMBER: u64 = 16;
/// The decoder refuses a file that goes deeper.
const DEEPEST: usize = 100;

/// The messages of the schema that hold others.
#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
    Port,
    Type,
    TensorType,
    ContainerType,
    MapType,
    Shape,
}

impl Message {
    fn inner(self, field: u64) -> Option<Self> {
        use Message::*;
        Some(match (self, field) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 15) | (Attribute, 22) => SparseTensor,
            (Graph | Attribute, 5) | (SparseTensor, 1 | 2) => Tensor,
            (Graph, 11 | 12) => Port,
            (Port | MapType, 2) | (Attribute, 14) | (ContainerType, 1) => Type,
            (Type, 4 | 9) => ContainerType,
            (Type, 5) => MapType,
            (Type, 1) => TensorType,
            (TensorType, 2) => Shape,
            _ => return None,
        })
    }

    /// The memory for the contents of a field that is no message.
    fn contents(self, field: u64, bytes: &[u8]) -> u64 {
        match (self, field) {
            (Self::Tensor, 9) => 0,
            (Self::Tensor, 1 | 5 | 7 | 11) | (Self::Attribute, 8) | (Self::SparseTensor, 3) => {
                BYTES_PER_NUMBER * bytes.iter().filter(|&&byte| byte < 0x80).count() as u64
            }
            _ => bytes.len() as u64,
        }
    }
}

/// Holds a file to the limits on memory and nesting. What is malformed is left for the decoder to report.
pub fn count(file: &[u8], budget: &ParseBudget) -> Result<()> {
    count_message(Message::Model, file, budget, [0, 0])
}

/// Does that for the declaration of one value, which is decoded on demand.
pub fn count_port(bytes: &[u8], budget: &ParseBudget) -> Result<()> {
    count_message(Message::Port, bytes, budget, [0, 0])
}

fn count_message(message: Message, mut bytes: &[u8], budget: &ParseBudget, [depth, graphs]: [usize; 2]) -> Result<()> {
    let graphs = graphs + usize::from(message == Message::Graph);
    budget.nesting(graphs.saturating_sub(1), "a graph")?;
    let mut own = BYTES_PER_MESSAGE;
    while depth < DEEPEST
        && let Some((field, contents)) = next_field(&mut bytes)
    {
        match (message.inner(field), contents) {
            (Some(inner), Some(contents)) => count_message(inner, contents, budget, [depth + 1, graphs])?,
            (None, Some(contents)) => own += BYTES_PER_TEXT + message.contents(field, contents),
            (_, None) => own += BYTES_PER_NUMBER,
        }
    }
    Ok(budget.memory.hold(own, "the file's description")?)
}

/// A field's number, and its contents if it has a length.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, Option<&'a [u8]>)> {
    let key = varint(bytes)?;
    let length = match key & 7 {
        0 => varint(bytes).map(|_| 0)?,
        1 => 8,
        2 => varint(bytes)?,
        5 => 4,
        // The start and the end of a group, which the decoder skips.
        _ => 0,
    };
    let contents = bytes.split_off(..usize::try_from(length).ok()?)?;
    Some((key >> 3, (key & 7 == 2).then_some(contents)))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(bytes).ok()
}
