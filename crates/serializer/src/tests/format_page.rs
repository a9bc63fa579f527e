//! Writes the tables of docs/format.md from the declarations of the layers.

use std::collections::BTreeMap;

use ulna_core::layers::fields::{Choice, Field, FieldVisitor, Kind, KindVisitor, VisitFields, visit_kinds};

use crate::stored::Stored;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/format.md");
const MARKER: &str = "<!-- The rest is generated: ULNA_UPDATE_DOCS=1 cargo test -p ulna-serializer --lib -->\n";

/// The rows of the three tables.
#[derive(Default)]
pub struct Page {
    kinds: BTreeMap<u16, &'static str>,
    records: BTreeMap<&'static str, String>,
    choices: BTreeMap<&'static str, String>,
    /// Those of the record that is being listed.
    fields: Vec<String>,
}

impl Page {
    pub fn record(&mut self, name: &'static str, list_fields: fn(&mut Self)) -> String {
        let outer = std::mem::take(&mut self.fields);
        list_fields(self);
        self.records.insert(name, std::mem::replace(&mut self.fields, outer).join("<br>"));
        name.into()
    }

    pub fn field<T: Stored>(&mut self, Field { number, name, default }: Field) {
        let kind = T::document(self);
        let default = default.map_or(String::new(), |default| format!(" = {}", readable(default, &kind)));
        self.fields.push(format!("{number} `{name}: {kind}{default}`"));
    }

    pub fn choice<T: Choice + std::fmt::Debug>(&mut self) -> String {
        let variants: Vec<_> = T::VARIANTS.iter().map(|(number, variant)| format!("{number} {variant:?}")).collect();
        self.choices.insert(T::NAME, variants.join(", "));
        T::NAME.into()
    }
}

impl<D: Kind + VisitFields<Self>> KindVisitor<D> for Page {
    fn visit(&mut self) {
        self.kinds.insert(D::NUMBER, D::NAME);
        self.record(D::NAME, D::visit_fields);
    }
}

impl<D, T: Stored> FieldVisitor<D, T> for Page {
    fn visit(&mut self, field: Field, _: fn(&D) -> &T) {
        self.field::<T>(field);
    }
}

/// A default's expression without the names of types. Compilers differ in the spaces that `stringify!` gives.
fn readable(expression: &str, kind: &str) -> String {
    let own_type = format!("{kind}::");
    let edits = [
        (".into()", ""),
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
    visit_kinds(&mut page);
    let mut text = String::from("\n| Kind | Layer | Fields |\n|---|---|---|\n");
    for (number, name) in page.kinds {
        text += &format!("| {number} | {name} | {} |\n", page.records.remove(name).unwrap());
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
