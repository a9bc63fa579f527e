//! Weights in files beside the model's.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ulna_core::Buffer;
use ulna_core::foreign_file;
use ulna_import::{Cause, Reason, Result};

use crate::ParserOptions;
use crate::model::text;
use crate::schema::{Attribute, Entry, Graph, SparseTensor, Tensor};

/// The files of one model's external data, as they were when it was first read. Its clones share them.
#[derive(Clone, Debug, Default)]
pub struct ExternalFiles(Arc<Mutex<Opened>>);

#[derive(Debug, Default)]
struct Opened {
    /// The contents, or why there are none.
    by_location: HashMap<String, Result<Buffer>>,
    /// Many locations can spell one path, which must not be copied for each.
    by_path: HashMap<PathBuf, Buffer>,
}

#[derive(Default)]
pub struct ExternalData {
    model: Option<PathBuf>,
    is_read: bool,
    is_mapped: bool,
    files: ExternalFiles,
}

impl ExternalData {
    pub fn new(options: &ParserOptions) -> Self {
        Self {
            model: options.path.clone(),
            is_read: options.read_external_data,
            is_mapped: options.map_external_data,
            files: options.external_files.clone().unwrap_or_default(),
        }
    }

    /// The bytes to which a tensor's entries point. Without a length among those, there are `expected`.
    pub fn read(&self, entries: &[Entry], expected: usize) -> Result<Buffer> {
        let location = entry(entries, "location").ok_or("its external data has no location")?;
        let offset = count(entries, "offset", 0)?;
        let length = count(entries, "length", expected)?;
        let file = self.file(&location)?;
        let refusal = || format!("{location:?} has {} bytes, too few for {length} at offset {offset}", file.len());
        Ok(file.slice(offset..offset.saturating_add(length)).ok_or_else(refusal)?)
    }

    /// Opens the files of a graph's tensors, and of those in its branches and loops.
    pub fn open_graph(&self, graph: &Graph) {
        graph.initializers.iter().for_each(|tensor| self.open_tensor(tensor));
        graph.sparse_initializers.iter().for_each(|tensor| self.open_sparse(tensor));
        graph.nodes.iter().flat_map(|node| &node.attributes).for_each(|attribute| self.open_attribute(attribute));
    }

    pub fn open_attribute(&self, attribute: &Attribute) {
        attribute.tensor.iter().for_each(|tensor| self.open_tensor(tensor));
        attribute.sparse_tensor.iter().for_each(|tensor| self.open_sparse(tensor));
        attribute.graph.iter().for_each(|graph| self.open_graph(graph));
    }

    fn open_sparse(&self, sparse: &SparseTensor) {
        sparse.values.iter().chain(&sparse.indices).for_each(|tensor| self.open_tensor(tensor));
    }

    fn open_tensor(&self, tensor: &Tensor) {
        if tensor.is_external
            && let Some(location) = entry(&tensor.external, "location")
        {
            // A failure is kept, and reported if the tensor is ever read.
            let _ = self.file(&location);
        }
    }

    fn file(&self, location: &str) -> Result<Buffer> {
        let mut opened = self.files.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = opened.by_location.get(location) {
            return known.clone();
        }
        let file = self.open(location, &mut opened.by_path);
        opened.by_location.insert(location.into(), file.clone());
        file
    }

    fn open(&self, location: &str, by_path: &mut HashMap<PathBuf, Buffer>) -> Result<Buffer> {
        let path = self.resolve(location)?;
        if let Some(known) = by_path.get(&path) {
            return Ok(known.clone());
        }
        let file = match (self.is_read, self.is_mapped) {
            (true, _) => Buffer::read(&path),
            (false, true) => Buffer::map(&path),
            (false, false) => Buffer::snapshot(&path),
        };
        let file = file?;
        if let Some(kind) = foreign_file(&file) {
            return Err(format!("its external data {location:?} is {kind}").into());
        }
        by_path.insert(path, file.clone());
        Ok(file)
    }

    fn resolve(&self, location: &str) -> Result<PathBuf> {
        let unknown = || Reason {
            message: format!("its data is in {location:?}, so the model must be loaded by its path"),
            cause: Cause::Options,
        };
        let model = self.model.as_deref().ok_or_else(unknown)?;
        let outside = format!("its external data {location:?} lies outside the model's folder");
        let descends = |part: Component<'_>| matches!(part, Component::Normal(_) | Component::CurDir);
        require!(Path::new(location).components().all(descends), "{outside}");
        let real = |path: &Path| {
            path.canonicalize().map_err(|cause| Reason::from(cause).within(format_args!("cannot read {path:?}")))
        };
        let (folder, data) = (real(&model.with_file_name("."))?, real(&model.with_file_name(location))?);
        // In a cache such as Hugging Face's, both files are links into another folder.
        let is_beside_real_model = || real(model).is_ok_and(|model| model.parent() == data.parent());
        require!(data.starts_with(folder) || is_beside_real_model(), "{outside}");
        Ok(data)
    }
}

fn entry<'a>(entries: &'a [Entry], key: &str) -> Option<Cow<'a, str>> {
    entries.iter().rfind(|entry| entry.key == key).map(|entry| text(&entry.value))
}

fn count(entries: &[Entry], key: &str, default: usize) -> Result<usize> {
    let Some(value) = entry(entries, key) else { return Ok(default) };
    Ok(value.parse().map_err(|_| format!("its {key} is {value:?}, which is no count"))?)
}
