//! Reads an ONNX model, compiles it and runs it.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut options = ulna::onnx::ParserOptions::default();
    (options.limits, options.dynamic) = (ulna_fuzz::limits(), bytes.len().is_multiple_of(2));
    if let Ok(network) = ulna::onnx::parse(bytes.to_vec(), &options) {
        ulna_fuzz::run(&network);
    }
});
