//! The formatter keeps comments and meaning, and settles in one pass. `tests/cases/commands` shows it as a command.

use elt::SourceFile;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::project::{Project, files_under};
use crate::{code_blocks, read, repository, seeded};

fn format(text: &str) -> Option<String> {
    elt::format(&SourceFile::new("main.elt", text))
}

fn plan(text: &str) -> Option<String> {
    elt::compile(&[SourceFile::new("main.elt", text)]).plan.map(|plan| plan.to_json())
}

#[track_caller]
fn assert_layout(text: &str, expected: &str) {
    assert_eq!(format(text).as_deref(), Some(expected));
    assert_eq!(format(expected).as_deref(), Some(expected), "it does not settle");
}

fn manual(page: &str) -> String {
    code_blocks(page).join("\n")
}

/// Whole projects, each as one text.
fn examples() -> Vec<String> {
    let pipelines = ["pipelines/erp", "pipelines/shop", "pipelines/starter"].map(|folder| {
        let names = files_under(&repository(folder)).into_iter().filter(|name| name.ends_with(".elt"));
        names.map(|name| read(&format!("{folder}/{name}"))).collect::<Vec<_>>().join("\n")
    });
    let pages = ["README.md", "docs/language.md", "docs/steps.md", "docs/formatting.md"].map(manual);
    pipelines.into_iter().chain(pages).collect()
}

#[test]
fn the_examples_are_formatted() {
    for folder in ["pipelines", "benchmarks"] {
        assert_eq!(Project::empty().succeed(&["-C", repository(folder).to_str().unwrap(), "fmt", "--check"]), "");
    }
    assert_layout(&manual("docs/formatting.md"), &manual("docs/formatting.md"));
}

/// Cuts text into quotes, comments, runs of spaces and single characters, without the formatter's help.
fn pieces(mut text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while let Some(first) = text.chars().next() {
        let length = match first {
            '\'' | '"' => text[1..].find(first).map(|length| length + 2),
            '-' if text.starts_with("--") => text.find(['\r', '\n']),
            ' ' => text.find(|character| character != ' '),
            _ => Some(first.len_utf8()),
        };
        let (piece, rest) = text.split_at(length.unwrap_or(text.len()));
        pieces.push(piece);
        text = rest;
    }
    pieces
}

/// The same project in another layout, with more comments.
fn scramble(text: &str, choices: &[Index]) -> String {
    let pieces = pieces(text);
    let mut scrambled = String::new();
    for (index, (&piece, choice)) in pieces.iter().zip(choices.iter().cycle()).enumerate() {
        let before = pieces[..index].last().copied().unwrap_or("\n");
        let after = pieces[index + 1..].iter().find(|piece| !piece.starts_with(' ')).copied().unwrap_or("\n");
        let options: &[&str] = match piece {
            // Here three dashes would be part of a comment, or a new piece of documentation.
            "\n" if before.starts_with("--") || scrambled.trim_end_matches([' ', '\t']).ends_with('\n') => {
                &["\n", " \t\n", "\n\n\n   "]
            }
            "\n" => {
                &["\n", "\n\t", "  \n\n\n", " -- it's # }\n", "--- beside #\n ", "\n-- above # {\n", "\n\n---- #\n\n"]
            }
            // The arguments of a type stay on one line.
            "," if after.starts_with(char::is_numeric) => &[","],
            "," => &[",", " ,", ",\n", ", -- listed # \"\n\n"],
            "{" => &["{", "{\n\n", "{-- opened #\n", "{ \n  -- first #\n"],
            "}" => &["}", "\n}", "\n\n-- last #\n\n  }"],
            "[" => &["[", "[ ", "[ -- in a list #\n"],
            "]" => &["]", " ]", "\n]"],
            _ if !piece.starts_with(' ') => &[piece],
            _ if ["{", ",", ":", "\n"].contains(&before) || ["{", "}"].contains(&after) => &["", " ", "\t  "],
            _ => &[" ", " ", "   ", "\t"],
        };
        scrambled += &match *choice.get(options) {
            option if option.contains("--") && option != piece => option.replace('#', &index.to_string()),
            option => option.to_owned(),
        };
    }
    scrambled
}

