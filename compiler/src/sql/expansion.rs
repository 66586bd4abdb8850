//! Puts the body of a project's `function` in place of each call, before the SQL is parsed. So the plan
//! holds no functions, and a rule's fingerprint changes with those that it uses.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use datafusion_expr::sqlparser::ast::{Expr, visit_expressions};
use datafusion_expr::sqlparser::tokenizer::Token;
use elt_grammar::internal::{Name, Span, Sql};

use super::survey::{check_size, tables};
use super::text::{SqlText, too_large};
use crate::diagnostic::{Code, Problem};

const MAX_EXPANSION_BYTES: usize = 4 << 20;

#[derive(Clone, PartialEq)]
pub(crate) struct ProjectFunction {
    parameters: usize,
    /// Each text is followed by the argument of that number, if any.
    pieces: Vec<(String, Option<usize>)>,
}

/// SQL with no calls of the project's functions left in it.
#[derive(Clone, Default)]
pub(crate) struct Expansion {
    pub(crate) text: String,
    /// For each part of `text`: where it starts, its span in the file, and whether it is an exact copy of that span.
    parts: Vec<(usize, Span, bool)>,
    /// Only `of_query` fills this in.
    survey: Option<Arc<QuerySurvey>>,
}

/// What is needed of a query's tokens later, so that it is not tokenised again for each.
struct QuerySurvey {
    /// Their spans are in the expansion's text.
    tables: Vec<Name>,
    normalised: String,
}

type FunctionLookup<'a> = &'a dyn Fn(&str) -> Option<&'a ProjectFunction>;

impl ProjectFunction {
    pub(crate) fn new(parameters: &[Name], body: &Expansion) -> Result<ProjectFunction, Problem> {
        let template = || {
            let sql = SqlText::new(&body.text)?;
            let tree = sql.expression()?;
            check_size(&tree, &sql)?;
            let mut mentions = Vec::new();
            let _ = visit_expressions(&tree, |expression| {
                if let Expr::Identifier(name) = expression {
                    mentions.push((sql.bytes(name.span, false), name.value.clone()));
                }
                ControlFlow::<()>::Continue(())
            });
            mentions.sort();
            let names: Vec<&str> = parameters.iter().map(|name| name.value.as_str()).collect();
            let (mut pieces, mut from) = (Vec::new(), 0);
            for (span, name) in mentions {
                let number = names.iter().position(|own| *own == name);
                let number =
                    number.ok_or_else(|| Problem::unknown(Code::UnknownName, span, "parameter", &name, &names))?;
                pieces.push((body.text.get(from..span.start).unwrap_or_default().to_owned(), Some(number)));
                from = span.end;
            }
            pieces.push((body.text[from..].to_owned(), None));
            Ok(ProjectFunction { parameters: parameters.len(), pieces })
        };
        template().map_err(|problem| body.relocate(problem))
    }

    /// Its body, without the arguments.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().map(|(text, _)| text.as_str())
    }

    /// The names that a piece of SQL calls.
    pub(crate) fn called_in(sql: &Sql) -> Vec<String> {
        let Ok(text) = SqlText::new(&sql.value) else { return Vec::new() };
        (0..text.tokens.len()).filter_map(|index| call_at(&text, index)).map(str::to_owned).collect()
    }
}

