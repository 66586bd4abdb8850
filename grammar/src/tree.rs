//! The syntax tree. Every part has its span in the text.

/// A half-open range of bytes. The files of a project have separate ranges of offsets, so a span also identifies its
/// file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn shifted(self, offset: usize) -> Span {
        Span { start: self.start + offset, end: self.end + offset }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Spanned<T> {
    pub value: T,
    pub span: Span,
}

/// A name or a string, with its quotes removed.
pub type Name = Spanned<String>;

#[derive(Debug, Default)]
pub struct File {
    pub declarations: Vec<Declaration>,
    pub comments: Vec<Span>,
    pub errors: Vec<SyntaxError>,
}

#[derive(Debug)]
pub struct SyntaxError {
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
    /// The keyword, if the error is in a step. Only the compiler knows a step's usage, so it adds that as the help.
    pub step: Option<String>,
    pub too_deep: bool,
}

#[derive(Debug)]
pub struct Declaration {
    pub doc: Option<String>,
    pub kind: DeclarationKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum DeclarationKind {
    Project {
        name: Name,
        body: Block,
    },
    Param {
        name: Name,
        data_type: DataType,
        default: Option<Value>,
    },
    Env {
        name: Name,
        body: Block,
    },
    Zone {
        name: Name,
        tier: Name,
        body: Block,
    },
    Source {
        name: Name,
        kind: Name,
        body: Block,
    },
    Sink {
        name: Name,
        kind: Name,
        body: Block,
    },
    Stream {
        name: NodeName,
        zone: Name,
        body: Block,
    },
    External {
        name: NodeName,
        body: Block,
    },
    Rule {
        level: Name,
        name: NodeName,
        body: Block,
    },
    Steps {
        name: Name,
        body: Block,
    },
    Function {
        name: Name,
        parameters: Vec<Name>,
        body: Sql,
    },
    Test {
        title: Name,
        subject: NodeName,
        fixtures: Vec<Fixture>,
    },
    /// It did not parse. It keeps its name, so that references to it report no further errors.
    Broken {
        unknown_keyword: Option<Name>,
        name: Option<String>,
    },
}

/// A test's `given NODE { … }`, or with no node its `expect { … }`.
#[derive(Debug)]
pub struct Fixture {
    pub keyword: Span,
    pub node: Option<NodeName>,
    /// The first row names the columns. A cell is `None` if it is empty.
    pub rows: Vec<Spanned<Vec<Spanned<Option<String>>>>>,
}

/// `zone.table` or `source.stream`.
#[derive(Clone, Debug)]
pub struct NodeName {
    pub parent: Name,
    pub name: Name,
    pub span: Span,
}

impl NodeName {
    pub fn full(&self) -> String {
        format!("{}.{}", self.parent.value, self.name.value)
    }
}

#[derive(Debug, Default)]
pub struct Block {
    pub settings: Vec<Setting>,
    pub statements: Vec<Statement>,
    /// The offset after its closing brace.
    pub end: usize,
}

#[derive(Debug)]
pub struct Setting {
    pub name: Name,
    pub value: Value,
}

pub type Value = Spanned<ValueKind>;

#[derive(Debug)]
pub enum ValueKind {
    String(String),
    Number(String),
    /// The digits of the first and the last number, as in `5..12`.
    Range(String, String),
    Percentage(String),
    Duration(String),
    Word(String),
    Node(NodeName),
    Column(NodeName, Name),
    Sql(Sql),
    List(Vec<Value>),
    Map(Block),
    NamedMap(Name, Block),
    Call {
        function: Name,
        arguments: Vec<Value>,
    },
}

#[derive(Debug)]
pub struct Statement {
    pub keyword: Name,
    pub kind: StatementKind,
    pub span: Span,
}

impl Statement {
    /// `None` unless it is a `StatementKind::Step`.
    pub fn arguments(&self) -> Option<&Arguments> {
        if let StatementKind::Step(arguments) = &self.kind { Some(arguments) } else { None }
    }
}

/// What follows a step's keyword, sorted by kind of syntax. The step's rule in the grammar decides which parts it has.
/// For example, `julian ordered, shipped as cyyddd` has one list of columns, the word `as` and the name `cyyddd`.
#[derive(Debug)]
pub struct Arguments {
    /// The fixed words between the parts, such as `as` and `by`.
    pub words: Vec<Name>,
    /// The names that are not in a list of columns.
    pub names: Vec<Name>,
    pub column_lists: Vec<Vec<Selector>>,
    pub expression: Option<Sql>,
    pub string: Option<Name>,
    pub data_type: Option<DataType>,
    /// The string after `format`.
    pub format: Option<Name>,
    pub value: Option<Value>,
    /// The columns in braces after `returns`.
    pub returns: Vec<Column>,
    /// Empty if the step has no block.
    pub options: Block,
}

impl Arguments {
    /// The first list of columns. Empty if there is none.
    pub fn columns(&self) -> &[Selector] {
        self.column_lists.first().map_or(&[], Vec::as_slice)
    }