fn choices() -> impl Strategy<Value = Vec<Index>> {
    prop::collection::vec(any::<Index>(), 499).no_shrink()
}

/// All but the white space between tokens.
fn substance(text: &str) -> Vec<&str> {
    pieces(text).into_iter().map(str::trim_end).filter(|piece| !piece.is_empty()).collect()
}

/// Each comment, and whether it has its line to itself.
fn comments(text: &str) -> Vec<(&str, bool)> {
    let mut starts_line = true;
    let mut comments = Vec::new();
    for piece in pieces(text) {
        if piece.starts_with("--") {
            comments.push((piece.trim_end(), starts_line));
        }
        starts_line = piece == "\n" || starts_line && piece.trim().is_empty();
    }
    comments
}

const DEBRIS: &[&str] = &[
    "\n",
    "\r",
    "\r\n",
    " ",
    "\t",
    ",",
    "{",
    "}",
    "{}",
    "(",
    ")",
    "[",
    "]",
    "'",
    "''",
    "\"",
    "|",
    "--",
    "---",
    "-- x\n",
    "/*",
    "*/",
    "/*\n*/",
    "$$",
    "`",
    "é",
    "\u{feff}",
    "\u{a0}",
    "\0",
    ".",
    "@a",
    "?",
    "\n--- doc\n",
    "(\n1\n)",
    "'\n '",
];

const RARE_SYNTAX: &str = "project p { a = [{ b = 1 }, [2, f(x, 'y')]], 'c' = {} }
function f(a, b) = case when a
  then b end
l2 z.t {
  columns { a: list<struct { b: decimal(1, 2)? }>? optional from 1 format 'x' @p @q }
  pivot sum(a) for b in ('x' as y, 1 as z) by c
  merge by a, b { delete_when = (a), delete_missing = true }
  expect e: a > 1 else warn
  sql { select {'a': 1}, '}' from z.u }
  slice by day on z.u.c
  retry 3 every 2s
}
test 't' for z.t {
  given z.u {
    | a | \"b c\" |
    |---|:---:|
    | 'x|y' | |
  }
  expect { | a | }
}
";

