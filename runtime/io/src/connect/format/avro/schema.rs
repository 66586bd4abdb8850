//! Parses the writer's schema. Defaults, aliases and docs are ignored, since they change no stored value.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use serde_json::{Map, Value};

use super::error::AvroError;
use crate::connect::format::limits::MAX_NESTING_DEPTH;

/// A named type counts each time that it is used, so a short schema can describe a vast record.
const MAX_PARTS: usize = 100_000;

#[derive(Clone)]
pub(super) enum AvroType {
    Null,
    Boolean,
    /// An `int` or a `long`, with the Arrow type for its logical type.
    Integer(DataType),
    Float,
    Double,
    /// A `string` or `bytes`, or with a `size` a `fixed`.
    Bytes {
        size: Option<usize>,
        meaning: BytesMeaning,
    },
    Enum(Arc<[String]>),
    Array(Box<AvroType>),
    /// Its entries are records with the fields `key` and `value`.
    Map(Arc<Record>),
    Union(Vec<AvroType>),
    Record(Arc<Record>),
    /// A record inside itself, by its index in `AvroSchema::records`.
    Recursive(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BytesMeaning {
    Text,
    Binary,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// A decimal with a scale for each value.
    BigDecimal,
    Uuid,
    Duration,
}

#[derive(Default)]
pub(super) struct Record {
    pub(super) fields: Vec<(String, AvroType)>,
    size: TypeSize,
}

#[derive(Clone, Copy, Default)]
struct TypeSize {
    parts: usize,
    depth: usize,
}

pub(super) struct AvroSchema {
    /// If the file's values are not records, this has them as its one field, `value`.
    pub(super) root: Arc<Record>,
    pub(super) records: Vec<Arc<Record>>,
}

impl AvroSchema {
    pub(super) fn parse(json: &[u8]) -> Result<AvroSchema, AvroError> {
        let mut parser = SchemaParser::default();
        let root = match parser.parse(&serde_json::from_slice(json).map_err(|_| AvroError::InvalidSchema)?, "")? {
            AvroType::Record(record) => record,
            other => record(vec![("value".to_owned(), other)])?,
        };
        Ok(AvroSchema { root, records: parser.records })
    }
}

fn record(fields: Vec<(String, AvroType)>) -> Result<Arc<Record>, AvroError> {
    match size_around(fields.iter().map(|(_, field)| field)) {
        TypeSize { parts, .. } if parts > MAX_PARTS => Err(AvroError::SchemaTooLarge),
        TypeSize { depth, .. } if depth > MAX_NESTING_DEPTH => Err(AvroError::TooDeep),
        size => Ok(Arc::new(Record { fields, size })),
    }
}

/// The size of a type that holds these.
fn size_around<'t>(inner: impl IntoIterator<Item = &'t AvroType>) -> TypeSize {
    inner.into_iter().map(size).fold(TypeSize { parts: 1, depth: 1 }, |all, one| TypeSize {
        parts: all.parts + one.parts,
        depth: all.depth.max(one.depth + 1),
    })
}

fn size(avro_type: &AvroType) -> TypeSize {
    match avro_type {
        AvroType::Record(record) | AvroType::Map(record) => record.size,
        AvroType::Array(element) => size_around(std::slice::from_ref(&**element)),
        AvroType::Union(branches) => size_around(branches.as_slice()),
        _ => TypeSize { parts: 1, depth: 1 },
    }
}

#[derive(Default)]
struct SchemaParser {
    /// By their full names.
    named: HashMap<String, AvroType>,
    records: Vec<Arc<Record>>,
}

impl SchemaParser {
    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<AvroType, AvroError> {
        match schema {
            Value::String(name) => self.by_name(name, namespace),
            Value::Array(branches) => branches
                .iter()
                .map(|branch| self.parse(branch, namespace))
                .collect::<Result<_, _>>()
                .map(AvroType::Union),
            Value::Object(object) => self.complex(object, namespace).map(|plain| with_logical_type(plain, object)),
            _ => Err(AvroError::InvalidSchema),
        }
    }

    fn by_name(&self, name: &str, namespace: &str) -> Result<AvroType, AvroError> {
        Ok(match name {
            "null" => AvroType::Null,
            "boolean" => AvroType::Boolean,
            "int" => AvroType::Integer(DataType::Int32),
            "long" => AvroType::Integer(DataType::Int64),
            "float" => AvroType::Float,
            "double" => AvroType::Double,
            "bytes" => AvroType::Bytes { size: None, meaning: BytesMeaning::Binary },
            "string" => AvroType::Bytes { size: None, meaning: BytesMeaning::Text },
            _ => {
                let found = self.named.get(&full_name(name, namespace)).or_else(|| self.named.get(name));
                found.cloned().ok_or_else(|| AvroError::UnknownType(name.to_owned()))?
            }
        })
    }

