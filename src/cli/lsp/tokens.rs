//! Any text as tokens, nested by their brackets. One lexical convention holds inside and outside SQL.

use std::ops::Range;

/// Past this, a bracket is a plain mark, so that no text can exhaust the stack.
const DEEPEST: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    Quoted,
    /// The text between two bars of a test's row, in which quotes and brackets mean nothing.
    Cell,
    String,
    Number,
    Mark,
    Braces,
    /// Round or square.
    Brackets,
}

pub(super) struct Token {
    pub(super) kind: Kind,
    pub(super) span: Range<usize>,
    /// Without its quotes. Of brackets, the opening one.
    pub(super) text: String,
    pub(super) starts_line: bool,
    /// What stands between its brackets.
    pub(super) inner: Vec<Token>,
}

impl Token {
    /// Whether it is this bare word or this mark.
    pub(super) fn is(&self, text: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Mark) && self.text == text
    }

    /// Whether it is one of these SQL keywords, in any case.
    pub(super) fn is_any(&self, keywords: &[&str]) -> bool {
        self.kind == Kind::Word && keywords.iter().any(|keyword| self.text.eq_ignore_ascii_case(keyword))
    }

    pub(super) fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Quoted | Kind::Cell)
    }

    pub(super) fn names(&self, name: &str) -> bool {
        self.is_name() && self.text == name
    }

    pub(super) fn is_group(&self) -> bool {
        matches!(self.kind, Kind::Braces | Kind::Brackets)
    }
}

pub(super) fn is_word_part(character: char) -> bool {
    let is_beyond_ascii = !character.is_ascii() && !character.is_whitespace() && character != '\u{feff}';
    character.is_ascii_alphanumeric() || character == '_' || is_beyond_ascii
}

/// A name as it must be typed.
pub(super) fn spelled(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|character| character.is_alphanumeric() || character == '_');
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// The tokens in a row, without comments. A quote that is not closed ends with its line.
pub(super) fn scan(text: &str) -> Vec<Token> {
    let last_comment_end = text.rfind("*/").unwrap_or(0);
    let mut tokens: Vec<Token> = Vec::new();
    let (mut start, mut starts_line, mut is_in_rows) = (0, true, false);
    while let Some(first) = text[start..].chars().next() {
        let rest = &text[start..];
        let until = |stops: fn(char) -> bool| rest.find(stops).unwrap_or(rest.len());
        let follows = |mark| tokens.last().is_some_and(|last| last.is(mark));
        let cell = if is_in_rows && !starts_line && follows("|") { cell_length(rest) } else { 0 };
        let (kind, length) = match first {
            _ if cell > 0 => (Some(Kind::Cell), cell),
            '-' if rest.starts_with("--") => (None, until(|character| matches!(character, '\n' | '\r'))),
            '/' if rest.starts_with("/*") && start + 2 <= last_comment_end => {
                (None, rest[2..].find("*/").map_or(2, |end| end + 4))
            }
            '-' if rest.starts_with("->") => (Some(Kind::Mark), 2),
            '\'' => (Some(Kind::String), long_string_length(&tokens, rest).unwrap_or_else(|| quoted_length(rest))),
            '"' => (Some(Kind::Quoted), quoted_length(rest)),
            '0'..='9' => (Some(Kind::Number), until(|character| !is_word_part(character))),
            _ if is_word_part(first) => (Some(Kind::Word), until(|character| !is_word_part(character))),
            _ => (first.is_ascii_punctuation().then_some(Kind::Mark), first.len_utf8()),
        };
        let written = &rest[..length];
        if let Some(kind) = kind {
            // No SQL starts with a bar, so one after a brace starts a test's rows.
            is_in_rows = if written == "|" { is_in_rows || follows("{") } else { is_in_rows && !starts_line };
            let text = if matches!(kind, Kind::String | Kind::Quoted) { unquoted(written) } else { written.to_owned() };
            tokens.push(Token { kind, span: start..start + length, text, starts_line, inner: Vec::new() });
        }
        starts_line = kind.is_none() && (starts_line || matches!(first, '\n' | '\r'));
        start += length;
    }
    tokens
}

/// 0 unless the text starts with a cell that a bar closes and that is not in quotes.
fn cell_length(text: &str) -> usize {
    let is_quoted =
        text.starts_with(['\'', '"']) && text[quoted_length(text)..].trim_start_matches([' ', '\t']).starts_with('|');
    if is_quoted || text.starts_with([' ', '\t', '}']) || text.starts_with("--") {
        return 0;
    }
    let end = text.find(['|', '\n', '\r']).filter(|&end| text[end..].starts_with('|'));
    end.map_or(0, |end| text[..end].trim_end().len())
}

/// The strings of a few settings may span lines.
fn long_string_length(before: &[Token], text: &str) -> Option<usize> {
    let [.., name, sign] = before else { return None };
    (sign.is("=") && ["query", "after", "body", "fetchXml"].contains(&name.text.as_str())).then_some(())?;
    let mut quotes = text.match_indices('\'').skip(1).map(|(at, _)| at).peekable();
    let end = std::iter::from_fn(|| quotes.next().map(|at| (at, quotes.next_if_eq(&(at + 1)).is_none())))
        .find(|(_, is_single)| *is_single)?
        .0
        + 1;
    let rest = text[end..].trim_start_matches([' ', '\t']);
    (rest.is_empty() || rest.starts_with([',', '}', '\n', '\r']) || rest.starts_with("--")).then_some(end)
}

