//! Errors and warnings, with their positions.

use std::fmt;
use std::iter::Peekable;
use std::ops::Range;
use std::str::CharIndices;

use elt_grammar::internal::Span;
use elt_plan::nearest;
use serde::Serialize;

/// An error or a warning, with its position in the project.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// Names the kind of mistake, and stays the same from release to release.
    pub code: &'static str,
    pub severity: Severity,
    pub message: String,
    pub help: Option<String>,
    pub file: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    /// The bytes of the file that the diagnostic points at.
    #[serde(skip)]
    pub span: Range<usize>,
    /// The valid names, if the unknown name is `QUESTION`.
    #[serde(skip)]
    pub(crate) answers: Vec<String>,
    #[doc(hidden)]
    #[serde(skip)]
    pub fixes: Vec<Fix>,
}

/// Edits of one file that an editor may offer for a diagnostic.
#[derive(Clone, Debug)]
pub struct Fix {
    pub title: String,
    pub file: String,
    /// The bytes to replace, and their new text. They are in order, and do not overlap.
    pub edits: Vec<(Range<usize>, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

macro_rules! codes {
    ($($variant:ident $name:literal $severity:ident $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Code { $($variant,)* }

        /// Each code and what it means.
        pub const CODES: &[(&str, &str)] = &[$(($name, $meaning),)*];

        impl Code {
            pub(crate) const ALL: &[Code] = &[$(Code::$variant,)*];

            fn describe(self) -> (&'static str, Severity) {
                match self { $(Code::$variant => ($name, Severity::$severity),)* }
            }
        }
    };
}

codes! {
    Syntax "syntax" Error "The text does not parse, or is not UTF-8",
    TooLarge "too-large" Error "It is past a limit of size or nesting",
    Unsupported "unsupported" Error "This version does not have that feature",
    UnknownKeyword "unknown-keyword" Error "No declaration or statement starts with that word",
    UnknownName "unknown-name" Error "There is no such zone, source, param, tier, kind or time zone",
    UnknownSetting "unknown-setting" Error "The block has no such setting",
    UnknownTable "unknown-table" Error "There is no such node, or no such table in the query",
    UnknownColumn "unknown-column" Error "There is no such column at that point",
    UnknownFunction "unknown-function" Error "There is no such SQL function",
    AmbiguousColumn "ambiguous-column" Error "Several tables in the query have that column",
    Duplicate "duplicate" Error "A name, setting or column stands twice",
    Missing "missing" Error "Something required is absent",
    Misplaced "misplaced" Error "A statement or expression cannot stand there",
    InvalidName "invalid-name" Error "The name is reserved, or cannot name a folder",
    InvalidValue "invalid-value" Error "A setting, literal or format is wrong",
    InvalidType "invalid-type" Error "A type is unknown or malformed, or a table cannot store it",
    WrongTier "wrong-tier" Error "A node writes to or reads from the wrong kind of zone",
    Cycle "cycle" Error "Rules read each other",
    TypeMismatch "type-mismatch" Error "Values of these types cannot be used together",
    IntegerDivision "integer-division" Error "An integer is divided by an integer",
    NotRepeatable "not-repeatable" Error "A rebuild would give another table",
    NotIncremental "not-incremental" Error "A rule has `refresh = incremental`, and cannot be refreshed",
    InvalidSql "invalid-sql" Error "The SQL is wrong in another way",
    Fanout "fanout" Error "`sum` or `avg` takes a table's rows after a join has repeated them",
    DeniedLabel "denied-label" Error "A labelled column, or something computed from it, reaches a zone or a sink that denies the label",
    BrokenContract "broken-contract" Error "A rule's result is not what its `columns` say",
    PossibleFanout "possible-fanout" Warning "A warning: as `fanout`, where one side of the join has no known key",
    IgnoredPeriod "ignored-period" Warning "A warning: a sliced rule groups or windows without its period, so each slice gets a result of its own",
    MisspeltLabel "misspelt-label" Warning "A warning: no zone denies this label, and one denies a label that is nearly the same",
    AwkwardColumnName "awkward-column-name" Warning "A warning: some engines refuse a Delta column whose name holds a space or one of `,;{}()=`",
    RepeatedSum "repeated-sum" Warning "A warning: `sum` or `avg` takes a value that an earlier rule, a window or a list has repeated",
    RepeatedCount "repeated-count" Warning "A warning: `count` takes a table's key after its rows have been repeated",
    PaddedCount "padded-count" Warning "A warning: `count(*)` after a left join gives 1 for a row with no match",
    CountedCondition "counted-condition" Warning "A warning: `count` of a condition also counts the rows where it is false",
    UnrelatedJoin "unrelated-join" Warning "A warning: a join matches the ids of different things",
    OneSidedJoin "one-sided-join" Warning "A warning: the condition of a join compares two columns of the same side",
    UndoneOuterJoin "undone-outer-join" Warning "A warning: a `where` drops all the rows that an outer join keeps without a match",
    NotInNull "not-in-null" Warning "A warning: `not in` looks among values that may be null",
    NullComparison "null-comparison" Warning "A warning: a value is compared with `null`, which is never true",
    OuterColumn "outer-column" Warning "A warning: the subquery of an `in` selects a column of the outer query",
    ConstantCondition "constant-condition" Warning "A warning: a condition is true for every value of a column, or for none",
    UnreachableBranch "unreachable-branch" Warning "A warning: earlier branches of a `case` take all the rows of a later one",
    MissingBrackets "missing-brackets" Warning "A warning: an `and` applies to only one of the values that an `or` chooses",
    UnorderedLimit "unordered-limit" Warning "A warning: a `limit` has no `order by`",
    TiedOrder "tied-order" Warning "A warning: the order of a `row_number` or a `distinct on` leaves ties",
    PartialFrame "partial-frame" Warning "A warning: `last_value` looks no further than the current row",
    LostLastDay "lost-last-day" Warning "A warning: a range of timestamps ends with a date, and so loses that day",
    SwappedColumns "swapped-columns" Warning "A warning: the branches of a union have the same columns in different places",
}

impl Code {
    pub(crate) fn name(self) -> &'static str {
        self.describe().0
    }

    pub(crate) fn is_error(self) -> bool {
        self.describe().1 == Severity::Error
    }
}

/// A name that nothing declares. An editor puts it at the cursor: where the compiler finds it unknown, the diagnostic
/// lists every valid name, however many there are.
pub const QUESTION: &str = "elt_what_may_stand_here";

const MAX_LISTED_CHOICES: usize = 20;

/// A diagnostic whose file, line and column have not been looked up yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) code: Code,
    pub(crate) span: Span,
    pub(crate) message: String,
    pub(crate) help: Option<Help>,
    pub(crate) fixes: Vec<ProblemFix>,
}

/// A `Fix` whose file has not been looked up yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ProblemFix {
    pub(crate) title: String,
    pub(crate) edits: Vec<(Span, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Help {
    Text(String),
    /// The name that was probably meant.
    Nearest(String),
    /// All the valid names.
    Choices(Vec<String>),
    /// All the valid names, in reply to `QUESTION`.
    Answers(Vec<String>),
}

impl fmt::Display for Help {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Help::Text(text) => formatter.write_str(text),
            Help::Nearest(name) => write!(formatter, "did you mean `{name}`?"),
            Help::Choices(names) | Help::Answers(names) => {
                write!(formatter, "the choices are `{}`", names.join("`, `"))
            }
        }
    }
}

