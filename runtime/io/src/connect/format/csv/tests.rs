//! Compares our reader with `csv-core`. The blocks are so small that quotes and line ends fall on their boundaries.

use arrow::array::AsArray;
use elt_plan::{Column, CsvOptions, Origin, Type};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::grid::FieldGrid;
use super::reader::Csv;
use super::records::{CsvRecords, CsvSyntax};
use crate::connect::format::content::Content;
use crate::connect::format::interface::{Chunk, Format};
use crate::connect::format::limits::BLOCK_BYTES;

/// For each record, its fields, or its line if it was rejected.
type RowsAndRejects = Vec<Result<Vec<String>, u64>>;

fn our_reader(text: &str, options: CsvOptions, width: usize, block_size: usize) -> Result<RowsAndRejects, String> {
    let column = |index| Column {
        from: Some(Origin::Position(index)),
        ..Column::new(format!("c{index}"), Type::String(None), false)
    };
    let columns: Vec<Column> = (1..=width).map(column).collect();
    let csv = Csv::new(CsvOptions { header: false, ..options }, &columns).with_block_size(block_size);
    let opened = csv
        .open("file.csv", Content::in_memory(text.to_owned().into()))
        .map_err(|error| error.in_file("file.csv").showing_values().to_string())?;
    let mut outcome = RowsAndRejects::new();
    for piece in opened.into_iter().flat_map(|opened| opened.pieces) {
        let Chunk { rows, rejects, .. } = piece
            .and_then(|piece| piece(Default::default()))
            .map_err(|error| error.in_file("file.csv").showing_values().to_string())?;
        let cell = |row| rows.columns().iter().map(move |column| column.as_string::<i32>().value(row).to_owned());
        let mut chunk: RowsAndRejects = (0..rows.num_rows()).map(|row| Ok(cell(row).collect())).collect();
        rejects.iter().for_each(|reject| chunk.insert(reject.position, Err(reject.line)));
        outcome.extend(chunk);
    }
    Ok(outcome)
}

fn csv_core(text: &str, escape: Option<u8>) -> Vec<Vec<String>> {
    let mut reader = csv_core::ReaderBuilder::new().escape(escape).build();
    let (mut input, mut output) = (text.as_bytes(), vec![0; text.len() + 1]);
    let (mut records, mut record, mut length) = (Vec::new(), Vec::new(), 0);
    loop {
        let (result, read, written) = reader.read_field(input, &mut output[length..]);
        (input, length) = (&input[read..], length + written);
        match result {
            csv_core::ReadFieldResult::Field { record_end } => {
                record.push(String::from_utf8(output[..std::mem::take(&mut length)].to_vec()).unwrap());
                records.extend(record_end.then(|| std::mem::take(&mut record)));
            }
            csv_core::ReadFieldResult::End => return records,
            _ => {}
        }
    }
}

/// A field as it is written in a file. It is either unquoted, perhaps with quotes inside, or quoted with any content.
fn field(escapes: bool) -> impl Strategy<Value = String> {
    let escape = if escapes { r#"|\\"|\\\\"# } else { r"|\\" };
    let quoted = prop::string::string_regex(&format!(r#""([aé ,\n\r]|""|\r\n{escape}){{0,12}}""#)).unwrap();
    prop_oneof![r#"([abé][ab é"\\]{0,12})?"#, quoted]
}

/// Records whose first field is never blank. Each comes with the line end and the blank lines that follow it.
fn records(escapes: bool) -> impl Strategy<Value = Vec<(Vec<String>, String)>> {
    let others =
        prop_oneof![6 => prop::collection::vec(field(escapes), 2), 1 => prop::collection::vec(field(escapes), 0..5)];
    let record = (r#"x|"x\n"|x""#, others).prop_map(|(first, others)| [vec![first], others].concat());
    prop::collection::vec((record, r"(\n|\r\n|\r){1,2}"), 0..12)
}

fn options(delimiter: &str, escape: Option<u8>) -> CsvOptions {
    CsvOptions { delimiter: Some(delimiter.to_owned()), escape, ..CsvOptions::default() }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn reads_what_csv_core_reads(
        (escapes, records) in any::<bool>().prop_flat_map(|escapes| (Just(escapes), records(escapes))),
        delimiter in prop::sample::select(&[",", "||", "~|~", "§"][..]),
        block_size in 1..40_usize,
        ends_bare: bool,
    ) {
        let escape = escapes.then_some(b'\\');
        let write = |delimiter: &str| {
            let (mut text, mut lines) = (format!("a{delimiter}b{delimiter}c\n"), vec![1]);
            for (fields, end) in &records {
                lines.push(text.replace("\r\n", "\n").matches(['\n', '\r']).count() as u64 + 1);
                text += &(fields.join(delimiter) + end);
            }
            (if ends_bare { text.trim_end_matches(['\n', '\r']).to_owned() } else { text }, lines)
        };
        let (with_commas, lines) = write(",");
        let row_or_reject = |(fields, line): (Vec<String>, u64)| if fields.len() == 3 { Ok(fields) } else { Err(line) };
        let expected: RowsAndRejects = csv_core(&with_commas, escape).into_iter().zip(lines).map(row_or_reject).collect();
        prop_assert_eq!(expected.len(), records.len() + 1);
        prop_assert_eq!(our_reader(&write(delimiter).0, options(delimiter, escape), 3, block_size), Ok(expected));
    }

    /// The rows are long enough to cross the windows of 64 bytes, and one byte may make them irregular.
    #[test]
    fn a_regular_block_has_the_fields_of_any_other(
        rows in prop::collection::vec(prop::collection::vec(r#"[aé ]{0,9}|"[a,\n\r]{0,40}""#, 3), 1..8),
        line_end in "\n|\r\n",
        (stray, place) in (r#"[",\n\r]?"#, any::<prop::sample::Index>()),
    ) {
        let mut text = String::from_iter(rows.iter().map(|row| format!("x{}{line_end}", row.join(",")).replacen("x\"", "\"x", 1)));
        text.insert_str(text.floor_char_boundary(place.index(text.len())), &stray);
        let syntax = CsvSyntax { delimiter: vec![b','], quote: Some(b'"'), escape: None };
        let Some(grid) = FieldGrid::of(&text, &syntax, 3) else {
            prop_assert!(!stray.is_empty());
            return Ok(());
        };
        let mut records = CsvRecords::new(&text, &syntax);
        for row in 0..grid.rows() {
            let record = records.next().unwrap();
            prop_assert_eq!((record.quote_error, &record.bytes), (None, &grid.row(row)));
            prop_assert_eq!(Vec::from_iter(records.texts(&record)), [0, 1, 2].map(|field| grid.field(row, field)));
        }
        prop_assert!(records.next().is_none());
    }

    #[test]
    fn the_block_size_never_matters(noise in r#"[a,|"\\ é\n\r]{0,60}"#, long: bool, escapes: bool, block_size in 1..20_usize) {
        let delimiter = if long { "||" } else { "," };
        let text = format!("a{delimiter}b\n{noise}");
        let read = |size| our_reader(&text, options(delimiter, escapes.then_some(b'\\')), 2, size);
        prop_assert_eq!(read(block_size), read(BLOCK_BYTES));
    }
}