fn quoted_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut at = 1;
    loop {
        match bytes.get(at) {
            None | Some(b'\n' | b'\r') => return at,
            Some(&byte) if byte != bytes[0] => at += 1,
            Some(quote) if bytes.get(at + 1) == Some(quote) => at += 2,
            Some(_) => return at + 1,
        }
    }
}

fn unquoted(written: &str) -> String {
    let (quote, rest) = written.split_at(1);
    rest.strip_suffix(quote).unwrap_or(rest).replace(&quote.repeat(2), quote)
}

/// A brace that is not closed takes all that follows. Any other such bracket takes nothing, and stays a mark, so that
/// `select sum(o. from shop.orders o` still has its `from`.
pub(super) fn nest(flat: impl Iterator<Item = Token>) -> Vec<Token> {
    let mut nested: Vec<Token> = Vec::new();
    let mut open: Vec<usize> = Vec::new();
    for token in flat {
        let opening = [("}", "{"), (")", "("), ("]", "[")].into_iter().find(|(closing, _)| token.is(closing));
        let depth = opening.and_then(|(_, opening)| {
            let depth = open.iter().rposition(|&at| nested[at].is(opening) || nested[at].is("{"))?;
            nested[open[depth]].is(opening).then_some(depth)
        });
        if let Some(depth) = depth {
            close(&mut nested, open[depth], token.span.end);
            open.truncate(depth);
        } else {
            if open.len() < DEEPEST && ["{", "(", "["].iter().any(|opening| token.is(opening)) {
                open.push(nested.len());
            }
            nested.push(token);
        }
    }
    let end = nested.last().map_or(0, |last| last.span.end);
    for at in open.into_iter().rev() {
        if nested[at].is("{") {
            close(&mut nested, at, end);
        }
    }
    nested
}

fn close(tokens: &mut Vec<Token>, at: usize, end: usize) {
    let inner = tokens.split_off(at + 1);
    let group = &mut tokens[at];
    group.kind = if group.is("{") { Kind::Braces } else { Kind::Brackets };
    (group.span.end, group.inner) = (end, inner);
}

/// The index of the token that holds a byte.
pub(super) fn index_at(tokens: &[Token], offset: usize) -> Option<usize> {
    let index = tokens.partition_point(|token| token.span.end <= offset);
    tokens.get(index).filter(|token| token.span.start <= offset).map(|_| index)
}

/// A token that holds no others, among its neighbours.
#[derive(Clone, Copy)]
pub(super) struct Spot<'a> {
    pub(super) before: &'a [Token],
    pub(super) token: &'a Token,
    pub(super) after: &'a [Token],
}

impl<'a> Spot<'a> {
    pub(super) fn at(tokens: &'a [Token], offset: usize) -> Option<Spot<'a>> {
        let index = index_at(tokens, offset)?;
        match &tokens[index] {
            group if group.is_group() => Spot::at(&group.inner, offset),
            token => Some(Spot { before: &tokens[..index], token, after: &tokens[index + 1..] }),
        }
    }

    pub(super) fn offset(self) -> usize {
        self.token.span.start
    }

    pub(super) fn follows(self, text: &str) -> bool {
        self.before.last().is_some_and(|token| token.is(text))
    }

    /// Whether it stands after one of a column's field names, as in `from 'a' or 'b' here`.
    pub(super) fn follows_field_name(self) -> bool {
        matches!(self.before, [.., word, name] if name.kind == Kind::String && (word.is("from") || word.is("or")))
    }

    /// The names before its dot: `a` and `b` in `a.b.here`.
    pub(super) fn qualifiers(self) -> Vec<&'a str> {
        let pairs = self.before.rchunks_exact(2).take_while(|pair| pair[0].is_name() && pair[1].is("."));
        let mut names: Vec<&str> = pairs.map(|pair| pair[0].text.as_str()).collect();
        names.reverse();
        names
    }

    /// The name after its dot: `b` in `here.b`.
    pub(super) fn member(self) -> Option<&'a Token> {
        match self.after {
            [dot, name, ..] if dot.is(".") && name.is_name() => Some(name),
            _ => None,
        }
    }
}

/// `a.b`, if the tokens start so.
pub(super) fn table_name(tokens: &[Token]) -> Option<String> {
    match tokens {
        [parent, dot, name, ..] if parent.is_name() && dot.is(".") && name.is_name() => {
            Some(format!("{}.{}", parent.text, name.text))
        }
        _ => None,
    }
}

/// Every `a.b` among the tokens, at any depth.
pub(super) fn table_names(tokens: &[Token]) -> Vec<String> {
    tokens.windows(3).filter_map(table_name).chain(tokens.iter().flat_map(|token| table_names(&token.inner))).collect()
}
