//! Text in aligned columns.

use unicode_width::UnicodeWidthStr;

/// One very long value does not push all other columns aside.
const WIDEST_COLUMN: usize = 100;

pub(super) struct Grid {
    widths: Vec<usize>,
    /// For each column, whether it is aligned to the right.
    numeric: Vec<bool>,
}

impl Grid {
    pub(super) fn fitting(rows: &[Vec<String>], numeric: Vec<bool>) -> Grid {
        let widest =
            |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max().unwrap_or(0);
        Grid { widths: (0..numeric.len()).map(|column| widest(column).min(WIDEST_COLUMN)).collect(), numeric }
    }

    pub(super) fn line(&self, cells: &[String]) -> String {
        let padded = cells.iter().zip(&self.widths).zip(&self.numeric).map(|((cell, width), numeric)| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if *numeric { padding + cell } else { format!("{cell}{padding}") }
        });
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    }

    /// The first row as a heading with a rule under it, then the others.
    pub(super) fn with_heading(&self, rows: &[Vec<String>]) -> String {
        let rule: Vec<String> = self.widths.iter().map(|width| "-".repeat(*width)).collect();
        rows.iter().take(1).chain([&rule]).chain(rows.iter().skip(1)).map(|row| self.line(row)).collect()
    }
}