impl Expansion {
    pub(crate) fn new<'a>(sql: &Sql, functions: FunctionLookup<'a>) -> Result<Expansion, Problem> {
        let text = SqlText::new(&sql.value).map_err(|problem| problem.shifted(sql.span.start))?;
        Expansion::of_tokens(sql, &text, functions)
    }

    /// For a query whose text starts at offset 0. `None` if it is invalid. `new` or `tables` then says why.
    pub(crate) fn of_query<'a>(query: &str, functions: FunctionLookup<'a>) -> Option<Expansion> {
        let sql = Sql { value: query.to_owned(), span: Span { start: 0, end: query.len() } };
        let written = SqlText::new(query).ok()?;
        let expansion = Expansion::of_tokens(&sql, &written, functions).ok()?;
        let survey = |text: &SqlText, skipped: usize| {
            let mut tables = tables(text).ok()?;
            for Name { span, .. } in &mut tables {
                *span = Span { start: span.start - skipped, end: span.end - skipped };
            }
            Some(Arc::new(QuerySurvey { tables, normalised: text.normalised() }))
        };
        let survey = match expansion.parts.iter().all(|(_, _, is_copy)| *is_copy) {
            true => survey(&written, written.start().start)?,
            false => survey(&SqlText::new(&expansion.text).ok()?, 0)?,
        };
        Some(Expansion { survey: Some(survey), ..expansion })
    }

    /// For SQL that is written this much later in the files.
    pub(crate) fn shifted(mut self, offset: usize) -> Expansion {
        self.parts.iter_mut().for_each(|(_, span, _)| *span = span.shifted(offset));
        self
    }

    /// Each mention of a table in a query. The spans are in the file.
    pub(crate) fn tables(&self) -> Result<Vec<Name>, Problem> {
        let found = match &self.survey {
            Some(survey) => survey.tables.clone(),
            None => SqlText::new(&self.text).and_then(|sql| tables(&sql)).map_err(|problem| self.relocate(problem))?,
        };
        Ok(found.into_iter().map(|table| Name { span: self.locate(table.span), ..table }).collect())
    }

    /// As `SqlText::normalised`.
    pub(crate) fn normalised(&self) -> Option<String> {
        match &self.survey {
            Some(survey) => Some(survey.normalised.clone()),
            None => SqlText::new(&self.text).ok().map(|sql| sql.normalised()),
        }
    }

    fn of_tokens<'a>(sql: &Sql, text: &SqlText, functions: FunctionLookup<'a>) -> Result<Expansion, Problem> {
        let mut expansion = Expansion::default();
        expansion.expand(sql, text, 0..text.tokens.len(), functions)?;
        expansion.parts.push((expansion.text.len(), Span { start: sql.span.end, end: sql.span.end }, true));
        Ok(expansion)
    }

    fn expand<'a>(
        &mut self,
        sql: &Sql,
        text: &SqlText,
        tokens: Range<usize>,
        functions: FunctionLookup<'a>,
    ) -> Result<(), Problem> {
        if tokens.is_empty() {
            return Ok(());
        }
        let (mut index, mut copied) = (tokens.start, text.spans[tokens.start].start);
        while index < tokens.end {
            let found =
                call_at(text, index).and_then(|name| Some((name, functions(name)?, arguments(text, index + 1)?)));
            let Some((name, function, (arguments, close))) = found else {
                index += 1;
                continue;
            };
            self.copy(sql, copied..text.spans[index].start);
            let call = Span { start: text.spans[index].start, end: text.spans[close].end }.shifted(sql.span.start);
            if arguments.len() != function.parameters {
                let message = format!("`{name}` takes {} and not {} arguments", function.parameters, arguments.len());
                return Err(Problem::new(Code::TypeMismatch, call, message));
            }
            self.write("(", call)?;
            for (piece, argument) in &function.pieces {
                self.write(piece, call)?;
                if let Some(argument) = argument {
                    self.write("(", call)?;
                    self.expand(sql, text, arguments[*argument].clone(), functions)?;
                    self.write(")", call)?;
                }
            }
            self.write(")", call)?;
            (index, copied) = (close + 1, text.spans[close].end);
        }
        self.copy(sql, copied..text.spans[tokens.end - 1].end.max(copied));
        Ok(())
    }

    fn copy(&mut self, sql: &Sql, bytes: Range<usize>) {
        self.parts.push((self.text.len(), Span { start: bytes.start, end: bytes.end }.shifted(sql.span.start), true));
        self.text.push_str(&sql.value[bytes]);
    }

    fn write(&mut self, text: &str, call: Span) -> Result<(), Problem> {
        self.parts.push((self.text.len(), call, false));
        self.text.push_str(text);
        if self.text.len() > MAX_EXPANSION_BYTES {
            Err(too_large(call, "with its functions written out, this is longer than 4 MiB"))
        } else {
            Ok(())
        }
    }

    /// The span in the file that a span of `text` comes from. A function's body maps to its call.
    pub(crate) fn locate(&self, span: Span) -> Span {
        let part =
            |offset: usize| self.parts[self.parts.partition_point(|(start, ..)| *start <= offset).saturating_sub(1)];
        let start = match part(span.start) {
            (at, origin, true) => origin.start + span.start - at,
            (_, call, false) => call.start,
        };
        let end = match part(span.end.saturating_sub(1).max(span.start)) {
            (at, origin, true) => origin.start + span.end - at,
            (_, call, false) => call.end,
        };
        Span { start, end: end.max(start) }
    }

    pub(crate) fn relocate(&self, problem: Problem) -> Problem {
        Problem { span: self.locate(problem.span), ..problem }
    }
}

fn call_at<'t>(text: &'t SqlText, index: usize) -> Option<&'t str> {
    let Token::Word(word) = &text.tokens[index].token else { return None };
    let is_qualified = index > 0 && text.tokens[index - 1].token == Token::Period;
    (text.tokens.get(index + 1)?.token == Token::LParen && !is_qualified).then_some(&word.value)
}

/// The tokens of each argument after the bracket at `open`, and the closing bracket.
fn arguments(text: &SqlText, open: usize) -> Option<(Vec<Range<usize>>, usize)> {
    let (mut arguments, mut start, mut depth) = (Vec::new(), open + 1, 0);
    for (index, token) in text.tokens.iter().enumerate().skip(open) {
        depth += match token.token {
            Token::LBracket | Token::LBrace => 1,
            Token::RBracket | Token::RBrace => -1,
            _ => text.depth(index),
        };
        if depth == 0 || depth == 1 && token.token == Token::Comma {
            arguments.extend((index > open + 1).then_some(start..index));
            start = index + 1;
        }
        if depth == 0 {
            return Some((arguments, index));
        }
    }
    None
}
