//! The smallest program for an AArch64 board: it uses four crates, and not `ulna`. Give it the sample model,
//! `crates/cli/sample/digits.tflite`.

use ulna_core::BackendRegistry;
use ulna_runtime::{Model, Options};
use ulna_tflite_parser::{ParserOptions, parse_file};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: minimal digits.tflite")?;
    let network = parse_file(path, &ParserOptions::default())?;
    let mut registry = BackendRegistry::new();
    registry.register(ulna_neon::Neon::new());
    let mut session = Model::compile(&network, &registry, &Options::new(["neon"]))?.session()?;

    let stroke = |at: usize| f32::from((4..24).contains(&(at / 28)) && (13..16).contains(&(at % 28)));
    session.input_mut(0)?.set_f32(&(0..28 * 28).map(stroke).collect::<Vec<_>>())?;
    session.run()?;
    println!("scores of 0 to 9: {:.1?}", session.output(0)?.to_f32());
    Ok(())
}
