/// What a file is, if it is of a kind that is often taken for a model or for its weights. It follows "it is".
pub fn foreign_file(bytes: &[u8]) -> Option<&'static str> {
    if bytes.get(4..8) == Some(b"ORTM") {
        return Some("an .ort file, which only ONNX Runtime reads; use the .onnx file that it was made from");
    }
    let start = &bytes[..bytes.len().min(1024)];
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start().to_ascii_lowercase();
    if text.starts_with(b"version https://git-lfs.github.com/spec/") {
        return Some("a Git LFS pointer; `git lfs pull` fetches the file that it stands for");
    }
    // A comment or an XML declaration may come first.
    let has = |tag: &[u8]| text.windows(tag.len()).any(|window| window == tag);
    if text.starts_with(b"<") && (has(b"<!doctype html") || has(b"<html") || has(b"<head>")) {
        return Some("an HTML page; download the raw file, and not the page that shows it");
    }
    None
}
