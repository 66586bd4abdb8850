//! The thing that the cursor is on, and where it is defined.

use std::ops::Range;

use super::columns::{KnownColumn, Rows};
use super::document::Document;
use super::index::Index;
use super::meaning::{Meaning, meanings};
use super::origin::origin;
use super::outline::Phrase;
use super::query::Relation;
use super::tokens::{Kind, Spot};

pub(super) struct Target<'a> {
    pub(super) document: &'a Document,
    /// The mention under the cursor.
    pub(super) span: Range<usize>,
    pub(super) thing: Thing<'a>,
}

pub(super) enum Thing<'a> {
    Declaration(Phrase<'a>),
    Column(Rows<'a>, KnownColumn),
    Relation(Relation<'a>),
    Parameter(Phrase<'a>),
}

impl<'a> Target<'a> {
    pub(super) fn at(index: &Index<'a>, document: &'a Document, offset: usize) -> Option<Target<'a>> {
        // A cursor just after a name, or on the `$` of a param, is on it too.
        let is_on_sign = document.text()[offset..].starts_with('$');
        let offsets = [offset + usize::from(is_on_sign), offset.saturating_sub(1)];
        let is_named = |(_, spot): &(Phrase, Spot)| spot.token.is_name() || spot.token.kind == Kind::String;
        let (declaration, spot) = offsets.into_iter().filter_map(|offset| spot_at(document, offset)).find(is_named)?;
        if spot.token.kind == Kind::String {
            let span = param_in_string(document, spot, offset)?;
            let thing = Thing::Declaration(index.declared("param", &document.text()[span.clone()])?);
            return Some(Target { document, span, thing });
        }
        let thing = meanings(index, declaration, spot).into_iter().find_map(|meaning| resolve(index, meaning, spot))?;
        Some(Target { document, span: spot.token.span.clone(), thing })
    }

    pub(super) fn definition(&self, index: &Index<'a>) -> Option<Phrase<'a>> {
        match &self.thing {
            Thing::Declaration(declaration) => Some(declaration.name()?.1),
            Thing::Column(rows, column) => origin(index, rows, &column.name),
            Thing::Relation(Relation { rows: Rows::Table(table), .. }) => Some(index.table(table)?.name()?.1),
            Thing::Relation(relation) => relation.name,
            Thing::Parameter(name) => Some(*name),
        }
    }
}

pub(super) fn spot_at(document: &Document, offset: usize) -> Option<(Phrase<'_>, Spot<'_>)> {
    document.declarations().find_map(|declaration| Some((declaration, Spot::at(declaration.tokens, offset)?)))
}

/// The name in the `${name}` that a byte of a string is on. Its brace need not be closed yet.
pub(super) fn param_in_string(document: &Document, string: Spot, offset: usize) -> Option<Range<usize>> {
    let written = &document.text()[string.token.span.clone()];
    let opening = written.rmatch_indices("${").map(|(at, _)| at).find(|at| string.offset() + at <= offset)?;
    let length = written[opening + 2..].find(['}', '\'']).unwrap_or(written.len() - opening - 2);
    let start = string.offset() + opening + 2;
    (!written[..opening].ends_with('$') && offset <= start + length).then_some(start..start + length)
}

fn resolve<'a>(index: &Index<'a>, meaning: Meaning<'a>, spot: Spot<'a>) -> Option<Thing<'a>> {
    let name = spot.token.text.as_str();
    let table = |parent: &str, name: &str| index.table(&format!("{parent}.{name}"));
    match meaning {
        Meaning::New(meaning) => resolve(index, *meaning, spot),
        Meaning::Declared(keyword) => index.declared(keyword, name).map(Thing::Declaration),
        Meaning::Zone(_) => index.declared("zone", name).map(Thing::Declaration),
        Meaning::Table(Some(parent)) => table(parent, name).map(Thing::Declaration),
        Meaning::Table(None) => {
            let parent = || index.declared("zone", name).or_else(|| index.declared("source", name));
            table(name, &spot.member()?.text).or_else(parent).map(Thing::Declaration)
        }
        Meaning::Column(rows) => {
            let column = rows.columns(index).into_iter().find(|column| column.name == name)?;
            Some(Thing::Column(rows, column))
        }
        Meaning::Listed { table, .. } => resolve(index, Meaning::Column(Rows::Table(table)), spot),
        Meaning::Relation(relation) => relation.is_called(name).then_some(Thing::Relation(relation)),
        Meaning::Parameter(list) => {
            list.tokens.iter().find(|own| own.names(name)).map(|own| Thing::Parameter(list.only(own)))
        }
        Meaning::Keyword
        | Meaning::Item(_)
        | Meaning::Choice
        | Meaning::Words(_)
        | Meaning::Type
        | Meaning::Label
        | Meaning::BuiltInFunction => None,
    }
}
