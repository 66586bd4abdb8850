//! The protocol's life cycle, and which code answers which method.

use std::io;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::completion::complete;
use super::diagnostics::Published;
use super::document::{Change, Document, Position};
use super::hover::hover;
use super::index::Index;
use super::target::Target;
use super::transport::{refuse, send};
use super::workspace::{Workspace, file_path};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Serving,
    ShutDown,
}

pub(super) struct Server {
    stage: Stage,
    directory: PathBuf,
    /// What the editor said that it can do.
    capabilities: Value,
    workspace: Workspace,
    published: Published,
    has_news: bool,
}

type Answer = Result<Value, (ErrorCode, String)>;

impl Server {
    pub(super) fn new(directory: &Path) -> Server {
        Server {
            stage: Stage::Waiting,
            directory: directory.to_owned(),
            capabilities: Value::Null,
            workspace: Workspace::default(),
            published: Published::default(),
            has_news: false,
        }
    }

    pub(super) fn is_shut_down(&self) -> bool {
        self.stage == Stage::ShutDown
    }

    pub(super) fn owes_diagnostics(&self) -> bool {
        self.has_news && self.stage == Stage::Serving
    }

    pub(super) fn publish(&mut self) -> io::Result<()> {
        self.has_news = false;
        let news = self.published.update(self.workspace.projects());
        news.into_iter()
            .try_for_each(|params| send(Notification::new("textDocument/publishDiagnostics".into(), params)))
    }

    pub(super) fn receive(&mut self, body: &[u8]) -> io::Result<ControlFlow<()>> {
        match serde_json::from_slice(body) {
            Ok(Message::Request(request)) => self.respond(request)?,
            Ok(Message::Notification(notification)) if notification.method == "exit" => {
                return Ok(ControlFlow::Break(()));
            }
            Ok(Message::Notification(notification)) if self.stage == Stage::Serving => {
                if notification.method == "initialized" {
                    self.watch_files()?;
                }
                self.has_news |= self.notice(&notification).is_some();
            }
            Ok(_) => {}
            Err(error) => refuse(&error)?,
        }
        Ok(ControlFlow::Continue(()))
    }

    fn respond(&mut self, Request { id, method, params }: Request) -> io::Result<()> {
        // A fault in one answer must not cost the editor its server.
        let answer = catch_unwind(AssertUnwindSafe(|| self.answer(&method, &params)))
            .unwrap_or_else(|_| Err((ErrorCode::InternalError, format!("`{method}` failed, which is a bug in elt"))));
        // An answer has compiled the edits before it, so their diagnostics need not wait.
        if self.owes_diagnostics() && self.workspace.is_compiled() {
            self.publish()?;
        }
        send(match answer {
            Ok(result) => Response::new_ok(id, result),
            Err((code, message)) => Response::new_err(id, code as i32, message),
        })
    }

    fn answer(&mut self, method: &str, params: &Value) -> Answer {
        match (self.stage, method) {
            (Stage::Waiting, "initialize") => Ok(self.initialize(params)),
            (Stage::Waiting, _) => Err((ErrorCode::ServerNotInitialized, "send `initialize` first".to_owned())),
            (Stage::ShutDown, _) => Err((ErrorCode::InvalidRequest, "the server has shut down".to_owned())),
            (_, "initialize") => Err((ErrorCode::InvalidRequest, "`initialize` was sent already".to_owned())),
            (_, "shutdown") => {
                self.stage = Stage::ShutDown;
                Ok(Value::Null)
            }
            (_, "textDocument/hover") => {
                let formats = self.capabilities["textDocument"]["hover"]["contentFormat"].as_array();
                let in_markdown = formats.is_none_or(|formats| formats.contains(&json!("markdown")));
                self.at_target(params, |index, target| hover(index, target, in_markdown))
            }
            (_, "textDocument/definition") => self.at_target(params, |index, target| {
                let place = target.definition(index)?;
                Some(json!({"uri": place.document.uri, "range": place.document.range(place.span())}))
            }),
            (_, "textDocument/completion") => {
                let (uri, position) = (uri(params)?, position(params)?);
                let found = self.workspace.find(uri);
                Ok(json!(found.map(|(project, document)| complete(project, document, document.offset(position)))))
            }
            (_, "textDocument/formatting") => {
                Ok(json!(self.workspace.find(uri(params)?).and_then(|(_, document)| formatting(document))))
            }
            _ => Err((ErrorCode::MethodNotFound, format!("`{method}` is not supported"))),
        }
    }

