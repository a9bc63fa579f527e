//! A verified file, and checked ways to follow the positions in it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use flatbuffers::{Follow, Vector, VerifierOptions};
use ulna_core::Buffer;
use ulna_core::foreign_file;
use ulna_import::Result;

use crate::ParseError;
use crate::schema::{self, Builtin, Operator, Subgraph};

pub struct Model<'a> {
    bytes: &'a Buffer,
    /// See [`ParserOptions::buffers`](crate::ParserOptions::buffers).
    buffers: &'a [Buffer],
    pub root: schema::Model<'a>,
}

/// What an operator does.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind<'a> {
    Builtin(Builtin),
    Custom(&'a str),
}

impl Kind<'_> {
    /// Its name, if the parser reads it.
    pub fn known_name(self) -> Option<&'static str> {
        match self {
            Self::Builtin(builtin) => builtin.variant_name(),
            Self::Custom(name) => crate::layers::names().find(|&known| known == name),
        }
    }
}

impl fmt::Display for Kind<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Builtin(builtin) => match builtin.variant_name() {
                Some(name) => f.write_str(name),
                None => write!(f, "builtin {}", builtin.0),
            },
            Self::Custom(name) => name.escape_debug().fmt(f),
        }
    }
}

/// The entry of a list that the file may have left out.
pub fn entry<'a, T: Follow<'a> + 'a>(
    what: &str,
    list: Option<Vector<'a, T>>,
    index: impl Into<i64>,
) -> Result<T::Inner> {
    let (list, index) = (list.unwrap_or_default(), index.into());
    let found = usize::try_from(index).ok().filter(|&index| index < list.len()).map(|index| list.get(index));
    found.ok_or_else(|| format!("there is no {what} {index}, only {}", list.len()).into())
}

