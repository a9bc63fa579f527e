//! Prints what an SSD or YOLO detector finds in an image. One is saved by `ulna`'s example `build_network`:
//! `cargo run -p ulna-support --example detect patches.ulna crates/cli/sample/seven.png`

use anyhow::{Context, Result, bail};
use ulna_support::{Detector, ImageInput, Metadata};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [model, image] = &arguments[..] else { bail!("usage: detect MODEL IMAGE") };
    let (loader, file, image) =
        (ulna::Loader::new().dynamic_shapes(true), ulna::read_file(model)?, ulna_support::open_image(image)?);
    let network = loader.parse(file.clone())?;
    let metadata = Metadata::read(&network, &file);

    let mut session = loader.compile(network)?.session()?;
    let port = session.signature().inputs.first().context("the model has no input")?;
    let dynamic: Vec<_> = port.dimensions.iter().map(Option::is_some).collect();
    let size = metadata.inputs[0].size.unwrap_or([image.width() as usize, image.height() as usize]);
    let input = ImageInput::dynamic(&port.info, &dynamic, size)?;
    session.set_input(0, input.tensor(&image, metadata.inputs[0].normalization.as_ref())?)?;
    session.run()?;

    let outputs: Vec<_> = session.outputs().collect();
    let found = Detector::default().detections(&outputs, &metadata, input.size());
    for detection in found.context("the model's outputs are not those of a detector")? {
        let size = [image.width() as f32, image.height() as f32];
        let [left, top, right, bottom] = [0, 1, 2, 3].map(|side| detection.bounds[side] * size[side % 2]);
        let name = detection.label.unwrap_or_else(|| format!("class {}", detection.class));
        println!("{name} ({:.2}): x {left:.0} to {right:.0}, y {top:.0} to {bottom:.0}", detection.score);
    }
    Ok(())
}
