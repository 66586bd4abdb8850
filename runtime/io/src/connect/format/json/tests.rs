//! Compares the fast reading of similar lines with the parsing of each line.

use std::collections::BTreeSet;

use elt_plan::{Column, Origin, Type, ValueNotation};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::block::JsonBlock;
use super::uniform::UniformLines;
use crate::connect::format::interface::{Chunk, PieceOptions};
use crate::connect::format::typing::{RowTyper, ValueOrigin};

fn typer() -> RowTyper {
    let from = |path: &str, column| Column { from: Some(Origin::Name(path.to_owned())), ..column };
    let columns = [
        Column::new("id", Type::Int32, false),
        Column::new("name", Type::String(Some(40)), true),
        Column::new("paid", Type::Bool, true),
        Column::new("absent", Type::Date, true),
        from("total.amount", Column::new("amount", Type::Decimal(6, 2), true)),
        from("id", Column::new("code", Type::String(None), false)),
    ];
    RowTyper::new(&columns, ValueOrigin::Json, &ValueNotation::default())
}

fn line() -> impl Strategy<Value = String> {
    let odd =
        r#"null|true|nul|NaN|-|01|1\.|1e2|"7"|"007"|"\\n"|"\\x"|"a|\[1\]|\{"amount":1\}| 1|"2025-01-31"|99999999999"#;
    let value = |usual: &'static str| prop_oneof![15 => usual, 1 => odd];
    let values = (
        value("-?[1-9][0-9]{0,8}"),
        value(r#""[a é,]{0,44}""#),
        value("true|false"),
        value("[0-9]\\.[0-9]{1,3}"),
        value("1"),
    );
    let usual = (values, "( |,\"absent\":\"2025-01-31\"|,\"id\":1){0,1}", 0..12).prop_map(|(values, more, chance)| {
        let ((id, name, paid, amount, other), more) = (values, if chance == 0 { &*more } else { "" });
        format!(r#"{{"id":{id},"Name":{name},"paid": {paid},"total":{{"amount":{amount},"a key that is longer than the others":[{other}]}}{more}}}"#)
    });
    prop_oneof![20 => usual, 1 => r#"| |\{\}|\[\]|\{"id":1\}x|\{"id":2,"total":null\}"#]
}

fn described(read: impl FnOnce(PieceOptions) -> Chunk) -> String {
    let mut undeclared = BTreeSet::new();
    let Chunk { rows, lines, rejects, .. } = read(PieceOptions { lines: true, undeclared: Some(&mut undeclared) });
    let rows = Vec::from_iter(rows.columns().iter().map(|column| crate::base::values(column).unwrap()));
    format!("{rows:?} {lines:?} {rejects:?} {undeclared:?}")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn similar_lines_read_as_if_each_were_parsed(lines in prop::collection::vec((line(), "\n|\r\n|\r"), 1..25), ends_bare: bool) {
        let text = String::from_iter(lines.iter().flat_map(|(line, end)| [line.as_str(), end]));
        let (text, typer) = (if ends_bare { text.trim_end() } else { &text }, typer());
        let found = UniformLines::find(text, 5, &typer);
        prop_assume!(found.is_some());
        let tree = JsonBlock::Lines(text.into(), 5).into_tree(&[]).unwrap();
        prop_assert_eq!(
            described(|wanted| found.unwrap().into_chunk(wanted).unwrap()),
            described(|wanted| typer.type_records(&tree, wanted).unwrap())
        );
    }
}
