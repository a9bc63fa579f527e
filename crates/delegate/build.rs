//! Keeps the library loaded for good, since its worker threads outlive a `dlclose`.

fn main() {
    if matches!(std::env::var("CARGO_CFG_TARGET_OS").as_deref(), Ok("linux" | "android")) {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
