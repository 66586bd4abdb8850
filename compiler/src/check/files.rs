//! A project's files: parsing each, and finding the file and the line of a span.

use std::collections::HashSet;

use elt_grammar::internal::{self as syntax, DeclarationKind, Name, Span, Sql, StatementKind};

use super::parallel;
use crate::checker::Checker;
use crate::diagnostic::{Code, Diagnostic, Fix, Help, LineCounter, Problem, ProblemFix};
use crate::source_file::{MAX_FILE_BYTES, sql_path};
use crate::steps::syntax_of;

/// Reports a file that is too large or not UTF-8. Returns whether its text is worth parsing.
fn check_text(checker: &mut Checker, file: usize) -> bool {
    let (text, base) = (checker.files[file].text(), checker.bases[file]);
    if text.len() > MAX_FILE_BYTES {
        checker.report(
            Problem::new(Code::TooLarge, Span::default().shifted(base), "this file is larger than 16 MiB")
                .help("split it up"),
        );
        return false;
    }
    if let Some(start) = checker.files[file].undecodable {
        let span = Span { start, end: text.ceil_char_boundary(start + 1) }.shifted(base);
        checker.report(Problem::new(Code::Syntax, span, "this is not UTF-8").help("save the file as UTF-8"));
        // The file is probably UTF-16. Nothing in it would parse, and those errors would not help.
        return !text.contains('\0');
    }
    true
}

/// A `.sql` or `.py` file has no declarations. Its text goes into the rules that name it.
pub(super) fn parse_files(checker: &mut Checker) -> Vec<syntax::File> {
    let mut files = Vec::from_iter(0..checker.files.len());
    files.retain(|&file| checker.files[file].has_declarations() && check_text(checker, file));
    let mut trees = parallel::map(&files, |&file| syntax::parse(checker.files[file].text(), checker.bases[file]));
    trees.iter_mut().for_each(|tree| complete_tree(checker, tree));
    trees
}

/// Reports the tree's errors, and adds the queries that are in files of their own.
fn complete_tree(checker: &mut Checker, tree: &mut syntax::File) {
    for error in std::mem::take(&mut tree.errors) {
        let code = if error.too_deep { Code::TooLarge } else { Code::Syntax };
        let usage = || Some(format!("write {}", syntax_of(error.step.as_deref()?)?.help.usage));
        let help = error.help.or_else(usage).map(Help::Text);
        checker.report(Problem { help, ..Problem::new(code, error.span, error.message) });
    }
    for declaration in &mut tree.declarations {
        let DeclarationKind::Rule { body, .. } = &mut declaration.kind else { continue };
        for statement in &mut body.statements {
            if let StatementKind::SqlFile(path) = &statement.kind {
                statement.kind = read_sql_file(checker, path).map_or(StatementKind::Broken, StatementKind::Sql);
            }
        }
    }
}

/// The query has its span in its own file, so its diagnostics point there.
fn read_sql_file(checker: &mut Checker, written: &Name) -> Option<Sql> {
    let Some(path) = sql_path(&written.value) else {
        let problem = Problem::new(Code::InvalidValue, written.span, "expected a `.sql` file in the project's folder");
        return checker.refuse(problem.help("write a path such as 'models/orders.sql', with `/` and without `..`"));
    };
    let Ok(file) = checker.files.binary_search_by_key(&path.as_str(), |file| file.path()) else {
        let problem = Problem::new(Code::Missing, written.span, format!("there is no file `{path}`"));
        return checker.refuse(problem.help("the path starts from the project's folder"));
    };
    let whole = checker.files[file].text();
    let query = whole.strip_prefix('\u{feff}').unwrap_or(whole);
    let span = Span { start: whole.len() - query.len(), end: whole.len() }.shifted(checker.bases[file]);
    (check_text(checker, file) && checker.files[file].undecodable.is_none())
        .then(|| Sql { value: query.to_owned(), span })
}

pub(super) fn is_in_sql_file(checker: &Checker, span: Span) -> bool {
    checker.files.get(file_of(checker, span)).is_some_and(|file| file.is_sql())
}

pub(super) fn line_of<'a>(checker: &Checker<'a>, span: Span) -> (&'a str, usize) {
    let file = file_of(checker, span);
    let before = &checker.files[file].text().as_bytes()[..span.start - checker.bases[file]];
    (checker.files[file].path(), before.iter().filter(|&&byte| byte == b'\n').count() + 1)
}

pub(super) fn text_of<'a>(checker: &Checker<'a>, span: Span) -> &'a str {
    let file = file_of(checker, span);
    // The empty span at 0 is before every file.
    let [start, end] = [span.start, span.end].map(|offset| offset.saturating_sub(checker.bases[file]));
    checker.files[file].text().get(start..end).unwrap_or_default()
}

pub(super) fn file_of(checker: &Checker, span: Span) -> usize {
    checker.bases.partition_point(|&base| base <= span.start).saturating_sub(1)
}

/// The problems so far, in file and line order.
pub(super) fn take_diagnostics(checker: &mut Checker) -> Vec<Diagnostic> {
    // Defaults and named steps are checked at each use, and so may report the same problem several times.
    let mut problems = std::mem::take(&mut checker.problems);
    let mut seen = HashSet::new();
    problems.retain(|problem| seen.insert((problem.span.start, problem.message.clone())));
    problems.sort_by_key(|problem| problem.span.start);
    let mut cursors: Vec<_> = checker.files.iter().map(|file| LineCounter::new(file.text())).collect();
    let locate_fix = |fix: ProblemFix| {
        let file = file_of(checker, fix.edits.first()?.0);
        let base = checker.bases[file];
        let edits = fix.edits.into_iter().map(|(span, text)| (span.start - base..span.end - base, text)).collect();
        Some(Fix { title: fix.title, file: checker.files[file].path().to_owned(), edits })
    };
    let locate = |mut problem: Problem| {
        let file = file_of(checker, problem.span);
        let fixes = std::mem::take(&mut problem.fixes).into_iter().filter_map(locate_fix).collect();
        Diagnostic { fixes, ..problem.in_file(checker.files[file].path(), checker.bases[file], &mut cursors[file]) }
    };
    problems.into_iter().map(locate).collect()
}
