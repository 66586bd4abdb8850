//! The text of each rule as its author wrote it. It comes from the project's files, since the plan has only the
//! compiled steps.

use std::collections::{BTreeMap, BTreeSet};

use elt::SourceFile;
use elt_compiler::internal::syntax::{Declaration, DeclarationKind, Statement, StatementKind, is_word_part, parse};
use elt_plan::without_credentials;
use serde::Serialize;

/// A rule, a list of steps, a function or a `.sql` file.
#[derive(Serialize)]
pub(super) struct Written {
    /// Such as `marts/sales.elt:12`.
    place: String,
    text: String,
    /// The keys of the steps, functions and files that it names.
    uses: Vec<String>,
}

/// The keys are `rule NAME`, `steps NAME`, `function NAME` and `file PATH`.
pub(super) fn read(files: &[SourceFile]) -> BTreeMap<String, Written> {
    let mut all = BTreeMap::new();
    for file in files {
        let (path, text) = (file.path(), file.text());
        if file.is_sql() {
            let written = Written { place: path.to_owned(), text: with_safe_comments(text), uses: Vec::new() };
            all.insert(format!("file {path}"), written);
        }
        if !path.ends_with(".elt") {
            continue;
        }
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        for declaration in &parse(text, 0).declarations {
            let (key, statements) = match &declaration.kind {
                DeclarationKind::Rule { name, body, .. } => (format!("rule {}", name.full()), &body.statements[..]),
                DeclarationKind::Steps { name, body } => (format!("steps {}", name.value), &body.statements[..]),
                DeclarationKind::Function { name, .. } => (function_key(&name.value), &[][..]),
                _ => continue,
            };
            let line = line_ends.partition_point(|&end| end < declaration.span.start) + 1;
            let written = Written {
                place: format!("{path}:{line}"),
                text: with_safe_comments(&without_publish_options(text, declaration, statements)),
                uses: statements.iter().filter_map(used_key).collect(),
            };
            all.insert(key, written);
        }
    }
    let functions: BTreeSet<String> = all.keys().filter(|key| key.starts_with("function ")).cloned().collect();
    for written in all.values_mut() {
        let called = written.text.split_inclusive('(').filter_map(|part| {
            let before = part.strip_suffix('(')?.trim_end();
            before.rsplit(|character| !is_word_part(character)).next().map(function_key)
        });
        written.uses.extend(called.filter(|key| functions.contains(key)).collect::<BTreeSet<_>>());
    }
    all
}

fn function_key(name: &str) -> String {
    format!("function {}", name.to_lowercase())
}

fn used_key(statement: &Statement) -> Option<String> {
    match &statement.kind {
        StatementKind::Use(name) => Some(format!("steps {}", name.value)),
        StatementKind::SqlFile(path) => {
            Some(format!("file {}", path.value.split('/').filter(|part| *part != ".").collect::<Vec<_>>().join("/")))
        }
        _ => None,
    }
}

/// The options of a `publish` are left out, because `after` is SQL for the sink and may contain a credential.
fn without_publish_options(text: &str, declaration: &Declaration, statements: &[Statement]) -> String {
    // The first line keeps its indentation, so that it lines up with the others.
    let mut start = text[..declaration.span.start].trim_end_matches([' ', '\t']).len();
    let mut shown = String::new();
    for statement in statements {
        if let StatementKind::Publish { target, options, .. } = &statement.kind {
            shown += &text[start..target.span.start];
            shown += &format!("'{}'", without_credentials(&target.value).replace('\'', "''"));
            start = target.span.end;
            if options.end > start {
                shown += " { … }";
                start = options.end;
            }
        }
    }
    shown + &text[start..declaration.span.end]
}

/// Removes the user, password and query of each URL in a comment.
fn with_safe_comments(mut rest: &str) -> String {
    const DELIMITERS: [(&str, &str); 4] = [("'", "'"), ("\"", "\""), ("--", "\n"), ("/*", "*/")];
    let mut shown = String::new();
    while let Some((start, (open, close))) = rest
        .match_indices(['\'', '"', '-', '/'])
        .find_map(|(start, _)| Some((start, DELIMITERS.into_iter().find(|(open, _)| rest[start..].starts_with(open))?)))
    {
        let (before, after) = rest.split_at(start + open.len());
        let (inside, close, after) = after.split_once(close).map_or((after, "", ""), |(own, next)| (own, close, next));
        shown += before;
        shown += &if open == close { inside.to_owned() } else { without_credentials(inside) };
        shown += close;
        rest = after;
    }
    shown + rest
}
