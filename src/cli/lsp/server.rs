//! The protocol's life cycle, and which code answers which method.

use std::io;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use lsp_types::{
    self as lsp, LspNotificationMethod as NotificationMethod, LspRequestMethod as RequestMethod, TextEdit, Uri,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::actions::quick_fixes;
use super::completion::complete;
use super::diagnostics::PublishedDiagnostics;
use super::document::TextDocument;
use super::hover::hover;
use super::index::ProjectIndex;
use super::mention::Mention;
use super::transport::{send, send_parse_error};
use super::workspace::{CompiledProject, EditorWorkspace, file_path};

#[derive(Clone, Copy, PartialEq, Eq)]
enum ServerState {
    Uninitialized,
    Serving,
    ShutDown,
}

pub(super) struct LanguageServer {
    state: ServerState,
    directory: PathBuf,
    editor_shows_markdown: bool,
    editor_can_watch_files: bool,
    workspace: EditorWorkspace,
    published: PublishedDiagnostics,
    /// Whether a file may have changed since diagnostics were last published.
    has_changes: bool,
}

/// The error of a response, as the protocol has it.
struct RequestError(ErrorCode, String);

impl LanguageServer {
    pub(super) fn new(directory: &Path) -> LanguageServer {
        LanguageServer {
            state: ServerState::Uninitialized,
            directory: directory.to_owned(),
            editor_shows_markdown: true,
            editor_can_watch_files: false,
            workspace: EditorWorkspace::default(),
            published: PublishedDiagnostics::default(),
            has_changes: false,
        }
    }

    pub(super) fn is_shut_down(&self) -> bool {
        self.state == ServerState::ShutDown
    }

    pub(super) fn has_pending_diagnostics(&self) -> bool {
        self.has_changes && self.state == ServerState::Serving
    }

    pub(super) fn publish_diagnostics(&mut self) -> io::Result<()> {
        self.has_changes = false;
        let method = NotificationMethod::TextDocumentPublishDiagnostics;
        let updates = self.published.update(self.workspace.projects());
        updates.into_iter().try_for_each(|params| send(Notification::new(method.into(), params)))
    }

    pub(super) fn receive(&mut self, body: &[u8]) -> io::Result<ControlFlow<()>> {
        match serde_json::from_slice(body) {
            Ok(Message::Request(request)) => self.respond(request)?,
            Ok(Message::Notification(Notification { method, params })) => match method.as_str().into() {
                NotificationMethod::Exit => return Ok(ControlFlow::Break(())),
                _ if self.state != ServerState::Serving => {}
                method => {
                    if method == NotificationMethod::Initialized && self.editor_can_watch_files {
                        watch_files()?;
                    }
                    self.has_changes |= self.handle_notification(method, params).is_some();
                }
            },
            Ok(Message::Response(_)) => {}
            Err(error) => send_parse_error(&error)?,
        }
        Ok(ControlFlow::Continue(()))
    }

    fn respond(&mut self, Request { id, method, params }: Request) -> io::Result<()> {
        // A panic in one request must not stop the server.
        let bug = |_| Err(RequestError(ErrorCode::InternalError, format!("`{method}` failed, which is a bug in elt")));
        let result =
            catch_unwind(AssertUnwindSafe(|| self.handle_request(method.as_str().into(), &params))).unwrap_or_else(bug);
        // The request has compiled the edits before it, so their diagnostics need not wait.
        if self.has_pending_diagnostics() && self.workspace.is_compiled() {
            self.publish_diagnostics()?;
        }
        send(match result {
            Ok(result) => Response::new_ok(id, result),
            Err(RequestError(code, message)) => Response::new_err(id, code as i32, message),
        })
    }

    fn handle_request(&mut self, method: RequestMethod, params: &Value) -> Result<Value, RequestError> {
        let refuse = |code, message: &str| Err(RequestError(code, message.to_owned()));
        match (self.state, method) {
            (ServerState::Uninitialized, RequestMethod::Initialize) => {
                self.initialize(params);
                to_json(initialize_result())
            }
            (ServerState::Uninitialized, _) => refuse(ErrorCode::ServerNotInitialized, "send `initialize` first"),
            (ServerState::ShutDown, _) => refuse(ErrorCode::InvalidRequest, "the server has shut down"),
            (_, RequestMethod::Initialize) => refuse(ErrorCode::InvalidRequest, "`initialize` was sent already"),
            (_, RequestMethod::Shutdown) => {
                self.state = ServerState::ShutDown;
                Ok(Value::Null)
            }
            (_, RequestMethod::TextDocumentHover) => {
                let in_markdown = self.editor_shows_markdown;
                self.at_position(params, |project, document, offset| {
                    let index = ProjectIndex::new(project, document);
                    hover(&index, &Mention::at(&index, document, offset)?, in_markdown)
                })
            }
            (_, RequestMethod::TextDocumentDefinition) => self.at_position(params, |project, document, offset| {
                let index = ProjectIndex::new(project, document);
                let name = Mention::at(&index, document, offset)?.definition(&index)?;
                Some(lsp::Location { uri: name.document.uri.clone(), range: name.document.range(name.span()) })
            }),
            (_, RequestMethod::TextDocumentCompletion) => {
                self.at_position(params, |project, document, offset| Some(complete(project, document, offset)))
            }
            (_, RequestMethod::TextDocumentCodeAction) => {
                let (uri, range): (Uri, lsp::Range) = (field(params, "/textDocument/uri")?, field(params, "/range")?);
                let kinds: Vec<String> = field(params, "/context/only").unwrap_or_default();
                let is_wanted = kinds.is_empty() || kinds.iter().any(|kind| matches!(kind.as_str(), "" | "quickfix"));
                let fixes = self.workspace.projects().find_map(|project| quick_fixes(project, &uri, range));
                to_json(fixes.filter(|_| is_wanted))
            }
            (_, RequestMethod::TextDocumentFormatting) => {
                let lsp::TextDocumentIdentifier { uri } = field(params, "/textDocument")?;
                to_json(self.workspace.find(&uri).and_then(|(_, document)| formatting(document)))
            }
            _ => refuse(ErrorCode::MethodNotFound, &format!("`{method}` is not supported")),
        }
    }

    /// Calls `answer` with the byte offset of the request's position. The result is null for an unknown document.
    fn at_position<T: Serialize>(
        &mut self,
        params: &Value,
        answer: impl FnOnce(&CompiledProject, &TextDocument, usize) -> Option<T>,
    ) -> Result<Value, RequestError> {
        let lsp::TextDocumentPositionParams { text_document, position } = field(params, "")?;
        let found = self.workspace.find(&text_document.uri);
        to_json(found.and_then(|(project, document)| answer(project, document, document.offset(position))))
    }

    /// Reads only the fields that the server uses, so that a mistake in any other does not lock an editor out.
    fn initialize(&mut self, params: &Value) {
        let mut roots = Vec::new();
        if self.uses_editor_folders() {
            roots.extend(field(params, "/workspaceFolders").into_iter().flat_map(folder_paths));
            if roots.is_empty() {
                let root = field::<Uri>(params, "/rootUri").ok().as_ref().and_then(file_path);
                roots.extend(root.or_else(|| field(params, "/rootPath").ok()));
            }
        }
        if roots.is_empty() {
            roots.extend(self.directory.canonicalize().ok());
        }
        self.workspace.change_roots(roots, &[]);

        if let Ok(lsp::HoverClientCapabilities { content_format: Some(formats), .. }) =
            field(params, "/capabilities/textDocument/hover")
        {
            self.editor_shows_markdown = formats.contains(&lsp::MarkupKind::Markdown);
        }
        self.editor_can_watch_files = matches!(
            field(params, "/capabilities/workspace/didChangeWatchedFiles"),
            Ok(lsp::DidChangeWatchedFilesClientCapabilities { dynamic_registration: Some(true), .. })
        );
        self.state = ServerState::Serving;
    }

    /// A folder given with `-C` replaces the editor's folders.
    fn uses_editor_folders(&self) -> bool {
        self.directory == Path::new(".")
    }

    /// Returns `None` if the notification is unknown or malformed. A notification gets no error response.
    fn handle_notification(&mut self, method: NotificationMethod, mut params: Value) -> Option<()> {
        match method {
            NotificationMethod::TextDocumentDidOpen => {
                // The server does not use the language, so a client may leave it out.
                params.get_mut("textDocument")?.as_object_mut()?.insert("languageId".to_owned(), "elt".into());
                let lsp::DidOpenTextDocumentParams { text_document: item } = field(&params, "").ok()?;
                self.workspace.open(TextDocument::new(item.uri, Some(item.version), item.text));
            }
            NotificationMethod::TextDocumentDidChange => {
                let lsp::DidChangeTextDocumentParams { text_document, content_changes } = field(&params, "").ok()?;
                let uri = &text_document.text_document_identifier.uri;
                self.workspace.edit(uri, text_document.version, content_changes)?;
            }
            NotificationMethod::TextDocumentDidClose => {
                let lsp::DidCloseTextDocumentParams { text_document } = field(&params, "").ok()?;
                self.workspace.close(&text_document.uri);
            }
            NotificationMethod::Initialized
            | NotificationMethod::TextDocumentDidSave
            | NotificationMethod::WorkspaceDidChangeWatchedFiles => self.workspace.search_again(),
            NotificationMethod::WorkspaceDidChangeWorkspaceFolders if self.uses_editor_folders() => {
                let lsp::DidChangeWorkspaceFoldersParams { event } = field(&params, "").ok()?;
                self.workspace.change_roots(folder_paths(event.added), &folder_paths(event.removed));
            }
            _ => return None,
        }
        Some(())
    }
}

fn initialize_result() -> lsp::InitializeResult {
    let sync = lsp::TextDocumentSyncOptions {
        open_close: Some(true),
        // Whole texts, so that one lost message does not corrupt the text for all that follow.
        change: Some(lsp::TextDocumentSyncKind::Full),
        save: Some(true.into()),
        ..Default::default()
    };
    let trigger_characters = Some([".", "$", "@"].map(str::to_owned).into());
    let folders =
        lsp::WorkspaceFoldersServerCapabilities { supported: Some(true), change_notifications: Some(true.into()) };
    lsp::InitializeResult {
        server_info: Some(lsp::ServerInfo { name: "elt".into(), version: Some(env!("CARGO_PKG_VERSION").into()) }),
        capabilities: lsp::ServerCapabilities {
            position_encoding: Some(lsp::PositionEncodingKind::UTF16),
            text_document_sync: Some(sync.into()),
            hover_provider: Some(true.into()),
            definition_provider: Some(true.into()),
            completion_provider: Some(lsp::CompletionOptions { trigger_characters, ..Default::default() }),
            code_action_provider: Some(true.into()),
            document_formatting_provider: Some(true.into()),
            workspace: Some(lsp::WorkspaceOptions { workspace_folders: Some(folders), ..Default::default() }),
            ..Default::default()
        },
    }
}

/// Asks the editor to report changes to `.elt` files on disk.
fn watch_files() -> io::Result<()> {
    let watcher =
        |glob: &str| lsp::FileSystemWatcher { glob_pattern: lsp::GlobPattern::Pattern(glob.into()), kind: None };
    let options = lsp::DidChangeWatchedFilesRegistrationOptions {
        watchers: ["**/*.elt", "**/*.sql", "**/*.py"].map(watcher).into(),
    };
    let registrations = vec![lsp::Registration {
        id: "files".to_owned(),
        method: NotificationMethod::WorkspaceDidChangeWatchedFiles.into(),
        register_options: Some(serde_json::to_value(options)?),
    }];
    let method = RequestMethod::ClientRegisterCapability.into();
    send(Request::new(0.into(), method, lsp::RegistrationParams { registrations }))
}

/// The part of a message's params at a JSON pointer. The pointer `""` is all of them.
fn field<T: DeserializeOwned>(params: &Value, pointer: &str) -> Result<T, RequestError> {
    T::deserialize(params.pointer(pointer).unwrap_or(&Value::Null))
        .map_err(|error| RequestError(ErrorCode::InvalidParams, format!("`params{pointer}`: {error}")))
}

fn to_json(result: impl Serialize) -> Result<Value, RequestError> {
    serde_json::to_value(result).map_err(|error| RequestError(ErrorCode::InternalError, error.to_string()))
}

fn folder_paths(folders: Vec<lsp::WorkspaceFolder>) -> Vec<PathBuf> {
    folders.iter().filter_map(|folder| file_path(&folder.uri)).collect()
}

/// Returns `None` if the text does not parse.
fn formatting(document: &TextDocument) -> Option<Vec<TextEdit>> {
    let (text, new_text) = (document.text(), elt::format(&document.source_file(""))?);
    Some(Vec::from_iter((new_text != text).then(|| TextEdit { range: document.range(0..text.len()), new_text })))
}
