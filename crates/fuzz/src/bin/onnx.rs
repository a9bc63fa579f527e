//! Reads an ONNX model, compiles it and runs it.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut options = ulna::onnx::ParserOptions::default();
    options.limits = ulna_fuzz::limits();
    options.stand_ins = bytes.len().is_multiple_of(3);
    if bytes.len().is_multiple_of(2) {
        options.dynamic = ulna::onnx::DynamicDimensions::Declared;
    }
    if let Ok(network) = ulna::onnx::parse(bytes.to_vec(), &options) {
        ulna_fuzz::run(&network);
    }
});
