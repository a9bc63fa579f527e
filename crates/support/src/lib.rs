//! What an application does around a run: from an image to a tensor, and from outputs to classes, boxes, keypoints or a
//! mask. The `ulna` command is built on it.
//!
//! ```
//! use ulna_support::{ImageInput, Metadata};
//!
//! # let [model, photo] = ["digits.tflite", "seven.png"].map(|name| format!("{}/../cli/sample/{name}", env!("CARGO_MANIFEST_DIR")));
//! let (loader, file) = (ulna::Loader::new(), ulna::read_file(model)?);
//! let network = loader.parse(file.clone())?;
//! let metadata = Metadata::read(&network, &file);
//! let mut session = loader.compile(network)?.session()?;
//!
//! let input = ImageInput::new(&session.signature().inputs[0].info)?;
//! let image = ulna_support::open_image(photo)?;
//! session.set_input(0, input.tensor(&image, metadata.inputs[0].normalization.as_ref())?)?;
//! session.run()?;
//!
//! let best = ulna_support::best_classes(session.output(0)?)[0];
//! let names = metadata.class_names(0, 10).expect("the model has labels");
//! assert_eq!(names[best.class], "seven");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(clippy::disallowed_methods)]

#[cfg(doctest)]
#[doc = include_str!("../../../docs/applications.md")]
mod applications_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
mod readme {}

mod appended;
mod classes;
mod detections;
mod error;
mod images;
mod keypoints;
mod labels;
mod masks;
mod metadata;
#[rustfmt::skip]
#[allow(unsafe_code, warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod metadata_generated;
mod normalization;
mod roles;
#[cfg(test)]
mod tests;
mod tflite;
mod yolo;

pub use appended::keep_appended_files;
pub use classes::{Scored, best_classes, class_count};
pub use detections::{Detection, Detector};
pub use error::Error;
pub use image;
pub use images::{ImageInput, decode_image, open_image};
pub use keypoints::{Keypoint, Keypoints};
pub use labels::Labels;
#[doc(hidden)]
pub use labels::read_text;
pub use masks::Mask;
pub use metadata::{Metadata, Role, TensorMetadata};
pub use normalization::Normalization;