    fn complex(&mut self, object: &Map<String, Value>, namespace: &str) -> Result<AvroType, AvroError> {
        let get = |key: &str| object.get(key).ok_or(AvroError::InvalidSchema);
        let list = |key: &str| get(key)?.as_array().ok_or(AvroError::InvalidSchema);
        let text = |value: &Value| value.as_str().map(str::to_owned).ok_or(AvroError::InvalidSchema);
        let own_namespace = object.get("namespace").and_then(Value::as_str).unwrap_or(namespace);
        let name = || Ok::<_, AvroError>(full_name(&text(get("name")?)?, own_namespace));
        let named = match get("type")?.as_str() {
            Some("array") => return Ok(AvroType::Array(Box::new(self.parse(get("items")?, namespace)?))),
            Some("map") => {
                let (key, value) = (self.by_name("string", "")?, self.parse(get("values")?, namespace)?);
                return record(vec![("key".to_owned(), key), ("value".to_owned(), value)]).map(AvroType::Map);
            }
            Some("enum") => AvroType::Enum(list("symbols")?.iter().map(text).collect::<Result<_, _>>()?),
            Some("fixed") => {
                let size = get("size")?.as_u64().ok_or(AvroError::InvalidSchema)? as usize;
                with_logical_type(AvroType::Bytes { size: Some(size), meaning: BytesMeaning::Binary }, object)
            }
            Some("record" | "error") => {
                let (name, index) = (name()?, self.records.len());
                self.records.push(Arc::default());
                self.named.insert(name.clone(), AvroType::Recursive(index));
                let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let field = |field: &Value| Ok((text(&field["name"])?, self.parse(&field["type"], namespace)?));
                let fields = list("fields")?.iter().map(field).collect::<Result<_, AvroError>>()?;
                self.records[index] = record(fields)?;
                AvroType::Record(Arc::clone(&self.records[index]))
            }
            _ => return self.parse(get("type")?, namespace),
        };
        self.named.insert(name()?, named.clone());
        Ok(named)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

/// The specification says to ignore a logical type that is unknown or invalid.
fn with_logical_type(plain: AvroType, object: &Map<String, Value>) -> AvroType {
    let logical = object.get("logicalType").and_then(Value::as_str).unwrap_or_default();
    match plain {
        AvroType::Integer(stored) => AvroType::Integer(time_type(logical).unwrap_or(stored)),
        AvroType::Bytes { size, meaning: BytesMeaning::Binary } => {
            let meaning = match (logical, size) {
                ("decimal", _) => decimal(object),
                ("big-decimal", None) => Some(BytesMeaning::BigDecimal),
                ("uuid", Some(16)) => Some(BytesMeaning::Uuid),
                ("duration", Some(12)) => Some(BytesMeaning::Duration),
                _ => None,
            };
            AvroType::Bytes { size, meaning: meaning.unwrap_or(BytesMeaning::Binary) }
        }
        other => other,
    }
}

fn time_type(logical: &str) -> Option<DataType> {
    let (kind, unit) = logical.rsplit_once('-').unwrap_or((logical, ""));
    let unit = match unit {
        "millis" => TimeUnit::Millisecond,
        "micros" => TimeUnit::Microsecond,
        "nanos" => TimeUnit::Nanosecond,
        _ => return (logical == "date").then_some(DataType::Date32),
    };
    match kind {
        "time" if unit == TimeUnit::Millisecond => Some(DataType::Time32(unit)),
        "time" => Some(DataType::Time64(unit)),
        "timestamp" => Some(DataType::Timestamp(unit, Some("UTC".into()))),
        "local-timestamp" => Some(DataType::Timestamp(unit, None)),
        _ => None,
    }
}

fn decimal(object: &Map<String, Value>) -> Option<BytesMeaning> {
    let precision = u8::try_from(object.get("precision")?.as_u64()?).unwrap_or(u8::MAX);
    let scale = u8::try_from(object.get("scale").map_or(Some(0), Value::as_u64)?).ok()?;
    (precision > 0 && scale <= precision).then_some(BytesMeaning::Decimal { precision, scale })
}
