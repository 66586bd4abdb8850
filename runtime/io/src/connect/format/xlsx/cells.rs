//! Chooses a sheet by its name, and starts reading its cells.

use std::sync::mpsc::sync_channel;

use calamine::{SheetType, SheetVisible};
use elt_plan::FileOptions;

use super::error::SheetError;
use super::rows::RowSender;
use super::stored::{is_stored, open_stored};
use super::workbook::Workbook;
use crate::connect::format::error::ReadError;
use crate::connect::format::guard::guarded;
use crate::connect::format::names::is_same_name;
use crate::connect::format::seekable::Seekable;
use crate::connect::format::untyped::Sheet;

const NAME: &str = "a workbook";

pub(in crate::connect::format) fn open_sheet(file: Seekable, options: &FileOptions) -> Result<Sheet, ReadError> {
    if is_stored(&file) {
        return open_stored(file, options);
    }
    let workbook = guarded(NAME, || Workbook::open(file))?;
    let sheets = || workbook.sheets().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let chosen = sheets().find(|sheet| match &options.sheet {
        Some(name) => is_same_name(name, &sheet.name),
        None => sheet.visible == SheetVisible::Visible,
    });
    let name = chosen.map(|sheet| sheet.name.clone());
    let others: Vec<String> =
        sheets().map(|sheet| sheet.name.clone()).filter(|other| Some(other) != name.as_ref()).collect();
    let Some(name) = name else {
        return Err(ReadError::new(None, SheetError::NotFound { wanted: options.sheet.clone(), available: others }));
    };
    let visible = sheets().filter(|sheet| sheet.visible == SheetVisible::Visible && sheet.name != name);
    let visible = visible.map(|sheet| sheet.name.clone()).collect();
    // The cell readers of `calamine` borrow the workbook, so they cannot be returned. Both stay on their own thread.
    let (sender, receiver) = sync_channel(1);
    let (sheet, mut rows) = (name.clone(), RowSender::new(options.clone(), sender));
    let read = move || {
        let outcome = guarded(NAME, || workbook.read_sheet(&sheet, &mut rows));
        rows.finish(outcome);
    };
    std::thread::Builder::new().spawn(read).map_err(|error| ReadError::from_library(None, error))?;
    Ok(Sheet { name, others, visible, rows: Box::new(receiver.into_iter()) })
}
