//! OpenLineage facets.

use std::collections::BTreeMap;

use elt_plan::{
    Assertion, Column, DeriveStep, ExpectStep, ExplodeStep, FillStep, FlattenStep, Node, NodeKind, Origin, Otherwise,
    PivotStep, RedactStep, ReferenceStep, RenameStep, Rule, Step, SurrogateStep, Type, UnpivotStep, VALID_FROM,
    VALID_TO, split_column,
};
use serde_json::{Map, Value, json};

use super::naming::DatasetName;

pub(super) const PRODUCER: &str = concat!("urn:elt:", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy)]
pub(super) enum Facet {
    Assertions,
    ColumnLineage,
    DataSource,
    ErrorMessage,
    NominalTime,
    Parent,
    Schema,
    Sql,
    Statistics,
    Version,
}

impl Facet {
    /// Adds the facet to the map `field` of a run, a job or a dataset. Null fields of `body` are left out.
    pub(super) fn add(self, owner: &mut Value, field: &str, body: Value) {
        let (key, version, schema) = match self {
            Facet::Assertions => ("dataQualityAssertions", "1-1-0", "DataQualityAssertionsDatasetFacet"),
            Facet::ColumnLineage => ("columnLineage", "1-2-0", "ColumnLineageDatasetFacet"),
            Facet::DataSource => ("dataSource", "1-0-1", "DatasourceDatasetFacet"),
            Facet::ErrorMessage => ("errorMessage", "1-0-1", "ErrorMessageRunFacet"),
            Facet::NominalTime => ("nominalTime", "1-0-1", "NominalTimeRunFacet"),
            Facet::Parent => ("parent", "1-2-0", "ParentRunFacet"),
            Facet::Schema => ("schema", "1-2-0", "SchemaDatasetFacet"),
            Facet::Sql => ("sql", "1-1-0", "SQLJobFacet"),
            Facet::Statistics => ("outputStatistics", "1-0-2", "OutputStatisticsOutputDatasetFacet"),
            Facet::Version => ("version", "1-0-1", "DatasetVersionDatasetFacet"),
        };
        let mut facet = without_nulls(body);
        facet["_producer"] = json!(PRODUCER);
        facet["_schemaURL"] =
            json!(format!("https://openlineage.io/spec/facets/{version}/{schema}.json#/$defs/{schema}"));
        owner[field][key] = facet;
    }
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

pub(super) fn data_source(DatasetName { namespace, .. }: &DatasetName) -> Value {
    let is_uri = namespace.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/@".contains(&byte));
    json!({ "name": namespace, "uri": is_uri.then(|| if namespace == "file" { "file:///" } else { namespace }) })
}

/// What a column is called at its source.
fn source_field(column: &Column) -> &str {
    if let Some(Origin::Name(name)) = &column.from { name } else { &column.name }
}

/// The column's name at its source, and the names after its `or`.
fn source_fields(column: &Column) -> impl Iterator<Item = &str> {
    [source_field(column)].into_iter().chain(column.other_names.iter().map(String::as_str))
}

pub(super) fn schema(columns: &[Column], at_source: bool) -> Value {
    fn field(name: &str, data_type: &Type, description: Option<&String>) -> Value {
        let members = if let Type::Struct(members) = data_type { Some(members) } else { None };
        let fields: Option<Vec<Value>> =
            members.map(|members| members.iter().map(|member| field(&member.name, &member.data_type, None)).collect());
        without_nulls(
            json!({ "name": name, "type": data_type.to_string(), "description": description, "fields": fields }),
        )
    }
    let fields = columns.iter().flat_map(|column| {
        let names = if at_source { source_fields(column).collect() } else { vec![column.name.as_str()] };
        names.into_iter().map(|name| field(name, &column.data_type, column.doc.as_ref()))
    });
    json!({ "fields": fields.collect::<Vec<_>>() })
}

fn input_field(dataset: &DatasetName, field: &str, how: Value) -> Value {
    json!({ "namespace": dataset.namespace, "name": dataset.name, "field": field, "transformations": [how] })
}

/// The column lineage of a stream or a publish, which only copy values.
pub(super) fn copied_columns(node: &Node, from: &DatasetName) -> Value {
    let copy = |column: &Column| {
        let field = |name| input_field(from, name, json!({ "type": "DIRECT", "subtype": "IDENTITY" }));
        (column.name.clone(), json!({ "inputFields": Vec::from_iter(source_fields(column).map(field)) }))
    };
    json!({ "fields": node.columns.iter().map(copy).collect::<Map<_, _>>() })
}

pub(super) fn derived_columns(node: &Node, rule: &Rule, inputs: &[(&Node, DatasetName)]) -> Value {
    let fields = |paths: Option<&Vec<String>>, how: Value| -> Vec<Value> {
        let field = |path: &String| {
            let (name, column) = split_column(path)?;
            let (input, dataset) = inputs.iter().find(|(input, _)| input.name == name)?;
            let in_place = input.column(column).filter(|_| matches!(input.kind, NodeKind::External(_)));
            let names = in_place.map_or_else(|| vec![column], |column| source_fields(column).collect());
            Some(Vec::from_iter(names.into_iter().map(|name| input_field(dataset, name, how.clone()))))
        };
        paths.into_iter().flatten().filter_map(field).flatten().collect()
    };
    let origins = &rule.lineage;
    let column = |Column { name, .. }: &Column| {
        let direct = without_nulls(json!({ "type": "DIRECT", "masking": masking(rule, name) }));
        let all =
            [fields(origins.direct.get(name), direct), fields(origins.indirect.get(name), json!({"type": "INDIRECT"}))];
        (name.clone(), json!({ "inputFields": all.concat() }))
    };
    json!({
        "fields": node.columns.iter().map(column).collect::<Map<_, _>>(),
        "dataset": fields(Some(&origins.rows), json!({ "type": "INDIRECT" })),
    })
}

/// Whether a column is redacted, found by following it back through the steps. `None` if it is computed, since a
/// computation may or may not hide its inputs.
fn masking<'a>(rule: &'a Rule, mut name: &'a str) -> Option<bool> {
    for step in rule.steps.iter().rev() {
        match step {
            Step::Redact(RedactStep { column, .. }) if column == name => return Some(true),
            Step::Lookup(lookup) if lookup.columns.iter().any(|(_, own)| own == name) => break,
            Step::Rename(RenameStep { columns }) => {
                name = columns.iter().find(|(_, new)| *new == name).map_or(name, |(old, _)| old)
            }
            Step::Explode(ExplodeStep { column, name: element }) if element == name => name = column,
            Step::Derive(DeriveStep { column, .. })
            | Step::Fill(FillStep { column, .. })
            | Step::Surrogate(SurrogateStep { column, .. })
                if column == name =>
            {
                return None;
            }
            Step::Flatten(FlattenStep { columns })
                if columns.iter().any(|parent| name.starts_with(&format!("{parent}_"))) =>
            {
                return None;
            }
            Step::Pivot(PivotStep { cells, .. }) if cells.iter().any(|(_, cell)| cell == name) => return None,
            Step::Unpivot(UnpivotStep { name: label, value, .. }) if label == name || value == name => return None,
            Step::Keyed(_) if [VALID_FROM, VALID_TO].contains(&name) => return None,
            Step::Sql(_) | Step::Python(_) => return None,
            _ => {}
        }
    }
    Some(false)
}

