//! Prints the boxes that an SSD detector finds in an image. The model must end in `TFLite_Detection_PostProcess`, as
//! those of TensorFlow's Object Detection API do, or be the one that the `build_network` example saves:
//! `cargo run -p ulna --example detect patches.ulna crates/cli/sample/seven.png`

use anyhow::{Context, Result, bail};
use image::imageops::FilterType;
use ulna::{DataType, Layer, Loader};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [model, image] = &arguments[..] else { bail!("usage: detect MODEL IMAGE") };
    let (loader, image) = (Loader::new(), image::open(image)?);
    let network = loader.parse(ulna::read_file(model)?)?;

    // Converters differ in the order of a detector's outputs, so ask the graph which is which.
    let graph = network.graph();
    let last = graph.nodes().find(|node| matches!(node.layer(), Layer::DetectionPostProcess(_)));
    let results = last.map(|node| node.outputs.clone()).unwrap_or_default();
    let position = |result| graph.outputs().iter().position(|output| output.value == result);
    let positions: Vec<_> = results.into_iter().filter_map(position).collect();
    let positions: [usize; 4] = positions.try_into().ok().context("the model's outputs are not those of a detector")?;

    let mut session = loader.compile(network)?.session()?;
    let input = session.input_mut(0)?;
    let [1, height, width, 3] = *input.shape() else { bail!("the input is {}, not an image", input.info()) };
    let pixels = image.resize_exact(width as u32, height as u32, FilterType::Triangle).into_rgb8().into_raw();
    match input.data_type() {
        DataType::U8 => input.set_values(&pixels)?,
        _ => input.set_f32(&pixels.iter().map(|&pixel| f32::from(pixel) / 127.5 - 1.0).collect::<Vec<_>>())?,
    }
    session.run()?;

    let outputs: Vec<_> = session.outputs().map(|output| output.to_f32()).collect();
    let [boxes, classes, scores, count] = positions.map(|position| &outputs[position]);
    let size = [image.height() as f32, image.width() as f32];
    for found in 0..count[0] as usize {
        let [top, left, bottom, right] = [0, 1, 2, 3].map(|side| boxes[4 * found + side] * size[side % 2]);
        println!(
            "class {} ({:.2}): x {left:.0} to {right:.0}, y {top:.0} to {bottom:.0}",
            classes[found], scores[found]
        );
    }
    Ok(())
}
