//! Keeps hidden columns, such as `_file`, out of `*`.

use datafusion_expr::sqlparser::ast::{
    ExcludeSelectItem, Ident, ObjectName, Select, SelectItem, SelectItemQualifiedWildcardKind, TableFactor,
};

use super::scope::Scope;
use super::survey::dotted;
use super::text::SqlText;

/// A stream's hidden columns are in scope once the SQL names them, but never part of `*`. Returns the number
/// of columns in the select's widest table.
pub(super) fn hide_from_wildcards(select: &mut Select, scope: &Scope, sql: &SqlText) -> usize {
    let factors =
        select.from.iter().flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]));
    let (mut hidden, mut width) = (Vec::new(), 0);
    for factor in factors {
        let TableFactor::Table { name, alias, .. } = factor else { continue };
        let Some(table) = scope.catalog.table(&dotted(name)) else { continue };
        width = width.max(table.source.schema().fields().len());
        let qualifier = alias.as_ref().map(|alias| &alias.name).or_else(|| name.0.last()?.as_ident());
        let named = table.hidden.iter().filter(|(column, _)| sql.mentions(column));
        hidden.extend(named.filter_map(|(column, _)| Some((qualifier?.value.clone(), *column))));
    }
    for item in &mut select.projection {
        let (qualifier, options) = match item {
            SelectItem::Wildcard(options) => (None, options),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                (name.0.last().and_then(|part| part.as_ident()), options)
            }
            _ => continue,
        };
        let mut excluded = match options.opt_exclude.take() {
            Some(ExcludeSelectItem::Single(name)) => vec![name],
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => Vec::new(),
        };
        for (_, column) in hidden.iter().filter(|(table, _)| qualifier.is_none_or(|wanted| wanted.value == *table)) {
            let name = ObjectName::from(vec![Ident::new(*column)]);
            if !excluded.contains(&name) {
                excluded.push(name);
            }
        }
        options.opt_exclude = (!excluded.is_empty()).then_some(ExcludeSelectItem::Multiple(excluded));
    }
    width
}
