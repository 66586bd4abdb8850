//! Writes what was inferred about a file as the text of a declaration. The formatter adds the indentation later.

use std::collections::HashSet;

use elt_io::base::counted;
use elt_io::connect::format::fold_case;
use elt_plan::{Type, excerpt};

use crate::commands::infer::quoting::{identifier, is_word, setting_literal, unused_name};

/// Every stream already has these columns, so a field with such a name needs another.
const HIDDEN_COLUMNS: [&str; 4] = ["_file", "_batch", "_loaded_at", "_each"];

#[derive(Default)]
pub(super) struct StreamDraft {
    /// The pattern for the entries of an archive.
    pub(super) member: Option<String>,
    pub(super) format: &'static str,
    /// The format's options, each written as `name = value`.
    pub(super) options: Vec<String>,
    /// Comments that say what the user should check.
    pub(super) remarks: Vec<String>,
    /// The records that would be rejects whatever the columns' types.
    pub(super) unreadable: UnreadableRecords,
    pub(super) columns: Vec<InferredField>,
}

#[derive(Default)]
pub(super) struct UnreadableRecords {
    count: u64,
    first_line: Option<u64>,
}

impl UnreadableRecords {
    pub(super) fn add(&mut self, line: u64) {
        self.count += 1;
        self.first_line.get_or_insert(line);
    }
}

pub(super) struct InferredField {
    /// The name in the file.
    pub(super) name: String,
    /// The text after `from`, for a column that cannot use the field's name. `None` if the name cannot be written.
    pub(super) from: Option<String>,
    /// Whether a column with this name would find the field without a `from`.
    pub(super) is_found_by_name: bool,
    pub(super) value: InferredType,
}

pub(super) struct InferredType {
    pub(super) shape: InferredShape,
    pub(super) nullable: bool,
}

pub(super) enum InferredShape {
    Scalar { data_type: Type, format: Option<String>, remark: Option<&'static str> },
    List(Box<InferredType>),
    Struct(Vec<InferredField>),
}

impl From<Type> for InferredShape {
    fn from(data_type: Type) -> InferredShape {
        InferredShape::Scalar { data_type, format: None, remark: None }
    }
}

impl StreamDraft {
    pub(super) fn body(&self, load: &str) -> String {
        let mut text: String =
            self.member.iter().map(|member| format!("member = {}\n", setting_literal(member))).collect();
        text.extend(self.remarks.iter().map(|remark| format!("-- {remark}\n")));
        text += &match self.options.as_slice() {
            [] => format!("format {}\n{load}", self.format),
            options => format!("format {} {{ {} }}\n{load}", self.format, options.join(", ")),
        };
        if let UnreadableRecords { count, first_line: Some(line) } = self.unreadable {
            let records = counted(count, "record");
            text += &format!(
                "-- {records} cannot be read with any types, starting on line {line}.\nrejects {{ limit = {count} }}\n"
            );
        }
        text + &format!("columns {{\n{}}}\n", fields(&self.columns))
    }
}

fn fields(fields: &[InferredField]) -> String {
    let mut taken: HashSet<String> = HIDDEN_COLUMNS.map(String::from).into();
    // Reserve the names that can stay unchanged first, so that no generated name takes one of them.
    let stays =
        |field: &InferredField| field.is_found_by_name && is_word(&field.name) && taken.insert(fold_case(&field.name));
    let stays: Vec<bool> = fields.iter().map(stays).collect();
    let line = |(index, (field, stays)): (usize, (&InferredField, bool))| {
        let (name, from) = match &field.from {
            _ if stays => (field.name.clone(), String::new()),
            None => return format!("-- The field {} has a name that `from` cannot hold.\n", excerpt(&field.name)),
            Some(from) => {
                let name =
                    unused_name(&identifier(&field.name, &format!("field_{}", index + 1)), |name| taken.contains(name));
                taken.insert(name.clone());
                (name, if from.is_empty() { String::new() } else { format!(" from {from}") })
            }
        };
        format!("{name}: {}{from}{}\n", field.value.type_text(), field.value.suffix())
    };
    fields.iter().zip(stays).enumerate().map(line).collect()
}

impl InferredType {
    fn type_text(&self) -> String {
        let mark = if self.nullable { "?" } else { "" };
        match &self.shape {
            InferredShape::Scalar { data_type, .. } => format!("{data_type}{mark}"),
            InferredShape::List(element) => format!("list<{}>{mark}", element.type_text()),
            InferredShape::Struct(members) => format!("struct {{\n{}}}{mark}", fields(members)),
        }
    }

    fn suffix(&self) -> String {
        match &self.shape {
            InferredShape::Scalar { format: Some(format), .. } => format!(" format '{format}'"),
            InferredShape::Scalar { remark: Some(remark), .. } => format!(" -- {remark}"),
            InferredShape::List(element) => element.suffix(),
            _ => String::new(),
        }
    }
}
