//! The language's types and columns, and their Arrow counterparts.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "TypeJson", try_from = "TypeJson")]
pub enum Type {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal(u8, u8),
    /// With the most characters that it may hold.
    String(Option<u32>),
    Binary,
    Date,
    /// A time of day, with no date and no zone.
    Time,
    Timestamp,
    Timestamptz,
    List(Box<Member>),
    Struct(Vec<Member>),
}

/// A struct's field, or a list's element.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: Type,
    pub nullable: bool,
}

impl Member {
    pub fn element(data_type: Type, nullable: bool) -> Member {
        Member { name: Field::LIST_FIELD_DEFAULT_NAME.to_owned(), data_type, nullable }
    }

    /// Every member is nullable in Arrow, because DataFusion does not track that reliably. Reading a source enforces
    /// `nullable`.
    fn to_arrow(&self) -> Field {
        Field::new(&self.name, self.data_type.to_arrow(), true)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TypeError {
    #[error("a string's length is a whole number from 1")]
    InvalidLength,
    #[error("a decimal has 1 to 38 digits, and a scale from 0 to that many")]
    InvalidPrecision,
    #[error("a decimal needs its precision and scale, as in `decimal(12, 2)`")]
    MissingPrecision,
    #[error("`{name}({})` is not a type", arguments.join(", "))]
    Unknown { name: String, arguments: Vec<String> },
}

impl Type {
    pub const NAMES: &[&str] = &[
        "bool",
        "int8",
        "int16",
        "int32",
        "int64",
        "float32",
        "float64",
        "decimal",
        "string",
        "binary",
        "date",
        "time",
        "timestamp",
        "timestamptz",
    ];

    pub fn new(name: &str, arguments: &[&str]) -> Result<Type, TypeError> {
        Ok(match (name, arguments) {
            ("bool", []) => Type::Bool,
            ("int8", []) => Type::Int8,
            ("int16", []) => Type::Int16,
            ("int32", []) => Type::Int32,
            ("int64", []) => Type::Int64,
            ("float32", []) => Type::Float32,
            ("float64", []) => Type::Float64,
            ("binary", []) => Type::Binary,
            ("date", []) => Type::Date,
            ("time", []) => Type::Time,
            ("timestamp", []) => Type::Timestamp,
            ("timestamptz", []) => Type::Timestamptz,
            ("string", []) => Type::String(None),
            ("string", [length]) => match length.parse() {
                Ok(length @ 1..) => Type::String(Some(length)),
                _ => return Err(TypeError::InvalidLength),
            },
            ("decimal", [precision, scale]) => match (precision.parse(), scale.parse()) {
                (Ok(precision @ 1..=38), Ok(scale)) if scale <= precision => Type::Decimal(precision, scale),
                _ => return Err(TypeError::InvalidPrecision),
            },
            ("decimal", _) => return Err(TypeError::MissingPrecision),
            _ => {
                return Err(TypeError::Unknown {
                    name: name.to_owned(),
                    arguments: arguments.iter().map(ToString::to_string).collect(),
                });
            }
        })
    }

    pub fn to_arrow(&self) -> DataType {
        match self {
            Type::Bool => DataType::Boolean,
            Type::Int8 => DataType::Int8,
            Type::Int16 => DataType::Int16,
            Type::Int32 => DataType::Int32,
            Type::Int64 => DataType::Int64,
            Type::Float32 => DataType::Float32,
            Type::Float64 => DataType::Float64,
            Type::Decimal(precision, scale) => DataType::Decimal128(*precision, scale.cast_signed()),
            Type::String(_) => DataType::Utf8,
            Type::Binary => DataType::Binary,
            Type::List(element) => DataType::List(Arc::new(element.to_arrow())),
            Type::Struct(members) => DataType::Struct(members.iter().map(Member::to_arrow).collect()),
            Type::Date => DataType::Date32,
            Type::Time => DataType::Time64(TimeUnit::Microsecond),
            Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            // Delta accepts no other name for this zone.
            Type::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }

    /// The type that stores values of `data_type`, if any does.
    pub fn from_arrow(data_type: &DataType) -> Option<Type> {
        Some(match data_type {
            DataType::Boolean => Type::Bool,
            DataType::Int8 => Type::Int8,
            DataType::Int16 | DataType::UInt8 => Type::Int16,
            DataType::Int32 | DataType::UInt16 => Type::Int32,
            DataType::Int64 | DataType::UInt32 | DataType::UInt64 => Type::Int64,
            DataType::Float32 => Type::Float32,
            DataType::Float64 => Type::Float64,
            DataType::Decimal128(precision, scale) => Type::Decimal(*precision, u8::try_from(*scale).ok()?),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Type::String(None),
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Type::Binary,
            DataType::Date32 | DataType::Date64 => Type::Date,
            DataType::Time32(_) | DataType::Time64(_) => Type::Time,
            DataType::Timestamp(_, None) => Type::Timestamp,
            DataType::Timestamp(_, Some(_)) => Type::Timestamptz,
            // DataFusion does not reliably track whether a member may be null, so every member may.
            DataType::List(element) | DataType::LargeList(element) => {
                Type::List(Box::new(Member::element(Type::from_arrow(element.data_type())?, true)))
            }
            DataType::Struct(fields) if !fields.is_empty() => {
                let member = |field: &Arc<Field>| {
                    Some(Member {
                        name: field.name().clone(),
                        data_type: Type::from_arrow(field.data_type())?,
                        nullable: true,
                    })
                };
                Type::Struct(fields.iter().map(member).collect::<Option<_>>()?)
            }
            DataType::Dictionary(_, values) => Type::from_arrow(values)?,
            _ => return None,
        })
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Type::List(_) | Type::Struct(_))
    }

    /// The element type of a list, through any lists of lists. For any other type, the type itself.
    pub fn innermost(&self) -> &Type {
        if let Type::List(element) = self { element.data_type.innermost() } else { self }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64)
    }

    /// Whether its values are points on the calendar, which a time of day is not.
    pub fn is_time(&self) -> bool {
        matches!(self, Type::Date | Type::Timestamp | Type::Timestamptz)
    }
}

/// An Arrow type under the name that the language has for it.
pub fn describe_type(data_type: &DataType) -> String {
    match (Type::from_arrow(data_type), data_type) {
        (Some(known), _) => known.to_string(),
        (_, DataType::Interval(_) | DataType::Duration(_)) => "interval".to_owned(),
        (_, DataType::List(element)) => format!("list<{}>", describe_type(element.data_type())),
        (_, DataType::Struct(_)) => "struct".to_owned(),
        (_, DataType::Map(..)) => "map".to_owned(),
        _ => data_type.to_string().to_lowercase(),
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Type::Bool => "bool",
            Type::Int8 => "int8",
            Type::Int16 => "int16",
            Type::Int32 => "int32",
            Type::Int64 => "int64",
            Type::Float32 => "float32",
            Type::Float64 => "float64",
            Type::Decimal(precision, scale) => return write!(formatter, "decimal({precision}, {scale})"),
            Type::String(Some(length)) => return write!(formatter, "string({length})"),
            Type::String(None) => "string",
            Type::List(element) => return write!(formatter, "list<{}>", element.data_type),
            Type::Struct(members) => {
                let members: Vec<String> =
                    members.iter().map(|member| format!("{}: {}", member.name, member.data_type)).collect();
                return write!(formatter, "struct {{ {} }}", members.join(", "));
            }
            Type::Binary => "binary",
            Type::Date => "date",
            Type::Time => "time",
            Type::Timestamp => "timestamp",
            Type::Timestamptz => "timestamptz",
        })
    }
}

