//! Turns pest's pairs into the syntax tree.

use pest::Parser;
use pest::iterators::Pair;

use crate::explain::{self, DECLARATIONS, STATEMENTS};
use crate::node::*;
use crate::parser::{Grammar, Rule, is_fixed_word, step_rule};
use crate::tree::*;

/// Parses a whole file, whose spans start at `base`. It never fails: mistakes are in `File::errors`.
pub fn parse(text: &str, base: usize) -> File {
    let mut builder = TreeBuilder { text, base, file: File::default() };
    match Grammar::parse(Rule::file, text) {
        Ok(pairs) => {
            let comments = pairs.clone().flatten().filter(|pair| pair.as_rule() == Rule::comment);
            builder.file.comments = comments.map(|pair| span(&Node { pair, base })).collect();
            let declarations =
                pairs.flat_map(Pair::into_inner).filter_map(|pair| builder.declaration(&Node { pair, base }));
            builder.file.declarations = declarations.collect();
        }
        Err(_) => builder.file.errors.push(explain::failure(text, 0, Rule::file, None)),
    }
    // `explain` knows only this file's text.
    builder.file.errors.iter_mut().for_each(|error| error.span = error.span.shifted(base));
    builder.file
}

struct TreeBuilder<'a> {
    text: &'a str,
    base: usize,
    file: File,
}

