//! A model's bytes, and the files beside it that hold its weights.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use ulna_core::{Buffer, FileAccess, foreign_file};

use crate::{Cause, Reason, Result};

/// The contents of a model's file, and access to its external data. Plain bytes convert to one that has no such access.
///
/// Each external file is opened once for a value and its clones, so every reading of the model sees the same weights.
#[derive(Clone)]
pub struct ModelData {
    /// The contents of the model's own file.
    pub bytes: Buffer,
    folder: Option<Arc<Folder>>,
}

struct Folder {
    /// The path of the model's own file.
    model: PathBuf,
    access: FileAccess,
    opened: Mutex<Opened>,
}

#[derive(Default)]
struct Opened {
    /// The contents, or why there are none.
    by_location: HashMap<String, Result<Buffer>>,
    /// Many locations can spell one path, which must not be copied for each.
    by_path: HashMap<PathBuf, Buffer>,
}

impl<T: Into<Buffer>> From<T> for ModelData {
    fn from(bytes: T) -> Self {
        Self { bytes: bytes.into(), folder: None }
    }
}

impl ModelData {
    /// Opens a model's file. Its external data will be opened in the same way, when it is first read.
    pub fn open(path: impl AsRef<Path>, access: FileAccess) -> io::Result<Self> {
        Ok(Self::at(Buffer::open(&path, access)?, path.as_ref(), access))
    }

    /// The contents of the file at a path. External data is read from that folder, and from nowhere else.
    pub fn at(bytes: Buffer, path: &Path, access: FileAccess) -> Self {
        // The process may change its folder later. A path that has no absolute form cannot be opened either.
        let model = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Self { bytes, folder: Some(Arc::new(Folder { model, access, opened: Mutex::default() })) }
    }

    /// Where the model's file is and how its external data is opened, if that is known.
    pub fn origin(&self) -> Option<(&Path, FileAccess)> {
        self.folder.as_deref().map(|folder| (&*folder.model, folder.access))
    }

    /// The contents of the external file that the model names by a relative `location`.
    pub fn external(&self, location: &str) -> Result<Buffer> {
        let Some(folder) = &self.folder else {
            let message = format!("its data is in {location:?}, so the model must be loaded by its path");
            return Err(Reason { message, cause: Cause::Options });
        };
        let mut opened = folder.opened.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = opened.by_location.get(location) {
            return known.clone();
        }
        let file = folder.open(location, &mut opened.by_path);
        opened.by_location.insert(location.into(), file.clone());
        file
    }
}

impl fmt::Debug for ModelData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelData").field("bytes", &self.bytes.len()).field("origin", &self.origin()).finish()
    }
}

impl Folder {
    fn open(&self, location: &str, by_path: &mut HashMap<PathBuf, Buffer>) -> Result<Buffer> {
        let path = self.resolve(location)?;
        if let Some(known) = by_path.get(&path) {
            return Ok(known.clone());
        }
        let file = Buffer::open(&path, self.access)?;
        if let Some(kind) = foreign_file(&file) {
            return Err(format!("its external data {location:?} is {kind}").into());
        }
        by_path.insert(path, file.clone());
        Ok(file)
    }

    fn resolve(&self, location: &str) -> Result<PathBuf> {
        let outside = format!("its external data {location:?} lies outside the model's folder");
        let mut parts = Path::new(location).components();
        require!(parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)), "{outside}");
        let folder = real_path(&self.model.with_file_name("."))?;
        let data = real_path(&self.model.with_file_name(location))?;
        if !data.starts_with(folder) {
            // In a cache such as Hugging Face's, both files are links into another folder.
            require!(real_path(&self.model).is_ok_and(|model| model.parent() == data.parent()), "{outside}");
        }
        Ok(data)
    }
}

fn real_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(|cause| Reason::from(cause).within(format_args!("cannot read {path:?}")))
}
