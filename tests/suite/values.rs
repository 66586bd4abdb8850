//! Text becomes exactly the value that it spells, or a reject.

use crate::project::{Output, Project};

/// Reads each spelling as one row of a file, and gives each one's value, or `-` for a reject.
fn read(data_type: &str, options: &str, spellings: &[&str]) -> Vec<String> {
    let project = Project::new(&format!(
        "external drop.t {{\n path = 't.csv'\n format csv {{ {options} }}\n rejects {{ limit = 100% }}\n columns {{ n: int32, v: {data_type} }}\n}}"
    ));
    project.write(
        "in/t.csv",
        spellings.iter().enumerate().fold("n,v\n".to_owned(), |text, (n, value)| text + &format!("{n},\"{value}\"\n")),
    );
    let Output { out, err, .. } = project.call(&["query", "select n, v from drop.t", "--format", "csv"]);
    assert!(out.starts_with("n,v"), "{err}");
    let value = |n: usize| out.lines().find_map(|line| line.strip_prefix(&format!("{n},"))).unwrap_or("-").to_owned();
    (0..spellings.len()).map(value).collect()
}

/// Each entry is a value, and the spellings that must give it.
fn check(data_type: &str, options: &str, entries: &[(&str, &[&str])]) {
    let expected: Vec<(&str, &str)> =
        entries.iter().flat_map(|(value, spellings)| spellings.iter().map(move |text| (*text, *value))).collect();
    let spellings: Vec<&str> = expected.iter().map(|(text, _)| *text).collect();
    let found = read(data_type, options, &spellings);
    assert_eq!(
        spellings.iter().copied().zip(found.iter().map(String::as_str)).collect::<Vec<_>>(),
        expected,
        "{data_type}"
    );
}

#[test]
fn integers() {
    check(
        "int8",
        "",
        &[
            (
                "7",
                &[
                    "7",
                    "+7",
                    "007",
                    " 7 ",
                    "\u{a0}7\t",
                    "7.0",
                    "7.",
                    "0.7e1",
                    "700e-2",
                    "0000000000000000000000000000000000000000007",
                ],
            ),
            ("-128", &["-128"]),
            ("0", &["-0", "0e999"]),
            (
                "-",
                &[
                    "128",
                    "-129",
                    "2.6",
                    "1e3",
                    "1e-1",
                    "1e999999999999",
                    "",
                    " ",
                    "-",
                    ".",
                    "0x1",
                    "1 0",
                    "1,0",
                    "1_0",
                    "٧",
                    "--7",
                    "NaN",
                ],
            ),
        ],
    );
    check("int64", "", &[("-9223372036854775808", &["-9223372036854775808"]), ("-", &["9223372036854775808"])]);
}

#[test]
fn decimals() {
    check(
        "decimal(5, 2)",
        "",
        &[
            ("1.20", &["1.2", "1.200", "12e-1"]),
            ("-0.50", &["-.5"]),
            ("999.99", &["999.99"]),
            ("-", &["1.239", "1000", "1,2", "1.2.3", "inf"]),
        ],
    );
    let widest = "9999999999999999999999999999.9999999999";
    check("decimal(38, 10)", "", &[(widest, &[widest]), ("-", &["1e28", "1e-11"])]);
    check(
        "decimal(12, 2)",
        "decimal = ',', thousands = '.'",
        &[
            ("1234.50", &["1.234,5", "1234,50"]),
            ("-1234567.00", &["-1.234.567", "-12.34.567"]),
            ("-", &["1.5", "0.500", "1,234.5", "1234.567", "1.234,5,6", ".234"]),
        ],
    );
    check("decimal(12, 2)", "decimal = ','", &[("1.50", &["1,5"]), ("-", &["1.5"])]);
    check("int32", "thousands = ' '", &[("1234", &["1 234", "1\u{202f}234"]), ("-", &["12 34"])]);
}

#[test]
fn floats_and_bools() {
    check(
        "float32",
        "",
        &[
            ("0.1", &["0.1", "1E-1"]),
            ("Infinity", &["inf", "Infinity"]),
            ("NaN", &["nan"]),
            ("-", &["1e39", "1e-60", "1,5"]),
        ],
    );
    check("float64", "decimal = ','", &[("-1.5", &["-1,5"]), ("-Infinity", &["-inf"])]);
    check(
        "bool",
        "",
        &[("true", &["true", "YES", "y", "T", " 1"]), ("false", &["False", "no", "N", "f", "0"]), ("-", &["2", "on"])],
    );
}