proptest! {
    #![proptest_config(seeded(3))]

    #[test]
    fn a_scrambled_project_keeps_its_plan(choices in choices()) {
        for example in examples() {
            let scrambled = scramble(&example, &choices);
            let expected = plan(&example);
            prop_assert!(expected.is_some());
            prop_assert_eq!(&plan(&scrambled), &expected, "{}", scrambled);
            prop_assert_eq!(&plan(&format(&scrambled).unwrap()), &expected, "{}", scrambled);
        }
    }
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn a_scrambled_project_keeps_its_comments_and_settles(choices in choices()) {
        for example in examples() {
            let scrambled = scramble(&example, &choices);
            let formatted = format(&scrambled).unwrap();
            prop_assert_eq!(substance(&formatted), substance(&scrambled));
            prop_assert_eq!(comments(&formatted), comments(&scrambled));
            prop_assert_eq!(&format(&formatted).unwrap(), &formatted);
            prop_assert!(!["\n\n\n", " \n", "\t\n", "\n\t", "\n\n}"].iter().any(|mess| formatted.contains(mess)), "{}", formatted);
            prop_assert_eq!(format(&scrambled.replace('\n', "\r\n")).unwrap(), formatted.replace('\n', "\r\n"));
        }
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn whatever_parses_is_formatted_and_settles(
        edits in prop::collection::vec((any::<Index>(), 0..2_usize, prop::sample::select(DEBRIS)), 1..4),
    ) {
        let mut text = RARE_SYNTAX.to_owned();
        for (place, removed, debris) in edits {
            let start = text.floor_char_boundary(place.index(text.len()));
            text.replace_range(start..text.ceil_char_boundary(start + removed), debris);
        }
        match format(&text) {
            Some(formatted) => prop_assert_eq!(format(&formatted), Some(formatted), "{}", text),
            None => {
                let diagnostics = elt::compile(&[SourceFile::new("main.elt", &text)]).diagnostics;
                let tree = format!("{:?}", elt_compiler::internal::syntax::parse(&text, 0));
                let is_broken = tree.contains("Broken") || tree.contains("Unknown") || tree.contains("SyntaxError");
                prop_assert!(is_broken && !diagnostics.is_empty(), "{}", text);
            }
        }
    }
}

#[test]
fn tokens_get_single_spaces() {
    assert_layout(RARE_SYNTAX.split("test").next().unwrap(), RARE_SYNTAX.split("test").next().unwrap());
    assert_layout("param  a :decimal ( 1,2 )?=-1.5", "param a: decimal(1, 2)? = -1.5\n");
    assert_layout("stream a.b->c{tags=[ a ,b ],x={ }}", "stream a.b -> c { tags = [a, b], x = {} }\n");
    assert_layout("steps s{columns{a:list < int8 >?@x@y}}", "steps s { columns { a: list<int8>? @x @y } }\n");
    assert_layout("steps s{filter(a  >1)   }", "steps s { filter (a  >1) }\n");
    assert_layout("steps s{pivot sum( a )for b in(1as c)by d}", "steps s { pivot sum(a) for b in (1 as c) by d }\n");
}

#[test]
fn a_block_is_on_one_line_or_has_its_braces_apart() {
    assert_layout("env a\n\n{ b = 1 } env c { d = 1,e = 2\n\n}", "env a { b = 1 }\nenv c {\n  d = 1, e = 2\n}\n");
    assert_layout("l2 a.b { sql { x\n} key c }", "l2 a.b {\n  sql {\n    x\n  }\n  key c\n}\n");
    assert_layout("env a -- why\n   { b = 1 }", "env a -- why\n{ b = 1 }\n");
    assert_layout(
        "env a { b = [\n\n1\n,2, -- two\n{ c = 1\n}\n] }",
        "env a {\n  b = [\n    1, 2, -- two\n    {\n      c = 1\n    }\n  ]\n}\n",
    );
    assert_layout(
        "steps a {\nmerge by b,\n\n-- why\nc {\nd = 1 }\nexpect e:\nf\nelse warn\n}",
        "steps a {\n  merge by b,\n    -- why\n    c {\n    d = 1\n  }\n  expect e:\n    f\n    else warn\n}\n",
    );
}

#[test]
fn only_neighbouring_zones_and_sources_line_up() {
    assert_layout(
        "zone é: raw {}\nsource bb: files {}\nenv c   {}\nzone d: raw   {}\n\nzone e: trusted {}",
        "zone é: raw      {}\nsource bb: files {}\nenv c {}\nzone d: raw {}\n\nzone e: trusted {}\n",
    );
}

#[test]
fn tables_line_up() {
    let test = |rows: &str| format!("test 't' for a.b {{\n  expect {{\n{rows}  }}\n  expect {{ | c | }}\n}}\n");
    assert_layout(
        &test("|id|name|\n|---|---:|\n-- why\n|1|'a | b'|-- beside\n|   |Zoë  Z|extra|\n"),
        &test(concat!(
            "    | id  | name    |\n",
            "    | --- | ------: |\n",
            "    -- why\n",
            "    | 1   | 'a | b' | -- beside\n",
            "    |     | Zoë  Z  | extra |\n",
        )),
    );
    let long = "x".repeat(101);
    assert_layout(&test(&format!("|a|\n|{long}|\n")), &test(&format!("    | a |\n    | {long} |\n")));
}

#[test]
fn sql_moves_as_a_whole() {
    let rule = |sql: &str| format!("l2 a.b {{\n  sql {{{sql}}}\n}}\n");
    assert_layout(&rule("SELECT  1"), &rule(" SELECT  1 "));
    assert_layout(
        &rule(" select a,\n               b\n        from c "),
        &rule("\n    select a,\n           b\n    from c\n  "),
    );
    assert_layout(
        &rule("-- why\n\n\tselect a  \n\n\n-- b\n\t\tfrom c\n"),
        &rule(" -- why\n    select a\n\n    -- b\n        from c\n  "),
    );
    assert_layout(
        &rule("\n  select a\n    from b\ngroup by a"),
        &rule("\n      select a\n        from b\n    group by a\n  "),
    );
    assert_layout(
        "steps a {\n      derive b = case\n        when c then 1\n      end\n}",
        "steps a {\n  derive b = case\n    when c then 1\n  end\n}\n",
    );
}

#[test]
fn nothing_moves_inside_sqls_quotes_and_block_comments() {
    let rule = |sql: &str| format!("zone z: curated {{ location = 'z' }}\nl2 z.t {{\n  sql {{\n{sql}\n  }}\n}}\n");
    let inside = "a \n\n\n\t b\r\n-- c\n";
    for (opening, closing) in [
        ("'it''s ", "'"),
        ("\"", "\""),
        ("`", "`"),
        ("$$", "$$"),
        ("$tag$ $$", "$tag$"),
        ("E'\\'", "\\''"),
        ("q'['", "']'"),
        ("R''' ' ", " ' '''"),
        ("/* /* */", "*/ 1"),
    ] {
        let quoted = format!("{opening}{inside}{closing}");
        let text = rule(&format!("select $p, a$b$, -- it's\n{quoted}\nas x"));
        assert_layout(&text, &rule(&format!("    select $p, a$b$, -- it's\n    {quoted}\n    as x")));
    }
    let text = rule(&format!("select '{inside}' as x,\n$${inside}$$ as y"));
    assert!(plan(&text).is_some());
    assert_eq!(plan(&format(&text).unwrap()), plan(&text));
}

#[test]
fn a_file_keeps_its_mark_and_line_ends() {
    assert_layout("\u{feff}\r\n--- doc \r\nenv a {\r\nb=1}", "\u{feff}--- doc\r\nenv a {\r\n  b = 1\r\n}\r\n");
    assert_layout("env a {}\nenv b {}\r\n", "env a {}\nenv b {}\n");
    assert_layout(" \n\n", "");
    assert_layout("  -- alone", "-- alone\n");
}

#[test]
fn nesting_is_formatted_up_to_the_limit() {
    let nested = |depth| format!("env a {{ b = {}{} }}\n", "[".repeat(depth), "]".repeat(depth));
    assert_layout(&nested(63), &nested(63));
    assert_eq!(format(&nested(100_000)), None);
}

#[test]
fn a_file_that_cannot_be_formatted_keeps_its_bytes() {
    let project = Project::empty();
    let files: [(&str, &[u8]); 3] =
        [("a.elt", b"env  a {"), ("b.elt", b"env  b {} -- caf\xe9"), ("read_only.elt", b"env  c {}")];
    files.iter().for_each(|(name, content)| project.write(name, content));
    let mut permissions = std::fs::metadata(project.path("read_only.elt")).unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(project.path("read_only.elt"), permissions).unwrap();
    project.write("z.elt", "env  z {}");

    assert!(project.fail(&["fmt"]).contains("cannot write read_only.elt: it is read-only"));
    for (name, content) in files {
        assert_eq!(std::fs::read(project.path(name)).unwrap(), content);
    }
    assert_eq!(std::fs::read(project.path("z.elt")).unwrap(), b"env z {}\n");
    assert_eq!(project.files("").len(), 4);
}

#[cfg(unix)]
#[test]
fn links_and_permissions_are_kept() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let project = Project::empty();
    project.write("common.txt", "env  a {}");
    std::fs::set_permissions(project.path("common.txt"), PermissionsExt::from_mode(0o640)).unwrap();
    symlink("common.txt", project.path("main.elt")).unwrap();
    project.succeed(&["fmt"]);
    assert!(project.path("main.elt").is_symlink());
    assert_eq!(std::fs::read(project.path("common.txt")).unwrap(), b"env a {}\n");
    assert_eq!(std::fs::metadata(project.path("common.txt")).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn annotations_start_at_the_repositorys_root_from_any_folder() {
    let project = Project::empty();
    project.write(".git/HEAD", "");
    project.write("pipelines/shop/main.elt", "oops");
    let output = project.command(&["check", "--format", "github"]).current_dir(project.path("pipelines/shop")).output();
    assert!(output.unwrap().stdout.starts_with(b"::error file=pipelines/shop/main.elt,line=1,"));
}
