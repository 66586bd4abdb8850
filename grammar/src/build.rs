//! Turns pest's pairs into the syntax tree.

use pest::Parser;
use pest::iterators::Pair;

use crate::explain::{self, DECLARATIONS, STATEMENTS};
use crate::parser::{Grammar, Rule};
use crate::tree::*;

type Node<'a> = Pair<'a, Rule>;

/// Parses a whole file. It never fails: mistakes are in `File::errors`.
pub fn parse(text: &str) -> File {
    let mut builder = Builder { text, file: File::default() };
    match Grammar::parse(Rule::file, text) {
        Ok(pairs) => {
            let comments = pairs.clone().flatten().filter(|pair| pair.as_rule() == Rule::comment);
            builder.file.comments = comments.map(|pair| span(&pair)).collect();
            let declarations = pairs.flat_map(Pair::into_inner).filter_map(|pair| builder.declaration(&pair));
            builder.file.declarations = declarations.collect();
        }
        Err(_) => builder.file.errors.push(explain::failure(text, 0, Rule::file, None)),
    }
    builder.file
}

struct Builder<'a> {
    text: &'a str,
    file: File,
}

impl Builder<'_> {
    fn declaration(&mut self, node: &Node) -> Option<Declaration> {
        let mut names = children(node, Rule::name).map(name);
        let kind = match node.as_rule() {
            Rule::project => DeclarationKind::Project { name: names.next()?, body: self.body(node) },
            Rule::param => DeclarationKind::Param {
                name: names.next()?,
                data_type: self.data_type(&child(node, Rule::data_type)?)?,
                default: child(node, Rule::value).and_then(|value| self.value(&value)),
            },
            Rule::env => DeclarationKind::Env { name: names.next()?, body: self.body(node) },
            Rule::zone => DeclarationKind::Zone { name: names.next()?, tier: names.next()?, body: self.body(node) },
            Rule::source => DeclarationKind::Source { name: names.next()?, kind: names.next()?, body: self.body(node) },
            Rule::stream => {
                DeclarationKind::Stream { name: own_name(node)?, zone: names.next()?, body: self.body(node) }
            }
            Rule::external => DeclarationKind::External { name: own_name(node)?, body: self.body(node) },
            Rule::table_rule => DeclarationKind::Rule {
                level: verbatim(child(node, Rule::level)?),
                name: own_name(node)?,
                body: self.body(node),
            },
            Rule::broken_declaration => self.broken_declaration(node),
            _ => return None,
        };
        Some(Declaration { doc: self.doc(node), kind })
    }

    fn broken_declaration(&mut self, node: &Node) -> DeclarationKind {
        let start = span(node).start;
        let keyword = child(node, Rule::word).map(verbatim);
        let form = keyword.as_ref().map(|word| DECLARATIONS.iter().find(|form| form.keyword == word.value));
        let unknown_keyword = match form {
            Some(None) => keyword,
            Some(Some(form)) => {
                self.file.errors.push(form.failure(self.text, start));
                None
            }
            None => {
                self.file.errors.push(explain::unexpected(self.text, start, "a declaration"));
                None
            }
        };
        let plain_name = || child(node, Rule::name).map(|node| name(node).value);
        DeclarationKind::Broken { unknown_keyword, name: own_name(node).map(|name| name.full()).or_else(plain_name) }
    }

    fn body(&mut self, node: &Node) -> Block {
        child(node, Rule::block).map(|block| self.block(&block)).unwrap_or_default()
    }

    fn block(&mut self, node: &Node) -> Block {
        let mut block = Block::default();
        for item in node.clone().into_inner() {
            match item.as_rule() {
                Rule::setting => block.settings.extend(self.setting(&item)),
                _ => block.statements.extend(self.statement(&item)),
            }
        }
        block
    }

    fn setting(&mut self, node: &Node) -> Option<Setting> {
        Some(Setting { name: name(node.clone().into_inner().next()?), value: self.value(&child(node, Rule::value)?)? })
    }

    fn statement(&mut self, node: &Node) -> Option<Statement> {
        let start = span(node).start;
        let word = explain::leading_word(node.as_str());
        let keyword = Spanned { value: word.to_owned(), span: Span { start, end: start + word.len() } };
        let mut names = children(node, Rule::name).map(name);
        let kind = match node.as_rule() {
            Rule::columns => {
                let before = self.file.errors.len();
                for broken in children(node, Rule::broken_column) {
                    self.file.errors.push(explain::COLUMN.failure(self.text, span(&broken).start));
                }
                StatementKind::Columns { columns: self.columns(node), complete: self.file.errors.len() == before }
            }
            Rule::format => StatementKind::Format { kind: names.next()?, options: self.body(node) },
            Rule::load => StatementKind::Load { kind: names.next()?, column: names.next(), options: self.body(node) },
            Rule::rejects => StatementKind::Rejects(self.body(node)),
            Rule::key => StatementKind::Key(names.collect()),
            Rule::from => StatementKind::From(children(node, Rule::node_name).filter_map(node_name).collect()),
            Rule::sql => StatementKind::Sql(verbatim(child(node, Rule::query)?)),
            Rule::trim => StatementKind::Trim(selectors(node)),
            Rule::rename => match names.next() {
                Some(style) => StatementKind::RenameAll { style },
                None => StatementKind::Rename(children(node, Rule::renaming).filter_map(renaming).collect()),
            },
            Rule::select => StatementKind::Select(selectors(node)),
            Rule::drop => StatementKind::Drop(selectors(node)),
            Rule::derive => {
                StatementKind::Derive { column: names.next()?, expression: verbatim(child(node, Rule::expression)?) }
            }
            Rule::filter => StatementKind::Filter(verbatim(child(node, Rule::expression)?)),
            Rule::broken_item => self.broken_item(node, word),
            _ => return None,
        };
        Some(Statement { keyword, kind })
    }

    fn broken_item(&mut self, node: &Node, word: &str) -> StatementKind {
        let is_setting = word.is_empty() || node.as_str()[word.len()..].trim_start().starts_with(['=', ':']);
        let form = match STATEMENTS.iter().find(|form| form.keyword == word) {
            Some(form) => form,
            None if is_setting => &explain::SETTING,
            None => return StatementKind::Unknown,
        };
        self.file.errors.push(form.failure(self.text, span(node).start));
        StatementKind::Broken
    }

    fn columns(&mut self, node: &Node) -> Vec<Column> {
        children(node, Rule::column).filter_map(|column| self.column(&column)).collect()
    }

    fn column(&mut self, node: &Node) -> Option<Column> {
        Some(Column {
            doc: self.doc(node),
            name: name(child(node, Rule::name)?),
            data_type: self.data_type(&child(node, Rule::data_type)?)?,
            optional: child(node, Rule::optional).map(|word| span(&word)),
            from: child(node, Rule::column_from).and_then(|from| self.value(&from)),
            format: child(node, Rule::column_format).and_then(|format| child(&format, Rule::string)).map(name),
            labels: children(node, Rule::label).filter_map(|label| child(&label, Rule::name)).map(name).collect(),
        })
    }

    fn data_type(&mut self, node: &Node) -> Option<DataType> {
        Some(DataType {
            name: verbatim(child(node, Rule::word)?),
            arguments: children(node, Rule::number).map(verbatim).collect(),
            element: child(node, Rule::data_type).and_then(|element| self.data_type(&element)).map(Box::new),
            fields: self.columns(node),
            nullable: child(node, Rule::nullable).is_some(),
            span: span(node),
        })
    }

    fn value(&mut self, parent: &Node) -> Option<Value> {
        let node = parent.clone().into_inner().next()?;
        let text = node.as_str();
        let value = match node.as_rule() {
            Rule::string => ValueKind::String(name(node.clone()).value),
            Rule::name => ValueKind::Word(name(node.clone()).value),
            Rule::number => ValueKind::Number(text.to_owned()),
            Rule::percentage => ValueKind::Percentage(text.trim_end_matches('%').to_owned()),
            Rule::duration => ValueKind::Duration(text.to_owned()),
            Rule::list => ValueKind::List(self.values(&node)),
            Rule::block => ValueKind::Map(self.block(&node)),
            Rule::call => {
                ValueKind::Call { function: verbatim(child(&node, Rule::word)?), arguments: self.values(&node) }
            }
            _ => return None,
        };
        Some(Spanned { value, span: span(&node) })
    }

    fn values(&mut self, node: &Node) -> Vec<Value> {
        children(node, Rule::value).filter_map(|value| self.value(&value)).collect()
    }

    /// The `---` lines among the comments that stand directly above `node`.
    fn doc(&self, node: &Node) -> Option<String> {
        let mut position = span(node).start;
        let earlier = self.file.comments.partition_point(|comment| comment.end <= position);
        let mut lines = Vec::new();
        for comment in self.file.comments[..earlier].iter().rev() {
            let before = self.text[..comment.start].trim_end_matches([' ', '\t', '\u{feff}']);
            let starts_line = before.is_empty() || before.ends_with(['\n', '\r']);
            if !starts_line || !self.text[comment.end..position].trim_start().is_empty() {
                break;
            }
            let line = self.text[comment.start..comment.end].strip_prefix("---");
            lines.extend(line.filter(|line| !line.starts_with('-')).map(str::trim));
            position = comment.start;
        }
        lines.reverse();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}