#[test]
fn strings() {
    check("string(3)", "", &[("äöü", &["äöü"]), (" a ", &[" a "]), ("-", &["abcd", ""])]);
    check("string?", "nulls = ['NA']", &[("", &["NA"]), ("\"\"", &[""]), ("na", &["na"])]);
    check("binary", "", &[("c3a9", &["é"])]);
}

#[test]
fn dates() {
    check(
        "date",
        "",
        &[
            (
                "2024-03-25",
                &[
                    "2024-03-25",
                    "2024/3/25",
                    "2024.03.25",
                    "20240325",
                    "25/03/2024",
                    "3/25/2024",
                    "25.3.2024",
                    "25-MAR-2024",
                ],
            ),
            (
                "2024-03-04",
                &["4 March 2024", "Mar 4, 2024", "Monday, March 4th 2024", "2024-03-04T00:00:00Z", "2024-03-04 00:00"],
            ),
            ("2024-03-03", &["03/03/2024"]),
            ("9999-12-31", &["9999-12-31"]),
            (
                "-",
                &[
                    "03/04/2024",
                    "04.03.2024",
                    "25/03/24",
                    "2023-02-29",
                    "0000-00-00",
                    "2024-03-04 15:00",
                    "2024-03",
                    "45355",
                ],
            ),
        ],
    );
    check(
        "date",
        "date_format = '%d/%m/%Y'",
        &[("2024-04-03", &["03/04/2024", "3/4/2024"]), ("-", &["03/04/24", "12/25/2024"])],
    );
    check("date format '%Y-%m'", "date_format = '%d/%m/%Y'", &[("2024-04-01", &["2024-04"])]);
}

#[test]
fn times() {
    check(
        "timestamp",
        "",
        &[
            (
                "2024-03-25T15:04:00",
                &["2024-03-25 15:04", "2024-03-25T15:04:00.000", "3/25/2024 3:04 PM", "25 Mar 2024 15:04:00"],
            ),
            ("2024-03-25T00:00:00", &["2024-03-25", "2024-03-25 12:00 am"]),
            ("9999-12-31T23:59:59.999999", &["9999-12-31 23:59:59.9999999"]),
            (
                "-",
                &[
                    "2024-03-25 15:04Z",
                    "2024-03-25 24:00",
                    "2024-03-25 15:04.5",
                    "2024-03-25 13:00 PM",
                    "15:04",
                    "03/04/2024 10:00",
                ],
            ),
        ],
    );
    check(
        "timestamptz",
        "",
        &[
            (
                "2024-03-25T15:04:05Z",
                &[
                    "2024-03-25T15:04:05Z",
                    "2024-03-25 17:04:05+02",
                    "2024-03-25 09:34:05 -0530",
                    "Mon, 25 Mar 2024 15:04:05 GMT",
                    "2024-03-25 15:04:05",
                ],
            ),
            ("-", &["2024-03-25 15:04:05 CET", "2024-03-25 15:04:05+25:00"]),
        ],
    );
    check(
        "timestamptz format 'epoch_ms'",
        "",
        &[("2017-05-07T00:00:00.001Z", &["1494115200001"]), ("1969-12-31T23:59:59Z", &["-1000"]), ("-", &["1e30"])],
    );
    check("timestamp format 'epoch_s'", "", &[("1970-01-01T00:00:01.500", &["1.5"]), ("-", &["1494115200001"])]);
    check(
        "timestamptz",
        "timestamp_format = '%d.%m.%Y %H:%M:%S.%f%z'",
        &[("2024-04-03T09:00:00.500Z", &["03.04.2024 10:00:00.5+01:00", "03.04.2024 09:00:00.500Z"])],
    );
}

#[test]
fn type_defaults_fill_empty_fields() {
    for (data_type, default) in [
        ("int32", "0"),
        ("decimal(3, 1)", "0.0"),
        ("string", "\"\""),
        ("date format '%d/%m/%Y'", "1900-01-01"),
        ("bool?", "false"),
    ] {
        check(data_type, "type_defaults = true", &[(default, &[""])]);
    }
}
