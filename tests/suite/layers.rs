//! Imports run downward only: between the runtime's layers, and between the modules of every folder.

use std::collections::BTreeMap;
use std::path::PathBuf;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use crate::imports::{Crate, Import};
use crate::project::Project;
use crate::repository;

/// The lowest first. Beside each are the modules that it must not import even though they are below it.
const RUNTIME_LAYERS: &[(&str, &[&str])] = &[
    ("base", &[]),
    ("storage", &["::/elt_compiler"]),
    ("lake", &["::/elt_compiler"]),
    ("connect", &["::/elt_compiler"]),
    ("exec", &[]),
    ("strategy", &["exec/cluster"]),
    ("run", &["exec/cluster", "exec/fold"]),
    ("commands", &["exec/fold", "lake/table/commit", "lake/table/writer"]),
];

fn runtime() -> Vec<PathBuf> {
    vec![repository("runtime/io/src"), repository("runtime/src")]
}

fn describe(import: &Import) -> String {
    format!("{} imports {}", import.from.join("/"), import.written)
}

/// The imports that go to a higher layer, or to a module that the layer must not know.
fn forbidden_imports(imports: &[Import], layers: &[(&str, &[&str])]) -> Vec<String> {
    let height = |name: &String| {
        layers.iter().position(|(layer, _)| layer == name).unwrap_or_else(|| panic!("`{name}` is in no layer"))
    };
    let is_forbidden = |import: &&Import| {
        let Some(own) = import.from.first().map(height) else { return false };
        let target = import.to.join("/") + "/";
        import.to.first().is_some_and(|layer| layer != "::" && height(layer) > own)
            || layers[own].1.iter().any(|module| target.starts_with(&format!("{module}/")))
    };
    imports.iter().filter(is_forbidden).map(describe).collect()
}

/// The imports that form a cycle among the children of one folder. What its `mod.rs` defines counts as one more child.
fn imports_in_cycles(imports: &[Import]) -> Vec<String> {
    let mut folders = BTreeMap::<&[String], DiGraphMap<&str, &Import>>::new();
    for import in imports.iter().filter(|import| import.to.first().is_none_or(|first| first != "::")) {
        let depth = import.from.iter().zip(&import.to).take_while(|(from, to)| from == to).count();
        let [from, to] = [&import.from, &import.to].map(|path| path.get(depth).map_or("mod.rs", String::as_str));
        folders.entry(&import.from[..depth]).or_default().add_edge(from, to, import);
    }
    let mut found = Vec::new();
    for graph in folders.values() {
        for cycle in tarjan_scc(graph) {
            let inside = graph.all_edges().filter(|(from, to, _)| cycle.contains(from) && cycle.contains(to));
            found.extend(inside.map(|(_, _, import)| describe(import)));
        }
    }
    found.sort();
    found
}

#[test]
fn no_layer_of_the_runtime_imports_a_higher_one() {
    let imports = Crate::read(&runtime()).imports();
    assert_eq!(forbidden_imports(&imports, RUNTIME_LAYERS), [""; 0]);
}

#[test]
fn no_modules_import_each_other_in_a_cycle() {
    for sources in
        [vec![repository("plan/src")], vec![repository("compiler/src")], vec![repository("import/src")], runtime()]
    {
        let found = imports_in_cycles(&Crate::read(&sources).imports());
        assert!(found.is_empty(), "in {sources:?}:\n{}", found.join("\n"));
    }
}

#[test]
fn cycles_and_upward_imports_are_found_however_they_are_written() {
    let project = Project::empty();
    project.write("lib.rs", "mod high; mod low; pub use high::*;");
    project.write("high.rs", "use crate::low::Item; pub fn top() {}");
    project.write("low/mod.rs", "mod a; mod b; pub use a::Item; #[cfg(test)] mod tests { use crate::high; }");
    project.write("low/a.rs", "pub struct Item; fn f() { println!(\"{}\", super::b::g()); }");
    project.write("low/b.rs", "use super::{Item as Renamed}; pub fn g() { crate::top(); elt_compiler::compile(); }");
    let imports = Crate::read(&[project.path("")]).imports();
    assert_eq!(
        forbidden_imports(&imports, &[("low", &["::/elt_compiler"]), ("high", &[])]),
        ["low/b imports crate::top", "low/b imports elt_compiler::compile"]
    );
    assert_eq!(
        imports_in_cycles(&imports),
        [
            "high imports crate::low::Item",
            "low/a imports super::b::g",
            "low/b imports crate::top",
            "low/b imports super::Item"
        ]
    );
}
