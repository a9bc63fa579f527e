//! The driver's compiled pipelines, kept on disk.
//!
//! A file is a checksum and then the driver's data. wgpu and the driver refuse data of another version, but neither
//! notices damage.

use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::device::Gpu;

pub struct Cache {
    pub pipelines: wgpu::PipelineCache,
    folder: PathBuf,
    name: String,
    /// The driver's data, if the file had any.
    found: Option<Vec<u8>>,
}

impl Cache {
    /// The cache of this adapter in a folder, unless the device has no such thing.
    pub fn open(gpu: &Gpu, folder: &Path) -> Option<Self> {
        let name = wgpu::util::pipeline_cache_key(&gpu.device.adapter_info())?;
        if !gpu.has(wgpu::Features::PIPELINE_CACHE) {
            return None;
        }
        let file = std::fs::read(folder.join(&name)).unwrap_or_default();
        let found =
            file.split_first_chunk().filter(|(sum, data)| **sum == checksum(data)).map(|(_, data)| data.to_vec());
        let descriptor = wgpu::PipelineCacheDescriptor { label: None, data: found.as_deref(), fallback: true };
        // SAFETY: the checksum shows that these are bytes which `save` had from `get_data`.
        #[allow(unsafe_code)]
        let pipelines = unsafe { gpu.device.create_pipeline_cache(&descriptor) };
        Some(Self { pipelines, folder: folder.into(), name, found })
    }

    /// Replaces the file if there is anything new. A model runs without the file, so a failure is only logged.
    pub fn save(&self) {
        let Some(data) = self.pipelines.get_data().filter(|data| Some(data) != self.found.as_ref()) else { return };
        if let Err(error) = self.write(&data) {
            tracing::warn!("the pipeline cache in {} was not saved: {error}", self.folder.display());
        }
    }

    fn write(&self, data: &[u8]) -> io::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&checksum(data))?;
        file.write_all(data)?;
        file.persist(self.folder.join(&self.name))?;
        Ok(())
    }
}

/// Another release of Rust may hash differently, which only makes the file stale.
fn checksum(data: &[u8]) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    hasher.write(data);
    hasher.finish().to_le_bytes()
}
