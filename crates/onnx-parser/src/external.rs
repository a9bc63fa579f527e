//! Weights in files beside the model's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use ulna_core::Buffer;
use ulna_import::Result;

use crate::model::text;
use crate::schema::Entry;

pub struct ExternalData {
    model: Option<PathBuf>,
    /// Whether files are read instead of mapped.
    pub is_read: bool,
    mapped: RefCell<HashMap<String, Buffer>>,
}

impl ExternalData {
    pub fn new(model: Option<&Path>) -> Self {
        Self { model: model.map(Into::into), is_read: false, mapped: RefCell::default() }
    }

    /// The bytes to which a tensor's entries point. Without a length among those, there are `expected`.
    pub fn read(&self, entries: &[Entry], expected: usize) -> Result<Buffer> {
        let entry = |key: &str| entries.iter().rfind(|entry| entry.key == key).map(|entry| text(&entry.value));
        let number = |key: &str, default: usize| -> Result<usize> {
            let parse = |value: &str| value.parse().map_err(|_| format!("its {key} is {value:?}, which is no count"));
            Ok(entry(key).map_or(Ok(default), |value| parse(&value))?)
        };
        let location = entry("location").ok_or("its external data has no location")?;
        let (offset, length) = (number("offset", 0)?, number("length", expected)?);
        let mut mapped = self.mapped.borrow_mut();
        if !mapped.contains_key(&*location) {
            mapped.insert(location.to_string(), self.map(&location)?);
        }
        let file = &mapped[&*location];
        let refusal = || format!("{location:?} has {} bytes, too few for {length} at offset {offset}", file.len());
        Ok(file.slice(offset..offset.saturating_add(length)).ok_or_else(refusal)?)
    }

    fn map(&self, location: &str) -> Result<Buffer> {
        let unknown = || format!("its data is in {location:?}, so the model must be loaded by its path");
        let model = self.model.as_deref().ok_or_else(unknown)?;
        let outside = format!("its external data {location:?} lies outside the model's folder");
        let descends = |part: Component<'_>| matches!(part, Component::Normal(_) | Component::CurDir);
        require!(Path::new(location).components().all(descends), "{outside}");
        let real = |path: &Path| path.canonicalize().map_err(|cause| format!("cannot read {path:?}: {cause}"));
        let (folder, data) = (real(&model.with_file_name("."))?, real(&model.with_file_name(location))?);
        // In a cache such as Hugging Face's, both files are links into another folder.
        let is_beside_real_model = || real(model).is_ok_and(|model| model.parent() == data.parent());
        require!(data.starts_with(folder) || is_beside_real_model(), "{outside}");
        Ok(if self.is_read { Buffer::read(data) } else { Buffer::map(data) }.map_err(|error| error.to_string())?)
    }
}
