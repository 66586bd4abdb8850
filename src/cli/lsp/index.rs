//! What one request knows of its project: the declarations as typed, and the nodes that compiled.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};

use elt::{Compilation, SourceFile};
use elt_compiler::internal::syntax::{TokenKind, TokenTree, outline};
use elt_compiler::internal::{MAX_STEPS, sql_token_spans};
use elt_plan::Node;

use super::document::TextDocument;
use super::steps::{RuleSteps, find_step};
use super::token_range::{TokenRange, table_names};
use super::workspace::CompiledProject;

/// Rules in an editor may form cycles. So these limit how many inputs one request visits, and how often it compiles.
const MAX_VISITS: usize = 1_000;
const MAX_PROBES: usize = 24;

pub(super) struct ProjectIndex<'a> {
    pub(super) declarations: Vec<TokenRange<'a>>,
    tables: HashMap<String, TokenRange<'a>>,
    nodes: HashMap<&'a str, &'a Node>,
    /// The files that rules name with `sql 'PATH'`.
    pub(super) named_files: Vec<SourceFile>,
    pub(super) visits: WorkLimit,
    pub(super) probes: WorkLimit,
}

pub(super) struct WorkLimit(Cell<usize>);

impl WorkLimit {
    /// Returns `None` once the limit is reached.
    pub(super) fn spend(&self) -> Option<()> {
        self.0.get().checked_sub(1).map(|left| self.0.set(left))
    }
}

impl<'a> ProjectIndex<'a> {
    /// `current` replaces the project's document with the same URI. If a name is declared twice, `current` wins.
    pub(super) fn new(project: &'a CompiledProject, current: &'a TextDocument) -> ProjectIndex<'a> {
        let others = project.documents.values().filter(|document| document.uri != current.uri);
        let documents = std::iter::once(current).chain(others.map(|other| &**other));
        let declarations: Vec<_> = documents.flat_map(TokenRange::declarations).collect();
        let tables = declarations.iter().rev().filter(|declaration| declaration.is_table());
        let tables = tables.filter_map(|&table| Some((table.name()?.0, table))).collect();
        let nodes = project.compilation.iter().filter_map(Compilation::pipeline).flat_map(|pipeline| &pipeline.nodes);
        let named_files = project.documents.iter().filter(|(_, document)| document.is_named_file());
        ProjectIndex {
            named_files: named_files.map(|(path, document)| document.source_file(path)).collect(),
            declarations,
            tables,
            nodes: nodes.map(|node| (node.name.as_str(), node)).collect(),
            visits: WorkLimit(Cell::new(MAX_VISITS)),
            probes: WorkLimit(Cell::new(MAX_PROBES)),
        }
    }

    /// The declaration of a stream, an external or a rule.
    pub(super) fn table(&self, name: &str) -> Option<TokenRange<'a>> {
        self.tables.get(name).copied()
    }

    pub(super) fn node(&self, name: &str) -> Option<&'a Node> {
        self.nodes.get(name).copied()
    }

    /// The declarations of these tables, and of every table upstream of them.
    pub(super) fn with_upstream(&self, mut names: Vec<String>) -> Vec<TokenRange<'a>> {
        let (mut seen, mut tables) = (HashSet::new(), Vec::new());
        while let Some(name) = names.pop() {
            if let Some(table) = self.table(&name).filter(|_| seen.insert(name)) {
                names.extend(if table.is_rule() { self.inputs(table) } else { table_names(table.tokens) });
                let assertions = table.items().into_iter().filter(|item| item.keyword() == "assert");
                names.extend(assertions.flat_map(|assertion| table_names(assertion.tokens)));
                tables.push(table);
            }
        }
        tables
    }

    /// The tables that a rule names, in its own steps or in the named steps that it uses.
    pub(super) fn inputs(&self, rule: TokenRange<'a>) -> Vec<String> {
        self.steps(rule).steps.iter().flat_map(|step| self.named_tables(step.tokens)).collect()
    }

    /// The tables that these tokens name, and those in the SQL files that they name.
    pub(super) fn named_tables(&self, tokens: &[TokenTree]) -> Vec<String> {
        let mut names = table_names(tokens);
        for part in std::iter::once(tokens).chain(tokens.iter().map(|group| group.inner.as_slice())) {
            for [_, path] in
                part.array_windows().filter(|[word, path]| word.is("sql") && path.kind == TokenKind::String)
            {
                let file = self.named_files.iter().find(|file| file.path() == path.text.trim_start_matches("./"));
                let as_block =
                    file.map(|file| format!("steps file {{ sql {{ {}\n}} }}", file.text())).unwrap_or_default();
                names.extend(outline(&as_block, sql_token_spans).iter().flat_map(|tokens| table_names(tokens)));
            }
        }
        names
    }

    pub(super) fn steps(&self, rule: TokenRange<'a>) -> RuleSteps<'a> {
        let mut steps = Vec::new();
        let mut pending: Vec<_> = rule.items().into_iter().rev().collect();
        // The limit also ends the loop when named steps use each other.
        for _ in 0..MAX_STEPS {
            let Some(item) = pending.pop() else { break };
            if item.keyword() == "use" {
                let used = item.tokens.get(1).and_then(|name| self.declared("steps", &name.text));
                pending.extend(used.into_iter().flat_map(|used| used.items().into_iter().rev()));
            } else if !item.is_setting() && find_step(item.keyword()).is_some() {
                steps.push(item);
            }
        }
        RuleSteps { rule, steps }
    }

    /// The steps up to and including one. Named steps have no input of their own, so they take that of the first rule
    /// that uses them.
    pub(super) fn steps_through(&self, declaration: TokenRange<'a>, step: TokenRange<'a>) -> Option<RuleSteps<'a>> {
        let users = self.declarations.iter().copied().filter(|rule| rule.is_rule() && declaration.keyword() == "steps");
        users.chain([declaration]).find_map(|rule| {
            let mut steps = self.steps(rule).steps;
            steps.truncate(steps.iter().position(|own| own.is_same(step))? + 1);
            Some(RuleSteps { rule, steps })
        })
    }

    /// Labels are not declared, so these are the ones that a column has or a `deny` lists.
    pub(super) fn labels(&self) -> BTreeSet<&'a str> {
        fn gather<'a>(tokens: &'a [TokenTree], labels: &mut BTreeSet<&'a str>) {
            for (at, token) in tokens.iter().enumerate() {
                let named = match &tokens[..at] {
                    [.., sign] if sign.is("@") => std::slice::from_ref(token),
                    [.., setting, sign] if setting.is("deny") && sign.is("=") => &token.inner,
                    _ => &[],
                };
                labels.extend(named.iter().filter(|name| name.is_name()).map(|name| name.text.as_str()));
                gather(&token.inner, labels);
            }
        }
        let mut labels = BTreeSet::new();
        self.declarations.iter().for_each(|declaration| gather(declaration.tokens, &mut labels));
        labels
    }

    pub(super) fn all(&self, keyword: &str) -> impl Iterator<Item = TokenRange<'a>> {
        self.declarations.iter().copied().filter(move |declaration| declaration.keyword() == keyword)
    }

    pub(super) fn declared(&self, keyword: &str, name: &str) -> Option<TokenRange<'a>> {
        self.all(keyword).find(|declaration| declaration.tokens.get(1).is_some_and(|own| own.is_named(name)))
    }
}