/// One assertion for each expectation that was checked, given the number of rows that failed it.
pub(super) fn assertions(rule: &Rule, violations: &BTreeMap<String, u64>) -> Vec<Value> {
    let assertion = |step: &Step| {
        let (kind, name, otherwise, column, content) = match step {
            Step::Expect(ExpectStep { name, condition, otherwise }) => {
                ("expression", name, otherwise, None, condition.clone())
            }
            Step::Reference(ReferenceStep { name, column, table, target, otherwise }) => {
                ("relationship", name, otherwise, Some(column), format!("{column} references {table}.{target}"))
            }
            _ => return None,
        };
        let rows = *violations.get(name)?;
        Some(without_nulls(json!({
            "assertion": kind,
            "name": name,
            "success": rows == 0,
            "severity": if *otherwise == Otherwise::Fail { "error" } else { "warn" },
            "column": column,
            "expected": "0",
            "actual": rows.to_string(),
            "content": content,
            "contentType": "expression",
        })))
    };
    rule.steps.iter().filter_map(assertion).collect()
}

/// As `assertions`, for each `assert` that was checked.
pub(super) fn table_assertions(node: &Node, violations: &BTreeMap<String, u64>) -> Vec<Value> {
    let assertion = |Assertion { name, query, otherwise, .. }: &Assertion| {
        let rows = *violations.get(name)?;
        Some(json!({
            "assertion": "custom_sql",
            "name": name,
            "success": rows == 0,
            "severity": if *otherwise == Otherwise::Fail { "error" } else { "warn" },
            "expected": "0",
            "actual": rows.to_string(),
            "content": query,
            "contentType": "sql",
        }))
    };
    node.assertions().iter().filter_map(assertion).collect()
}
