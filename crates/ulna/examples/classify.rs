//! Reads a digit with the sample model, from an `ndarray` array:
//! `cargo run -p ulna --example classify crates/cli/sample/digits.tflite`

use anyhow::{Context, Result};
use ulna::ndarray::{Array3, s};

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).context("usage: classify digits.tflite")?;
    let mut image = Array3::zeros((28, 28, 1));
    image.slice_mut(s![4..24, 13..16, ..]).fill(1.0);

    let model = ulna::load(path)?;
    let mut session = model.session()?;
    session.input_mut(0)?.set_array_f32(&image)?;
    session.run()?;
    let scores = session.output(0)?.to_array_f32();

    let (digit, score) = scores.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1)).context("there are no scores")?;
    println!("an upright stroke is a {digit} ({score:.2})");
    Ok(())
}
