//! Quick fixes: the edits that the compiler offers with a diagnostic.

use std::collections::HashMap;

use elt::Diagnostic;
use elt_compiler::internal::Fix;
use lsp_types::{self as lsp, CodeAction, CodeActionKind, TextEdit, Uri, WorkspaceEdit};

use super::diagnostics::convert;
use super::workspace::CompiledProject;

/// The fixes of the diagnostics that touch a range. `None` if the document is not in this project.
pub(super) fn quick_fixes(project: &CompiledProject, uri: &Uri, range: lsp::Range) -> Option<Vec<CodeAction>> {
    let (path, document) = project.documents.iter().find(|(_, document)| document.uri == *uri)?;
    let (start, end) = (document.offset(range.start), document.offset(range.end));
    let touches = |own: &&Diagnostic| own.file == *path && own.span.start <= end && start <= own.span.end;
    let action = |diagnostic: &Diagnostic, fix: &Fix| {
        // The `allow` for a warning in a `.sql` file goes into the file of its rule.
        let edited = project.documents.get(&fix.file)?;
        let edits =
            fix.edits.iter().map(|(span, text)| TextEdit { range: edited.range(span.clone()), new_text: text.clone() });
        let changes = Some(HashMap::from([(edited.uri.clone(), edits.collect())]));
        Some(CodeAction {
            title: fix.title.clone(),
            kind: Some(CodeActionKind::QuickFix),
            diagnostics: Some(vec![convert(document, diagnostic)]),
            edit: Some(WorkspaceEdit { changes, ..Default::default() }),
            ..Default::default()
        })
    };
    let diagnostics = project.compilation.as_ref()?.diagnostics.iter().filter(touches);
    Some(diagnostics.flat_map(|diagnostic| diagnostic.fixes.iter().filter_map(|fix| action(diagnostic, fix))).collect())
}