impl Problem {
    pub(crate) fn new(code: Code, span: Span, message: impl ToString) -> Self {
        Problem { code, span, message: message.to_string(), help: None, fixes: Vec::new() }
    }

    /// A part of the language that this version does not have.
    pub(crate) fn unsupported(span: Span, what: impl fmt::Display) -> Self {
        Problem::new(Code::Unsupported, span, format!("{what} is not supported in this version"))
    }

    /// An unknown name. The help suggests the nearest of `known`, or lists them all.
    pub(crate) fn unknown<S: AsRef<str>>(code: Code, span: Span, what: &str, name: &str, known: &[S]) -> Self {
        let all = || known.iter().map(|name| name.as_ref().to_owned()).collect();
        let help = match nearest(name, known.iter().map(S::as_ref)) {
            _ if name == QUESTION => Some(Help::Answers(all())),
            Some(near) => Some(Help::Nearest(near.to_owned())),
            None => (1..=MAX_LISTED_CHOICES).contains(&known.len()).then(|| Help::Choices(all())),
        };
        Problem { help, ..Problem::new(code, span, format!("unknown {what} `{name}`")) }
    }

    /// Like `unknown`. If no name is near, it suggests a table of that name in another zone or source.
    pub(crate) fn unknown_table<S: AsRef<str>>(name: &str, span: Span, known: &[S]) -> Self {
        let problem = Problem::unknown(Code::UnknownTable, span, "table", name, known);
        let last = name.rsplit('.').next();
        match known.iter().map(S::as_ref).find(|full| full.rsplit('.').next() == last) {
            Some(full) if !matches!(problem.help, Some(Help::Nearest(_))) => problem.did_you_mean(full),
            _ => problem,
        }
    }