    fn at_target(
        &mut self,
        params: &Value,
        answer: impl for<'a> Fn(&Index<'a>, &Target<'a>) -> Option<Value>,
    ) -> Answer {
        let (uri, position) = (uri(params)?, position(params)?);
        Ok(json!(self.workspace.find(uri).and_then(|(project, document)| {
            let index = Index::new(project, document);
            answer(&index, &Target::at(&index, document, document.offset(position))?)
        })))
    }

    fn initialize(&mut self, params: &Value) -> Value {
        let mut roots = if self.follows_editor() { folders(&params["workspaceFolders"]) } else { Vec::new() };
        if roots.is_empty() {
            let named = params["rootUri"].as_str().and_then(file_path);
            let named = named.or_else(|| params["rootPath"].as_str().map(PathBuf::from));
            roots.extend(named.filter(|_| self.follows_editor()).or_else(|| self.directory.canonicalize().ok()));
        }
        self.workspace.change_roots(roots, &[]);
        self.capabilities = params["capabilities"].clone();
        self.stage = Stage::Serving;
        json!({
            "serverInfo": {"name": "elt", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {
                "positionEncoding": "utf-16",
                // Whole texts, so that one lost message does not spoil all that follow.
                "textDocumentSync": {"openClose": true, "change": 1, "save": true},
                "hoverProvider": true,
                "definitionProvider": true,
                "completionProvider": {"triggerCharacters": [".", "$", "@"]},
                "documentFormattingProvider": true,
                "workspace": {"workspaceFolders": {"supported": true, "changeNotifications": true}},
            },
        })
    }

    /// `-C` wins over the editor's folders.
    fn follows_editor(&self) -> bool {
        self.directory == Path::new(".")
    }

    fn watch_files(&self) -> io::Result<()> {
        if self.capabilities["workspace"]["didChangeWatchedFiles"]["dynamicRegistration"] != true {
            return Ok(());
        }
        let params = json!({"registrations": [{
            "id": "files",
            "method": "workspace/didChangeWatchedFiles",
            "registerOptions": {"watchers": [{"globPattern": "**/*.elt"}]},
        }]});
        send(Request::new(0.into(), "client/registerCapability".to_owned(), params))
    }

    /// `None` if the notification is unknown or malformed. It has no answer in which to say so.
    fn notice(&mut self, Notification { method, params }: &Notification) -> Option<()> {
        let document = &params["textDocument"];
        let (uri, version) = (document["uri"].as_str(), document["version"].as_i64());
        match method.as_str() {
            "textDocument/didOpen" => self.workspace.open(Document::new(uri?, version, document["text"].as_str()?)),
            "textDocument/didChange" => {
                self.workspace.edit(uri?, version, Vec::<Change>::deserialize(&params["contentChanges"]).ok()?)?;
            }
            "textDocument/didClose" => self.workspace.close(uri?),
            "initialized" | "textDocument/didSave" | "workspace/didChangeWatchedFiles" => self.workspace.search_again(),
            "workspace/didChangeWorkspaceFolders" if self.follows_editor() => {
                self.workspace.change_roots(folders(&params["event"]["added"]), &folders(&params["event"]["removed"]));
            }
            _ => return None,
        }
        Some(())
    }
}

fn uri(params: &Value) -> Result<&str, (ErrorCode, String)> {
    let uri = params["textDocument"]["uri"].as_str();
    uri.ok_or_else(|| (ErrorCode::InvalidParams, "`textDocument.uri` must be a string".to_owned()))
}

fn position(params: &Value) -> Result<Position, (ErrorCode, String)> {
    Position::deserialize(&params["position"])
        .map_err(|error| (ErrorCode::InvalidParams, format!("`position`: {error}")))
}

fn folders(list: &Value) -> Vec<PathBuf> {
    list.as_array().into_iter().flatten().filter_map(|folder| file_path(folder["uri"].as_str()?)).collect()
}

/// `None` if the text does not parse.
fn formatting(document: &Document) -> Option<Vec<Value>> {
    let (text, formatted) = (document.text(), elt::format(&document.source_file(""))?);
    let edit = json!({"range": document.range(0..text.len()), "newText": formatted});
    Some(if formatted == text { Vec::new() } else { vec![edit] })
}