    pub fn has_word(&self, word: &str) -> bool {
        self.words.iter().any(|own| own.value == word)
    }
}

#[derive(Debug)]
pub enum StatementKind {
    /// `complete` is false when a column did not parse.
    Columns {
        columns: Vec<Column>,
        complete: bool,
    },
    Format {
        kind: Name,
        options: Block,
    },
    Load {
        kind: Name,
        column: Option<Name>,
        options: Block,
    },
    Rejects(Block),
    Key(Vec<Name>),
    From(Vec<NodeName>),
    Sql(Sql),
    /// `sql 'PATH'`. The compiler replaces it with `Sql`, which then has the file's text.
    SqlFile(Name),
    /// Any step that has no variant of its own below.
    Step(Box<Arguments>),
    Rename(Vec<(Name, Name)>),
    RenameAll {
        style: Name,
    },
    Expect {
        name: Name,
        condition: Expectation,
        otherwise: Name,
    },
    /// Each cell is a literal as it was typed, and its column's name.
    Pivot {
        aggregate: Sql,
        column: Name,
        cells: Vec<(Sql, Name)>,
        by: Vec<Selector>,
    },
    Explode(Aliased),
    Lookup {
        columns: Vec<Aliased>,
        table: NodeName,
        on: Vec<(Name, Name)>,
        at: Option<Name>,
    },
    Partition(Vec<Selector>),
    Allow {
        what: Name,
        table: Option<NodeName>,
    },
    Slice {
        period: Name,
        on: Vec<(NodeName, Name)>,
        options: Block,
    },
    Retry {
        times: Name,
        pause: Option<Name>,
    },
    Paginate {
        kind: Name,
        options: Block,
    },
    Publish {
        sink: Name,
        target: Name,
        options: Block,
    },
    Assert {
        name: Name,
        query: Sql,
        otherwise: Name,
    },
    /// `expect fresh`.
    Fresh {
        within: Name,
        column: Option<Name>,
        otherwise: Name,
    },
    Use(Name),
    /// No statement starts with its keyword.
    Unknown,
    /// It did not parse, and `File::errors` says why.
    Broken,
}

#[derive(Debug)]
pub enum Expectation {
    Condition(Sql),
    Reference { column: Name, table: NodeName, target: Name },
}

/// `column [as name]`. With no `as`, both are the same.
#[derive(Debug)]
pub struct Aliased {
    pub column: Name,
    pub name: Name,
}

/// SQL exactly as it was typed.
pub type Sql = Spanned<String>;

#[derive(Debug)]
pub enum Selector {
    Name(Name),
    Pattern(Name),
}

impl Selector {
    pub fn name(&self) -> Option<&Name> {
        if let Selector::Name(name) = self { Some(name) } else { None }
    }
}

#[derive(Debug)]
pub struct Column {
    pub doc: Option<String>,
    pub name: Name,
    pub data_type: DataType,
    pub optional: Option<Span>,
    pub from: Option<Value>,
    /// The names after `or`, as in `from 'tier' or 'level'`.
    pub other_names: Vec<Name>,
    pub format: Option<Name>,
    pub labels: Vec<Name>,
}

#[derive(Debug)]
pub struct DataType {
    pub name: Name,
    pub arguments: Vec<Name>,
    pub element: Option<Box<DataType>>,
    pub fields: Vec<Column>,
    pub nullable: bool,
    pub span: Span,
}