/// A type in the plan's JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TypeJson {
    List(Box<Member>),
    Struct(Vec<Member>),
    #[serde(untagged)]
    Scalar(String),
}

impl From<Type> for TypeJson {
    fn from(data_type: Type) -> TypeJson {
        match data_type {
            Type::List(element) => TypeJson::List(element),
            Type::Struct(members) => TypeJson::Struct(members),
            scalar => TypeJson::Scalar(scalar.to_string()),
        }
    }
}

impl TryFrom<TypeJson> for Type {
    type Error = TypeError;

    fn try_from(json: TypeJson) -> Result<Type, TypeError> {
        match json {
            TypeJson::List(element) => Ok(Type::List(element)),
            TypeJson::Struct(members) => Ok(Type::Struct(members)),
            TypeJson::Scalar(text) => {
                let mut parts = text.split(['(', ',', ' ', ')']).filter(|part| !part.is_empty());
                Type::new(parts.next().unwrap_or_default(), &parts.collect::<Vec<_>>())
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: Type,
    pub nullable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
    /// Sorted. A table's column has the labels of the columns that it is computed from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// Whether a source may lack the field. This and the next four are for streams and externals.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Origin>,
    /// The names after `or`, as in `from 'tier' or 'level'`. A row takes the first of its fields that is not null.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_names: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// The fields of its struct, or of the structs in its list. Empty unless one of them has `optional`, `from` or
    /// `format`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Origin {
    Name(String),
    /// From 1.
    Position(usize),
    /// In a line of a fixed-width file. They count from 1, and both are included.
    Characters {
        first: usize,
        last: usize,
    },
}

impl Column {
    pub fn new(name: impl Into<String>, data_type: Type, nullable: bool) -> Column {
        let (doc, labels, optional, from, other_names, format, fields) = Default::default();
        Column { name: name.into(), data_type, nullable, doc, labels, optional, from, other_names, format, fields }
    }

    /// The names that its field may have at the source, in the order in which they are tried. A column that is read by
    /// position has none.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        let first = match &self.from {
            Some(Origin::Name(name)) => Some(name),
            Some(Origin::Position(_) | Origin::Characters { .. }) => None,
            None => Some(&self.name),
        };
        first.into_iter().chain(&self.other_names).map(String::as_str)
    }

    /// Its type as a declaration has it, with a `?` if it may be null.
    pub fn declared_type(&self) -> String {
        format!("{}{}", self.data_type, if self.nullable { "?" } else { "" })
    }

    /// A copy without the doc and the labels, which do not affect its values.
    pub fn as_read(&self) -> Column {
        Column { doc: None, labels: Vec::new(), ..self.clone() }
    }
}

/// The declared columns, then the hidden ones.
pub fn arrow_schema(columns: &[Column], hidden: &[(&str, Type)]) -> SchemaRef {
    let declared = columns.iter().map(|column| Field::new(&column.name, column.data_type.to_arrow(), column.nullable));
    let hidden = hidden.iter().map(|(name, data_type)| Field::new(*name, data_type.to_arrow(), false));
    Arc::new(Schema::new(declared.chain(hidden).collect::<Vec<_>>()))
}