fn span(node: &Node) -> Span {
    Span { start: node.as_span().start(), end: node.as_span().end() }
}

fn children<'a>(node: &Node<'a>, rule: Rule) -> impl Iterator<Item = Node<'a>> + use<'a> {
    node.clone().into_inner().filter(move |child| child.as_rule() == rule)
}

fn child<'a>(node: &Node<'a>, rule: Rule) -> Option<Node<'a>> {
    children(node, rule).next()
}

fn verbatim(node: Node) -> Name {
    Spanned { value: node.as_str().to_owned(), span: span(&node) }
}

/// A word, a quoted name or a string.
fn name(node: Node) -> Name {
    let text = node.as_str();
    let unquoted = |quote: &str| {
        let inner = text.strip_prefix(quote)?.strip_suffix(quote)?;
        Some(inner.replace(&quote.repeat(2), quote))
    };
    let value = unquoted("'").or_else(|| unquoted("\"")).unwrap_or_else(|| text.to_owned());
    Spanned { value, span: span(&node) }
}

fn node_name(node: Node) -> Option<NodeName> {
    let mut names = children(&node, Rule::name).map(name);
    Some(NodeName { parent: names.next()?, name: names.next()?, span: span(&node) })
}

fn own_name(declaration: &Node) -> Option<NodeName> {
    node_name(child(declaration, Rule::node_name)?)
}

fn renaming(node: Node) -> Option<(Name, Name)> {
    let mut names = children(&node, Rule::name).map(name);
    Some((names.next()?, names.next()?))
}

fn selectors(node: &Node) -> Vec<Selector> {
    let selector = |child: Node| match child.as_rule() {
        Rule::name => Some(Selector::Name(name(child))),
        Rule::string => Some(Selector::Pattern(name(child))),
        _ => None,
    };
    node.clone().into_inner().filter_map(selector).collect()
}
