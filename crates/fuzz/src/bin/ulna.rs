//! Reads a `.ulna` file, compiles it and runs it.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(network) = ulna::serializer::read(bytes.to_vec(), &ulna_fuzz::limits()) {
        ulna_fuzz::run(&network);
    }
});