impl TreeBuilder<'_> {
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
            Rule::sink => DeclarationKind::Sink { name: names.next()?, kind: names.next()?, body: self.body(node) },
            Rule::stream => {
                DeclarationKind::Stream { name: own_name(node)?, zone: names.next()?, body: self.body(node) }
            }
            Rule::external => DeclarationKind::External { name: own_name(node)?, body: self.body(node) },
            Rule::table_rule => DeclarationKind::Rule {
                level: verbatim(child(node, Rule::level)?),
                name: own_name(node)?,
                body: self.body(node),
            },
            Rule::steps => DeclarationKind::Steps { name: names.next()?, body: self.body(node) },
            Rule::function => {
                DeclarationKind::Function { name: names.next()?, parameters: names.collect(), body: expression(node)? }
            }
            Rule::test => DeclarationKind::Test {
                title: name(child(node, Rule::string)?),
                subject: own_name(node)?,
                fixtures: children(node, Rule::fixture).map(fixture).collect(),
            },
            Rule::broken_declaration => self.broken_declaration(node),
            _ => return None,
        };
        Some(Declaration { doc: self.doc(node), kind, span: span(node) })
    }

    fn broken_declaration(&mut self, node: &Node) -> DeclarationKind {
        let start = span(node).start - self.base;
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
        let mut block = Block { end: span(node).end, ..Block::default() };
        for item in node.inner() {
            match item.as_rule() {
                Rule::setting => block.settings.extend(self.setting(&item)),
                _ => block.statements.extend(self.statement(&item)),
            }
        }
        block
    }

    fn setting(&mut self, node: &Node) -> Option<Setting> {
        let value = match (expression(node), child(node, Rule::long_string).map(name)) {
            (Some(sql), _) => Spanned { span: sql.span, value: ValueKind::Sql(sql) },
            (_, Some(text)) => Spanned { span: text.span, value: ValueKind::String(text.value.replace("\r\n", "\n")) },
            _ => self.value(&child(node, Rule::value)?)?,
        };
        Some(Setting { name: name(node.inner().next()?), value })
    }

    fn statement(&mut self, node: &Node) -> Option<Statement> {
        let keyword = keyword(node);
        let mut names = children(node, Rule::name).map(name);
        let kind = match node.as_rule() {
            Rule::columns => {
                let before = self.file.errors.len();
                for broken in children(node, Rule::broken_column) {
                    self.file.errors.push(explain::COLUMN.failure(self.text, span(&broken).start - self.base));
                }
                StatementKind::Columns { columns: self.columns(node), complete: self.file.errors.len() == before }
            }
            Rule::format => StatementKind::Format { kind: names.next()?, options: self.body(node) },
            Rule::load => StatementKind::Load { kind: names.next()?, column: names.next(), options: self.body(node) },
            Rule::rejects => StatementKind::Rejects(self.body(node)),
            Rule::key => StatementKind::Key(names.collect()),
            Rule::from => StatementKind::From(children(node, Rule::node_name).filter_map(node_name).collect()),
            Rule::sql => match child(node, Rule::string) {
                Some(path) => StatementKind::SqlFile(name(path)),
                None => StatementKind::Sql(verbatim(child(node, Rule::query)?)),
            },
            Rule::assertion => StatementKind::Assert {
                name: names.next()?,
                query: verbatim(child(node, Rule::query)?),
                otherwise: names.next()?,
            },
            Rule::freshness => StatementKind::Fresh {
                within: verbatim(child(node, Rule::duration)?),
                column: child(node, Rule::word_on).and_then(|_| names.next()),
                otherwise: names.next()?,
            },
            Rule::step_rename => match names.next() {
                Some(style) => StatementKind::RenameAll { style },
                None => StatementKind::Rename(children(node, Rule::renaming).filter_map(two_names).collect()),
            },
            Rule::step_expect => {
                StatementKind::Expect { name: names.next()?, condition: expectation(node)?, otherwise: names.next()? }
            }
            Rule::step_pivot => {
                let function = names.next()?;
                let span = Span { start: function.span.start, end: span(&child(node, Rule::close_paren)?).end };
                let aggregate =
                    Spanned { value: self.text[span.start - self.base..span.end - self.base].to_owned(), span };
                let cell = |cell: Node| Some((verbatim(cell.inner().next()?), name(child(&cell, Rule::name)?)));
                let cells = children(node, Rule::cell).filter_map(cell).collect();
                StatementKind::Pivot { aggregate, column: names.next()?, cells, by: selectors(node) }
            }
            Rule::step_explode => StatementKind::Explode(aliased(child(node, Rule::aliased)?)?),
            Rule::step_lookup => StatementKind::Lookup {
                columns: children(node, Rule::aliased).filter_map(aliased).collect(),
                table: own_name(node)?,
                on: children(node, Rule::pairing).filter_map(two_names).collect(),
                at: names.next(),
            },
            Rule::partition => StatementKind::Partition(selectors(node)),
            Rule::allow => StatementKind::Allow { what: name(node.inner().next()?), table: own_name(node) },
            Rule::slice => {
                let column = |path: Node| Some((own_name(&path)?, name(child(&path, Rule::name)?)));
                let on = children(node, Rule::node_column).filter_map(column).collect();
                StatementKind::Slice { period: names.next()?, on, options: self.body(node) }
            }
            Rule::retry => StatementKind::Retry {
                times: verbatim(child(node, Rule::number)?),
                pause: child(node, Rule::duration).map(verbatim),
            },
            Rule::paginate => StatementKind::Paginate { kind: names.next()?, options: self.body(node) },
            Rule::publish => StatementKind::Publish {
                sink: names.next()?,
                target: name(child(node, Rule::string)?),
                options: self.body(node),
            },
            Rule::use_steps => StatementKind::Use(names.next()?),
            Rule::broken_item => self.broken_item(node, &keyword.value),
            rule if step_rule(&keyword.value) == Some(rule) => StatementKind::Step(Box::new(self.arguments(node))),
            _ => return None,
        };
        Some(Statement { keyword, kind, span: span(node) })
    }

    fn arguments(&mut self, step: &Node) -> Arguments {
        Arguments {
            words: step.inner().filter(|part| is_fixed_word(part.as_rule())).map(|word| keyword(&word)).collect(),
            names: children(step, Rule::name).map(name).collect(),
            column_lists: children(step, Rule::column_list).map(|list| listed(&list)).collect(),
            expression: expression(step),
            string: child(step, Rule::string).map(name),
            data_type: child(step, Rule::data_type).and_then(|data_type| self.data_type(&data_type)),
            format: column_format(step),
            value: child(step, Rule::value).and_then(|value| self.value(&value)),
            returns: self.columns(step),
            options: self.body(step),
        }
    }

    fn broken_item(&mut self, node: &Node, word: &str) -> StatementKind {
        let is_setting = word.is_empty() || node.as_str()[word.len()..].trim_start().starts_with(['=', ':']);
        let start = span(node).start - self.base;
        let is_freshness = node.as_str().split_whitespace().take(2).eq(["expect", "fresh"]);
        let error = match (STATEMENTS.iter().find(|form| form.keyword == word), step_rule(word)) {
            _ if is_freshness => explain::FRESHNESS.failure(self.text, start),
            (Some(form), _) => form.failure(self.text, start),
            // `python` is both a step and a setting of the project.
            (_, Some(Rule::step_python)) if is_setting => explain::SETTING.failure(self.text, start),
            (_, Some(rule)) => {
                SyntaxError { step: Some(word.to_owned()), ..explain::failure(self.text, start, rule, None) }
            }
            _ if is_setting => explain::SETTING.failure(self.text, start),
            _ => return StatementKind::Unknown,
        };
        self.file.errors.push(error);
        StatementKind::Broken
    }

    fn columns(&mut self, node: &Node) -> Vec<Column> {
        children(node, Rule::column).filter_map(|column| self.column(&column)).collect()
    }

    fn column(&mut self, node: &Node) -> Option<Column> {
        let from = child(node, Rule::column_from);
        let other_names = from.iter().flat_map(|from| children(from, Rule::column_or));
        Some(Column {
            doc: self.doc(node),
            name: name(child(node, Rule::name)?),
            data_type: self.data_type(&child(node, Rule::data_type)?)?,
            optional: child(node, Rule::optional).map(|word| span(&word)),
            from: from.as_ref().and_then(|from| self.value(from)),
            other_names: other_names.filter_map(|other| child(&other, Rule::string)).map(name).collect(),
            format: column_format(node),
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
        let node = parent.inner().next()?;
        let text = node.as_str();
        let value = match node.as_rule() {
            Rule::string => ValueKind::String(name(node.clone()).value),
            Rule::name => ValueKind::Word(name(node.clone()).value),
            Rule::node_name => ValueKind::Node(node_name(node.clone())?),
            Rule::node_column => ValueKind::Column(own_name(&node)?, name(child(&node, Rule::name)?)),
            Rule::named_block => ValueKind::NamedMap(verbatim(child(&node, Rule::word)?), self.body(&node)),
            Rule::number => ValueKind::Number(text.to_owned()),
            Rule::range => text.split_once("..").map(|(first, last)| ValueKind::Range(first.into(), last.into()))?,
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

    /// The `---` lines among the comments directly above `node`.
    fn doc(&self, node: &Node) -> Option<String> {
        let mut position = span(node).start;
        let earlier = self.file.comments.partition_point(|comment| comment.end <= position);
        let mut lines = Vec::new();
        position -= self.base;
        for comment in self.file.comments[..earlier].iter().rev() {
            let comment = comment.start - self.base..comment.end - self.base;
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
