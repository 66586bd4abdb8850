//! Asks the compiler about a part of a rule or an incomplete block. A probe is a small project made for one question:
//! a repaired copy of the text, and the declarations that it needs.

use elt::{Severity, SourceFile};
use elt_compiler::internal::syntax::{TokenKind, TokenTree, outline};
use elt_compiler::internal::{Choice, QUESTION, choices, sql_token_spans};
use elt_plan::Node;

use super::cursor::CursorToken;
use super::index::ProjectIndex;
use super::query::SqlQuery;
use super::steps::RuleSteps;
use super::token_range::{TokenRange, index_at, quote_name, table_names};

const PATH: &str = "probe";
const TABLE: &str = "elt_probe.rows";
/// The zone denies no label, and an `l2` rule may have any step.
const HEADER: &str = "zone elt_probe: curated { location = 'elt_probe' }\nl2 elt_probe.rows {\n";

/// The rows after some statements.
pub(super) struct TypedRows {
    pub(super) node: Node,
    /// The statements that compiled.
    statements: Vec<String>,
}

impl TypedRows {
    pub(super) fn has(&self, step: TokenRange) -> bool {
        self.statements.iter().any(|statement| statement == step.text())
    }
}

pub(super) fn typed_steps(index: &ProjectIndex, RuleSteps { rule, steps }: &RuleSteps) -> Option<TypedRows> {
    typed(index, *rule, steps.iter().map(|step| step.text().to_owned()).collect())
}

pub(super) fn typed_query(index: &ProjectIndex, query: &SqlQuery) -> Option<TypedRows> {
    let owner = TokenRange::declaration_at(query.body.document, query.body.span().start)?;
    typed(index, owner, vec![format!("sql {{ {} }}", query.standalone())])
}

/// Compiles the statements as a rule. Each one with an error is removed, until the others compile.
fn typed(index: &ProjectIndex, owner: TokenRange, mut statements: Vec<String>) -> Option<TypedRows> {
    // `slice` defines `$slice_start`. Its options are left out, because they may name columns that later steps add.
    let slice = owner.items().into_iter().find(|item| item.keyword() == "slice");
    statements.extend(slice.map(|slice| slice.header().text().to_owned()));
    statements.retain(|statement| !statement.contains(QUESTION));
    while statements.iter().any(|statement| statement.starts_with("from") || statement.starts_with("sql")) {
        index.probes.spend()?;
        // Fan-out is an error, but it does not change any type.
        let inputs = tables_in(index, &rule(&statements)).into_iter().filter_map(|name| index.table(&name)?.name());
        let allowances = inputs.map(|(_, written)| format!("allow fanout {}", written.text()));
        let text = rule(&Vec::from_iter(statements.iter().cloned().chain(allowances)));
        let compilation = elt::compile(&files(index, text, None));
        if let Some(node) = compilation.pipeline()?.nodes.iter().find(|node| node.name == TABLE) {
            return Some(TypedRows { node: node.clone(), statements });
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

/// The names that may replace the `QUESTION` at the cursor. `starts_item` asks for settings and statements.
pub(super) fn choices_at<'a>(index: &ProjectIndex<'a>, cursor: CursorToken<'a>, starts_item: bool) -> Vec<Choice> {
    let (declaration, offset) = (cursor.declaration, cursor.offset());
    let question = if starts_item { format!("{QUESTION} = 0\n{QUESTION}") } else { QUESTION.to_owned() };
    let asking = |part: TokenRange| format!("{}{question}{}", part.text_before(offset), closing(part.tokens, offset));
    let Some(item) = declaration.item_at(offset) else {
        return choices(&files(index, asking(declaration) + " {}", Some(declaration)));
    };
    // A step's options are checked only if the steps before it compile.
    let earlier = index.steps_through(declaration, item).filter(|_| item.span().start < offset);
    let text = match earlier.and_then(|steps| typed_steps(index, &steps.without_last())) {
        Some(TypedRows { mut statements, .. }) => {
            statements.push(asking(item));
            rule(&statements)
        }
        None => {
            let others = declaration.items().into_iter().filter(|other| !other.is_same(item));
            let others: Vec<_> = others.map(TokenRange::text).collect();
            let text = format!("{} {{\n{}\n{}\n}}\n", declaration.header().text(), asking(item), others.join("\n"));
            // A source's defaults are checked in the streams that take them.
            match declaration.name().filter(|_| declaration.keyword() == "source" && item.span().start < offset) {
                Some((source, _)) => format!("{text}stream {}.elt_probe -> elt_probe {{}}", quote_name(&source)),
                None => text,
            }
        }
    };
    choices(&files(index, text, Some(declaration)))
}

pub(super) fn types() -> Vec<Choice> {
    choices(&[SourceFile::new(PATH, format!("param probe: {QUESTION}"))])
}

pub(super) fn functions() -> Vec<Choice> {
    choices(&[SourceFile::new(PATH, rule(&[format!("sql {{ select {QUESTION}(1) as result }}")]))])
}

fn rule(statements: &[String]) -> String {
    format!("{HEADER}{}\n}}", statements.join("\n"))
}

fn tables_in(index: &ProjectIndex, text: &str) -> Vec<String> {
    outline(text, sql_token_spans).iter().flat_map(|declaration| index.named_tables(declaration)).collect()
}

/// The text that closes the brackets that are open at a byte offset.
fn closing(tokens: &[TokenTree], offset: usize) -> String {
    let Some(group) = index_at(tokens, offset).map(|at| &tokens[at]).filter(|token| token.is_group()) else {
        return String::new();
    };
    let own = match group.kind {
        TokenKind::Braces => "\n}",
        _ if group.text == "[" => "]",
        _ => ")",
    };
    closing(&group.inner, offset) + own
}

/// The text, with the tables upstream of it and all declarations other than tables and tests. Each is a file of its
/// own, so that a block that is not closed cannot hide the next declaration.
fn files(index: &ProjectIndex, text: String, replaced: Option<TokenRange>) -> Vec<SourceFile> {
    let is_kept = |declaration: &TokenRange| {
        !replaced.is_some_and(|replaced| replaced.is_same(*declaration)) && !declaration.text().contains(QUESTION)
    };
    let shared = index.declarations.iter().copied().filter(|other| !other.is_table() && other.keyword() != "test");
    let mut kept: Vec<TokenRange> = shared.filter(is_kept).collect();
    let mut wanted = tables_in(index, &text);
    wanted.extend(kept.iter().flat_map(|declaration| table_names(declaration.tokens)));
    kept.extend(index.with_upstream(wanted).into_iter().filter(is_kept));
    let others =
        kept.iter().enumerate().map(|(number, declaration)| SourceFile::new(number.to_string(), declaration.text()));
    others.chain(index.named_files.iter().cloned()).chain([SourceFile::new(PATH, text)]).collect()
}
