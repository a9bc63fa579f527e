use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;

use ulna_core::layers::*;
use ulna_core::{Dot, Graph, Tensor};

use crate::{floats, single};

/// The lines of text that Graphviz draws, or `None` if it is not installed.
fn drawn_text(dot: &Dot<'_>) -> Option<Vec<String>> {
    let mut command = Command::new("dot");
    let child = command.arg("-Tsvg").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let Ok(mut child) = child else {
        assert!(std::env::var_os("ULNA_REQUIRE_TOOLS").is_none(), "Graphviz's dot is not installed");
        eprintln!("skipped: Graphviz's dot is not installed");
        return None;
    };
    write!(child.stdin.take().unwrap(), "{dot}").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}\n{dot}", String::from_utf8_lossy(&output.stderr));
    let entities = [
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&quot;", "\""),
        ("&#39;", "'"),
        ("&#45;", "-"),
        ("&#160;", " "),
        ("&amp;", "&"),
    ];
    let content = |line: &str| {
        let (_, content) = line.strip_prefix("<text ")?.strip_suffix("</text>")?.split_once('>')?;
        Some(entities.iter().fold(content.to_owned(), |text, (entity, plain)| text.replace(entity, plain)))
    };
    Some(String::from_utf8(output.stdout).unwrap().lines().filter_map(content).collect())
}

/// A loop that halves a state, whose result is split.
fn looping() -> Graph {
    let condition = single(Comparison::new(ComparisonOperation::Less), &[floats(&[1]), floats(&[1])]);
    let mut body = single(ElementwiseBinary::new(BinaryOperation::Div), &[floats(&[1]), floats(&[1])]);
    let constant = body.constant(Tensor::zeros(floats(&[1])).unwrap());
    body.output("", constant).unwrap();

    let mut graph = Graph::new();
    let limit = graph.input("limit", floats(&[1]));
    let state = graph.state("total", Tensor::zeros(floats(&[1])).unwrap()).unwrap();
    let results = graph.add_node("loop", While::new(condition.into(), Arc::new(body)), &[state, limit], &[]).unwrap();
    graph.update_state(state, results[0]).unwrap();
    let one = graph.constant(Tensor::zeros(floats(&[1])).unwrap());
    let sum = graph.add(ElementwiseBinary::new(BinaryOperation::Add), &[results[1], one]).unwrap();
    graph.output("sum", sum).unwrap();
    graph
}

#[test]
fn loops_states_and_backends_are_drawn() {
    let graph = looping();
    let dot = Dot::new(&graph).backends(|path| match path {
        [1] | [0, 1, 0] => Some("fast"),
        [0, 0, 0] => Some("cpu-ref"),
        _ => None,
    });
    insta::assert_snapshot!(dot);
    let Some(text) = drawn_text(&dot.brief(true)) else { return };
    assert!(
        ["body of layer 0", "BinaryOperation : Div", "BackendID : cpu-ref"]
            .iter()
            .all(|line| text.contains(&line.to_string())),
        "{text:?}"
    );
    assert!(!text.iter().any(|line| line.contains("LayerName")), "{text:?}");
}

#[test]
fn names_stay_text() {
    let plain = [
        r#"say "hi""#,
        r#""]; a -> b; x [label=""#,
        "{a|b}|{c",
        "<port> <b>bold</b>",
        "<script>alert(1)</script>",
        r"ends in \",
        r#"\" \\ \{ \| \ x"#,
        r"\N \G \E \L \l \n \r",
        "a & b &amp; &#65; &lt;",
        "two  spaces -- /* c */ // #",
        "слой 层 طبقة परत 🙂",
    ];
    let spelled = [("new\nline\r\ttab", r"new\nline\r\ttab"), ("\0\x1b\u{ffff}", r"\u{0}\u{1b}\u{ffff}")];
    let names = plain.map(|name| (name, name)).into_iter().chain(spelled);
    let mut graph = Graph::new();
    for (name, _) in names.clone() {
        let input = graph.input(name, floats(&[1]));
        let result = graph.add_node(name, StandIn::new(name.into(), vec![floats(&[1])]), &[input], &[]).unwrap();
        graph.output(name, result[0]).unwrap();
    }
    let Some(text) = drawn_text(&Dot::new(&graph).backends(|_| Some("a\"|}"))) else { return };
    let count = |line: String| text.iter().filter(|&found| *found == line).count();
    for (_, shown) in names.clone() {
        let counts = ["Name", "LayerName", "Operator"].map(|key| count(format!("{key} : {shown}")));
        assert_eq!(counts, [2, 1, 1], "{shown}: {text:#?}");
    }
    assert_eq!(count("BackendID : a\"|}".into()), names.count());
}

#[test]
fn long_names_lists_and_bundles_of_edges_are_shortened() {
    let mut graph = Graph::new();
    let input = graph.input("", floats(&[1]));
    graph.add_node(format!("first{}", "\"".repeat(50_000)), Concat::new(0), &[input; 40], &[]).unwrap();
    let Some(text) = drawn_text(&Dot::new(&graph)) else { return };
    assert!(text.iter().all(|line| line.chars().count() < 50), "{text:?}");
    assert!(["first", "…", "and 17 more", "from input 0"].iter().all(|part| text.concat().contains(part)), "{text:?}");
}
