//! Asks the compiler about a part of a rule or a half-typed block, by compiling a mended copy with what it reads.

use elt::{Severity, SourceFile};
use elt_compiler::internal::{Choice, Node, QUESTION, choices};

use super::index::Index;
use super::outline::Phrase;
use super::query::Query;
use super::steps::Steps;
use super::tokens::{Kind, Token, index_at, scan, spelled, table_names};

const PATH: &str = "trial";
const TABLE: &str = "elt_trial.rows";
/// The zone denies no label, and an `l2` rule may have any step.
const HEADER: &str = "zone elt_trial: curated { location = 'elt_trial' }\nl2 elt_trial.rows {\n";

/// The rows after some statements.
pub(super) struct Typed {
    pub(super) node: Node,
    /// The statements that are left once those with errors are out.
    statements: Vec<String>,
}

impl Typed {
    pub(super) fn has(&self, step: Phrase) -> bool {
        self.statements.iter().any(|statement| statement == step.text())
    }
}

pub(super) fn typed_steps(index: &Index, Steps { rule, steps }: &Steps) -> Option<Typed> {
    typed(index, *rule, steps.iter().map(|step| step.text().to_owned()).collect())
}

pub(super) fn typed_query(index: &Index, query: &Query) -> Option<Typed> {
    let owner = query.body.document.declarations().find(|owner| owner.span().contains(&query.body.span().start))?;
    typed(index, owner, vec![format!("sql {{ {} }}", query.standalone())])
}

fn typed(index: &Index, owner: Phrase, mut statements: Vec<String>) -> Option<Typed> {
    // It binds `$slice_start`. Its options may name columns that only later steps make.
    let slice = owner.items().into_iter().find(|item| item.keyword() == "slice");
    statements.extend(slice.map(|slice| slice.header().text().to_owned()));
    statements.retain(|statement| !statement.contains(QUESTION));
    while statements.iter().any(|statement| statement.starts_with("from") || statement.starts_with("sql")) {
        index.trials.spend()?;
        // A sum over repeated rows has a type all the same.
        let inputs =
            table_names(&scan(&statements.join("\n"))).into_iter().filter_map(|name| index.table(&name)?.name());
        let allowances = inputs.map(|(_, written)| format!("allow fanout {}", written.text()));
        let text = rule(&Vec::from_iter(statements.iter().cloned().chain(allowances)));
        let compilation = elt::compile(&files(index, text, None));
        if let Some(node) = compilation.pipeline()?.nodes.iter().find(|node| node.name == TABLE) {
            return Some(Typed { node: node.clone(), statements });
        }
        let mut diagnostics = compilation.diagnostics.iter();
        let error = diagnostics.find(|diagnostic| diagnostic.file == PATH && diagnostic.severity == Severity::Error)?;
        let mut end = HEADER.len();
        let wrong = statements.iter().position(|statement| {
            end += statement.len() + 1;
            error.span.start < end
        });
        statements.remove(wrong?);
    }
    None
}

/// What may stand for the `QUESTION` at a byte of a declaration. `starts_item` asks for settings and statements.
pub(super) fn choices_at<'a>(
    index: &Index<'a>,
    declaration: Phrase<'a>,
    offset: usize,
    starts_item: bool,
) -> Vec<Choice> {
    let question = if starts_item { format!("{QUESTION} = 0\n{QUESTION}") } else { QUESTION.to_owned() };
    let asking = |phrase: Phrase| {
        let start = &phrase.document.text()[phrase.span().start..offset];
        format!("{start}{question}{}", closing(phrase.tokens, offset))
    };
    let Some(item) = declaration.item_at(offset) else {
        return choices(&files(index, asking(declaration) + " {}", Some(declaration)));
    };
    // A step's options are checked only if the steps before it are right.
    let earlier = Steps::through(index, declaration, item).filter(|_| item.span().start < offset);
    let text = match earlier.and_then(|steps| typed_steps(index, &steps.without_last())) {
        Some(Typed { mut statements, .. }) => {
            statements.push(asking(item));
            rule(&statements)
        }
        None => {
            let others = declaration.items().into_iter().filter(|other| !other.is_same(item));
            let others: Vec<_> = others.map(Phrase::text).collect();
            let text = format!("{} {{\n{}\n{}\n}}\n", declaration.header().text(), asking(item), others.join("\n"));
            // A source's defaults are checked in the streams that take them.
            match declaration.name().filter(|_| declaration.keyword() == "source" && item.span().start < offset) {
                Some((source, _)) => format!("{text}stream {}.elt_trial -> elt_trial {{}}", spelled(&source)),
                None => text,
            }
        }
    };
    choices(&files(index, text, Some(declaration)))
}

pub(super) fn types() -> Vec<Choice> {
    choices(&[SourceFile::new(PATH, format!("param trial: {QUESTION}"))])
}

pub(super) fn functions() -> Vec<Choice> {
    choices(&[SourceFile::new(PATH, rule(&[format!("sql {{ select {QUESTION}(1) as result }}")]))])
}

fn rule(statements: &[String]) -> String {
    format!("{HEADER}{}\n}}", statements.join("\n"))
}

/// What closes the brackets that are open at a byte.
fn closing(tokens: &[Token], offset: usize) -> String {
    let Some(group) = index_at(tokens, offset).map(|at| &tokens[at]).filter(|token| token.is_group()) else {
        return String::new();
    };
    let own = match group.kind {
        Kind::Braces => "\n}",
        _ if group.text == "[" => "]",
        _ => ")",
    };
    closing(&group.inner, offset) + own
}

/// The text, with the tables upstream of it and all declarations that are no tables. Each is a file of its own, so
/// that one which is not closed swallows no other.
fn files(index: &Index, text: String, replaced: Option<Phrase>) -> Vec<SourceFile> {
    let is_kept = |declaration: &Phrase| {
        !replaced.is_some_and(|replaced| replaced.is_same(*declaration)) && !declaration.text().contains(QUESTION)
    };
    let shared = index.declarations.iter().copied().filter(|other| !other.is_table() && other.keyword() != "test");
    let mut kept: Vec<Phrase> = shared.filter(is_kept).collect();
    let mut wanted = table_names(&scan(&text));
    wanted.extend(kept.iter().flat_map(|declaration| table_names(declaration.tokens)));
    kept.extend(index.with_upstream(wanted).into_iter().filter(is_kept));
    let others =
        kept.iter().enumerate().map(|(number, declaration)| SourceFile::new(number.to_string(), declaration.text()));
    others.chain([SourceFile::new(PATH, text)]).collect()
}
