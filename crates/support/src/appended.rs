//! The files that come with a model: in a zip archive at the end of a `.tflite` file, or in a network's metadata.

use std::io::{Cursor, Read};

use ulna_core::Network;
use zip::ZipArchive;

use crate::Error;
use crate::error::require;

/// How the names begin under which a network's metadata has them.
pub(crate) const FILES: &str = "files/";
/// For all of a model's files together.
const MOST_UNZIPPED_BYTES: u64 = 256 << 20;

/// Copies the files that are appended to a model's file, such as labels, into its network, so that they are saved with it.
pub fn keep_appended_files(network: &mut Network, file: &[u8]) -> Result<(), Error> {
    unzip(file)?.into_iter().for_each(|(name, contents)| network.set_metadata(format!("{FILES}{name}"), contents));
    Ok(())
}

/// Each name and its contents.
pub(crate) fn unzip(file: &[u8]) -> Result<Vec<(String, Vec<u8>)>, Error> {
    let Ok(mut archive) = ZipArchive::new(Cursor::new(file)) else { return Ok(Vec::new()) };
    let (mut files, mut room) = (Vec::new(), MOST_UNZIPPED_BYTES);
    for index in 0..archive.len() {
        let Ok(entry) = archive.by_index(index) else { continue };
        let (name, mut contents) = (String::from_utf8_lossy(entry.name_raw()).into_owned(), Vec::new());
        let length = entry.take(room + 1).read_to_end(&mut contents);
        let length = length.map_err(|cause| Error::Damaged(format!("cannot unzip {name:?}: {cause}")))? as u64;
        require!(
            length <= room,
            TooLarge,
            "the model's appended files are past the limit of {} MiB",
            MOST_UNZIPPED_BYTES >> 20
        );
        room -= length;
        files.push((name, contents));
    }
    Ok(files)
}
