//! The compiler's diagnostics in the protocol's form, and which of them the editor has not received yet.

use std::collections::{BTreeMap, HashMap};

use elt::{Diagnostic, Severity};
use lsp_types::{self as lsp, DiagnosticSeverity, PublishDiagnosticsParams};

use super::document::TextDocument;
use super::workspace::CompiledProject;

/// Editors become slow with more than this.
const MAX_DIAGNOSTICS_PER_FILE: usize = 1_000;

/// What was last sent for each URI that is open or has diagnostics.
#[derive(Default)]
pub(super) struct PublishedDiagnostics(BTreeMap<String, PublishDiagnosticsParams>);

impl PublishedDiagnostics {
    /// Returns the params of the notifications that bring the editor up to date.
    pub(super) fn update<'a>(
        &mut self,
        projects: impl Iterator<Item = &'a CompiledProject>,
    ) -> Vec<PublishDiagnosticsParams> {
        let mut current = BTreeMap::new();
        for project in projects {
            let all =
                project.compilation.iter().flat_map(|own| own.diagnostics.chunk_by(|one, next| one.file == next.file));
            let by_file: HashMap<&String, &[Diagnostic]> = all.map(|found| (&found[0].file, found)).collect();
            for (path, document) in &project.documents {
                let diagnostics = diagnostics(project, by_file.get(path).copied().unwrap_or_default(), document);
                if document.version.is_some() || !diagnostics.is_empty() {
                    let (uri, version) = (document.uri.clone(), document.version);
                    current.insert(uri.to_string(), PublishDiagnosticsParams { uri, version, diagnostics });
                }
            }
        }
        // Clearing comes first, because a removed URI and an added one may name the same file.
        let removed = self.0.values().filter(|old| !current.contains_key(&old.uri.0) && !old.diagnostics.is_empty());
        let cleared = removed.map(|old| PublishDiagnosticsParams {
            uri: old.uri.clone(),
            version: None,
            diagnostics: Vec::new(),
        });
        let changed = current.values().filter(|&new| self.0.get(&new.uri.0) != Some(new));
        let updates = cleared.chain(changed.cloned()).collect();
        self.0 = current;
        updates
    }
}

fn diagnostics(project: &CompiledProject, found: &[Diagnostic], document: &TextDocument) -> Vec<lsp::Diagnostic> {
    if project.compilation.is_none() {
        let message = "the compiler failed on this project, which is a bug in elt";
        return vec![diagnostic(document.range(0..0), Severity::Error, None, message.to_owned())];
    }
    found.iter().take(MAX_DIAGNOSTICS_PER_FILE).map(|diagnostic| convert(document, diagnostic)).collect()
}

pub(super) fn convert(
    document: &TextDocument,
    Diagnostic { span, severity, code, message, help, .. }: &Diagnostic,
) -> lsp::Diagnostic {
    let message = help.as_ref().map_or_else(|| message.clone(), |help| format!("{message}\nhelp: {help}"));
    diagnostic(document.range(span.clone()), *severity, Some(*code), message)
}

fn diagnostic(range: lsp::Range, severity: Severity, code: Option<&str>, message: String) -> lsp::Diagnostic {
    lsp::Diagnostic {
        range,
        severity: Some(if severity == Severity::Error {
            DiagnosticSeverity::Error
        } else {
            DiagnosticSeverity::Warning
        }),
        code: code.map(|code| lsp::Code::String(code.to_owned())),
        source: Some("elt".to_owned()),
        message: message.into(),
        ..Default::default()
    }
}