/// A name that the file may have left out, or may hold in another encoding than UTF-8.
pub fn text(name: Option<Vector<'_, u8>>) -> Cow<'_, str> {
    String::from_utf8_lossy(name.unwrap_or_default().bytes())
}

impl<'a> Model<'a> {
    pub fn new(bytes: &'a Buffer, buffers: &'a [Buffer]) -> Result<Self, ParseError> {
        if let Some(kind) = foreign_file(bytes) {
            return Err(not_tflite(&format!("it is {kind}")));
        }
        match bytes.get(4..8) {
            Some(b"TFL3") => {}
            Some(found) => {
                let found = found.escape_ascii();
                return Err(not_tflite(&format!("expected \"TFL3\" at byte 4, found \"{found}\"")));
            }
            None if bytes.is_empty() => return Err(not_tflite("it is empty")),
            None => return Err(not_tflite(&format!("it has only {} bytes", bytes.len()))),
        }
        // A table counts each time it is referred to, so this keeps the time linear in the size of the file.
        let max_apparent_size = bytes.len().saturating_mul(16).saturating_add(1 << 16);
        let bounds = VerifierOptions { max_apparent_size, max_tables: usize::MAX, ..VerifierOptions::default() };
        let root = schema::root_as_model_with_opts(&bounds, bytes).map_err(|fault| {
            let fault = fault.to_string();
            let cause = fault.lines().next().unwrap_or_default().trim_end_matches(['.', ' ']);
            ParseError::Damaged(format!("the model is damaged or cut off: {cause} (it has {} bytes)", bytes.len()))
        })?;
        if root.version() != 3 {
            return Err(ParseError::Unsupported(format!("expected format version 3, found {}", root.version())));
        }
        Ok(Self { bytes, buffers, root })
    }

    pub fn subgraph(&self, index: u32) -> Result<Subgraph<'a>> {
        entry("subgraph", self.root.subgraphs(), index)
    }

    pub fn kind(&self, operator: Operator<'a>) -> Result<Kind<'a>> {
        let kind = entry("operator code", self.root.operator_kinds(), operator.kind())?;
        Ok(match Builtin(kind.builtin().0.max(kind.small_builtin().into())) {
            Builtin::CUSTOM => Kind::Custom(kind.custom_name().unwrap_or("CUSTOM")),
            builtin => Kind::Builtin(builtin),
        })
    }

    /// A tensor's stored bytes, if it has any.
    pub fn blob(&self, tensor: schema::Tensor<'a>) -> Result<Option<Buffer>> {
        self.blob_at(tensor.blob())
    }

    /// The entries of the metadata whose bytes are there. No result depends on them, so the others are no error.
    pub fn metadata(&self) -> impl Iterator<Item = (Cow<'a, str>, Buffer)> {
        let entries = self.root.metadata().into_iter().flatten();
        entries.filter_map(|entry| Some((text(entry.name()), self.blob_at(entry.blob()).ok()??)))
    }

    fn blob_at(&self, index: u32) -> Result<Option<Buffer>> {
        if index == 0 {
            return Ok(None);
        }
        if let Some(buffer) = self.buffers.get(index as usize - 1) {
            return Ok(Some(buffer.clone()));
        }
        let blob = entry("buffer", self.root.blobs(), index)?;
        let (start, size) = match blob.data().map(|data| data.bytes()) {
            Some(data) if !data.is_empty() => (data.as_ptr().addr() - self.bytes.as_ptr().addr(), data.len()),
            // Converters write an offset of 1 for "none".
            _ if blob.offset() <= 1 => return Ok(None),
            _ => (blob.offset().try_into().unwrap_or(usize::MAX), blob.size().try_into().unwrap_or(usize::MAX)),
        };
        let (end, length) = (start.saturating_add(size), self.bytes.len());
        let bytes = self.bytes.slice(start..end);
        Ok(Some(bytes.ok_or_else(|| format!("its data ends at byte {end}, but the model is cut off at {length}"))?))
    }

    /// The options of a custom operator.
    pub fn custom_options(&self, operator: Operator<'a>) -> Result<&'a [u8]> {
        let inline = operator.custom_options().unwrap_or_default().bytes();
        if !inline.is_empty() || operator.custom_offset() <= 1 {
            return Ok(inline);
        }
        let (start, end) = (operator.custom_offset(), operator.custom_offset().saturating_add(operator.custom_size()));
        let length = self.bytes.len();
        require!(end <= length as u64, "its options end at byte {end}, but the model is cut off at {length}");
        Ok(&self.bytes[start as usize..end as usize])
    }

    /// The operators of some subgraphs and of all that those call.
    pub fn reachable_operators(&self, subgraphs: impl Iterator<Item = u32>) -> Result<Vec<Operator<'a>>> {
        let mut waiting = subgraphs.collect::<Vec<_>>();
        let mut seen = BTreeSet::new();
        let mut operators = Vec::new();
        while let Some(index) = waiting.pop() {
            if !seen.insert(index) {
                continue;
            }
            for operator in self.subgraph(index)?.operators().unwrap_or_default() {
                let branches =
                    operator.options_as_if_options().map(|options| [options.then_subgraph(), options.else_subgraph()]);
                let parts = operator
                    .options_as_while_options()
                    .map(|options| [options.condition_subgraph(), options.body_subgraph()]);
                waiting.extend(branches.or(parts).into_iter().flatten());
                waiting.extend(operator.options_as_call_once_options().map(|options| options.subgraph()));
                waiting.extend(
                    operator.more_options_as_composite_options().map(|options| options.decomposition_subgraph()),
                );
                operators.push(operator);
            }
        }
        Ok(operators)
    }
}

fn not_tflite(reason: &str) -> ParseError {
    ParseError::Damaged(format!("not a TFLite model: {reason}"))
}

/// The bytes of all tensors' buffers, if the file can be read.
pub fn weight_bytes(bytes: &Buffer) -> Option<u64> {
    let model = Model::new(bytes, &[]).ok()?;
    let tensors = model.root.subgraphs()?.iter().flat_map(|subgraph| subgraph.tensors().into_iter().flatten());
    let buffers: BTreeSet<_> = tensors.map(|tensor| tensor.blob()).collect();
    Some(buffers.into_iter().filter_map(|index| Some(model.blob_at(index).ok()??.len() as u64)).sum())
}