    pub(crate) fn help(self, help: impl ToString) -> Self {
        Problem { help: Some(Help::Text(help.to_string())), ..self }
    }

    /// Adds a quick fix, if there are edits for it.
    pub(crate) fn fix(mut self, title: impl ToString, edits: Option<Vec<(Span, String)>>) -> Self {
        self.fixes.extend(edits.map(|edits| ProblemFix { title: title.to_string(), edits }));
        self
    }

    pub(crate) fn did_you_mean(self, name: impl Into<String>) -> Self {
        Problem { help: Some(Help::Nearest(name.into())), ..self }
    }

    pub(crate) fn is_error(&self) -> bool {
        self.code.is_error()
    }

    /// Turns a span within a piece of SQL into a span within the file, given the offset of that piece.
    pub(crate) fn shifted(self, offset: usize) -> Self {
        Problem { span: self.span.shifted(offset), ..self }
    }

    pub(crate) fn in_file(self, path: &str, base: usize, cursor: &mut LineCounter) -> Diagnostic {
        let (code, severity) = self.code.describe();
        let (line, column) = cursor.advance_to(self.span.start - base);
        let Problem { message, help, span, .. } = self;
        Diagnostic {
            code,
            severity,
            message,
            help: help.as_ref().map(Help::to_string),
            file: path.to_owned(),
            line,
            column,
            span: span.start - base..span.end - base,
            answers: if let Some(Help::Answers(names)) = help { names } else { Vec::new() },
            fixes: Vec::new(),
        }
    }

    /// The message and the help on one line, for when there is no file to point into.
    pub(crate) fn into_message(self) -> String {
        match self.help {
            Some(help) => format!("{}; {help}", self.message),
            None => self.message,
        }
    }
}

/// Turns byte offsets, asked for in order, into lines and columns.
pub(crate) struct LineCounter<'a> {
    characters: Peekable<CharIndices<'a>>,
    line: usize,
    column: usize,
}

impl<'a> LineCounter<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        LineCounter { characters: text.char_indices().peekable(), line: 1, column: 1 }
    }

    pub(crate) fn advance_to(&mut self, offset: usize) -> (usize, usize) {
        while let Some((_, character)) = self.characters.next_if(|(at, _)| *at < offset) {
            match character {
                '\n' => (self.line, self.column) = (self.line + 1, 1),
                '\u{feff}' => {}
                _ => self.column += 1,
            }
        }
        (self.line, self.column)
    }
}
