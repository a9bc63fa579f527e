//! Reads a TFLite model, compiles it and runs it.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut options = ulna::tflite::ParserOptions::default();
    options.limits = ulna_fuzz::limits();
    if let Ok(network) = ulna::tflite::parse(bytes.to_vec(), &options) {
        ulna_fuzz::run(&network);
    }
});
