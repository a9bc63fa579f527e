//! Writes the tables of docs/format.md from the declarations of the layers.

use std::collections::BTreeMap;

use super::STORED_KINDS;
use super::stored::Stored;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/format.md");
const MARKER: &str = "<!-- The rest is generated: ULNA_UPDATE_DOCS=1 cargo test -p ulna-core --lib -->\n";

/// The fields of each record and the values of each choice, by name.
#[derive(Default)]
pub struct Page {
    records: BTreeMap<&'static str, String>,
    choices: BTreeMap<&'static str, String>,
}

impl Page {
    pub fn descriptor(&mut self, name: &'static str, fields: fn(&mut Self) -> Vec<String>) -> String {
        let fields = fields(self).join("<br>");
        self.records.insert(name, fields);
        name.into()
    }

    pub fn field<T: Stored>(&mut self, number: u16, name: &str, default: Option<&str>) -> String {
        let kind = T::document(self);
        let default = default.map_or(String::new(), |default| format!(" = {}", readable(default, &kind)));
        format!("{number} `{name}: {kind}{default}`")
    }

    pub fn choice(&mut self, name: &'static str, values: &[(u16, &str)]) -> String {
        let values: Vec<_> = values.iter().map(|(number, value)| format!("{number} {value}")).collect();
        self.choices.insert(name, values.join(", "));
        name.into()
    }
}

/// A default's expression without the names of types. Compilers differ in the spaces that `stringify!` gives.
fn readable(expression: &str, kind: &str) -> String {
    let own_type = format!("{kind}::");
    let edits = [
        ("Activation::new(ActivationFunction::TanH)", "TanH"),
        ("iffunction==ActivationFunction::TanH{1.0}else{0.0}", "1.0 for TanH, else 0.0"),
        ("Vec::new()", "[]"),
        (&own_type, ""),
    ];
    let compact = expression.replace(char::is_whitespace, "").replace(';', "; ").replace(',', ", ");
    edits.into_iter().fold(compact, |text, (old, new)| text.replace(old, new))
}

fn tables() -> String {
    let mut page = Page::default();
    let kinds: BTreeMap<_, _> = STORED_KINDS.iter().map(|(number, document)| (number, document(&mut page))).collect();
    let mut text = String::from("\n| Kind | Layer | Fields |\n|---|---|---|\n");
    for (number, name) in kinds {
        text += &format!("| {number} | {name} | {} |\n", page.records.remove(&*name).unwrap());
    }
    for (heading, rows) in [("Record | Fields", page.records), ("Choice | Values", page.choices)] {
        text += &format!("\n| {heading} |\n|---|---|\n");
        text.extend(rows.iter().map(|(name, row)| format!("| {name} | {row} |\n")));
    }
    text
}

#[test]
fn the_page_is_current() {
    let page = std::fs::read_to_string(PATH).unwrap().replace("\r\n", "\n");
    let expected = format!("{}{MARKER}{}", page.split_once(MARKER).expect("the page has the marker").0, tables());
    if std::env::var_os("ULNA_UPDATE_DOCS").is_some() {
        return std::fs::write(PATH, expected).unwrap();
    }
    assert!(page == expected, "docs/format.md is out of date; set ULNA_UPDATE_DOCS=1 to rewrite it");
}
