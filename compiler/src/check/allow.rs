//! Reads a rule's `allow` statements, and drops the warnings that they allow.

use elt_grammar::internal::{Block, Name, Span, StatementKind};

use super::files::text_of;
use crate::checker::Checker;
use crate::diagnostic::{Code, Problem};

#[derive(Default)]
pub(super) struct Allowances {
    pub(super) empty: bool,
    pub(super) fanout: Vec<String>,
    warnings: Vec<Code>,
}

#[derive(Clone, Copy)]
enum Allowed {
    Empty,
    Fanout,
    Warning(Code),
}

pub(super) fn check_allowances(checker: &mut Checker, block: &Block, inputs: &[Name]) -> Allowances {
    let mut allowed = Allowances::default();
    let known: Vec<&String> = inputs.iter().map(|input| &input.value).collect();
    for statement in &block.statements {
        let StatementKind::Allow { what, table } = &statement.kind else { continue };
        match (choice(checker, what), table) {
            (None, _) => {}
            (Some(Allowed::Empty), None) => allowed.empty = true,
            (Some(Allowed::Warning(code)), None) => allowed.warnings.push(code),
            (Some(Allowed::Empty | Allowed::Warning(_)), Some(table)) => {
                checker.report(Problem::new(
                    Code::Syntax,
                    table.span,
                    format!("`allow {}` takes no table", what.value),
                ));
            }
            (Some(Allowed::Fanout), None) => {
                let problem = Problem::new(Code::Missing, what.span, "`allow fanout` needs a table");
                checker.report(problem.help("name the one whose rows may be counted more than once"));
            }
            (Some(Allowed::Fanout), Some(table)) if known.contains(&&table.full()) => allowed.fanout.push(table.full()),
            (Some(Allowed::Fanout), Some(table)) => {
                checker.report(Problem::unknown(Code::UnknownTable, table.span, "input", &table.full(), &known));
            }
        }
    }
    allowed
}

fn choice(checker: &mut Checker, what: &Name) -> Option<Allowed> {
    if Code::ALL.iter().any(|code| code.name() == what.value && code.is_error() && *code != Code::Fanout) {
        let message = format!("`{}` is an error, and only a warning can be allowed", what.value);
        let problem = Problem::new(Code::InvalidValue, what.span, message);
        return checker.refuse(problem.help(format!("`elt explain {}` shows how to fix it", what.value)));
    }
    let warnings = Code::ALL.iter().filter(|code| !code.is_error()).map(|code| (code.name(), Allowed::Warning(*code)));
    let choices: Vec<_> =
        [("empty", Allowed::Empty), ("fanout", Allowed::Fanout)].into_iter().chain(warnings).collect();
    checker.word(what, &choices)
}

/// For the problems of one rule, which start at the index `first`. A warning that stays gets the fix of allowing it.
pub(super) fn apply_allowances(checker: &mut Checker, first: usize, block: &Block, allowed: &Allowances, rule: Span) {
    let mut problems = checker.problems.split_off(first);
    problems.retain(|problem| !allowed.warnings.contains(&problem.code));
    for problem in problems {
        let name = problem.code.name();
        let edits =
            (!problem.is_error()).then(|| add_statement(checker, rule, block, &format!("allow {name}"))).flatten();
        checker.problems.push(problem.fix(format!("Allow `{name}` in this rule"), edits));
    }
}

/// An edit that adds a statement as the last line of a rule.
fn add_statement(checker: &Checker, rule: Span, block: &Block, statement: &str) -> Option<Vec<(Span, String)>> {
    let text = text_of(checker, Span { start: rule.start, end: block.end });
    let end = rule.start + text.strip_suffix('}')?.trim_end().len();
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    Some(vec![(Span { start: end, end: block.end - 1 }, format!("{line_end}  {statement}{line_end}"))])
}
