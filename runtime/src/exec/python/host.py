"""Calls the function of a Python step, in the user's interpreter. It must work with Python 3.9.

Standard input has a line of JSON with the script and its modules, and then the rows as an Arrow IPC stream. Standard
output has replies, each a line of JSON after `elt `. The reply `rows` is followed by an IPC stream. A result may need
several, since pandas and Polars choose the types of each batch from its values.
"""

# ruff: noqa: BLE001, E402, S102
from __future__ import annotations

import sys

# `python -c` puts the project's folder first, where a user's file could hide one of the modules below.
sys.path[:] = [folder for folder in sys.path if folder]
sys.dont_write_bytecode = True

import contextlib
import json
import linecache
import os
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import BinaryIO

try:
    import pyarrow as pa
except ImportError as error:
    print("\nelt " + json.dumps({"reply": "no_pyarrow", "python": sys.executable, "cause": str(error)}))
    sys.exit()

BATCH_ROWS = 65_536
BATCH_BYTES = 4 << 20
PIPE_BYTES = 1 << 20
MAX_LINES = 100
MAX_LINE_LENGTH = 500


class Refusal(Exception):
    """A failure that has a reply of its own, and needs no traceback."""

    def __init__(self, reply: str, **facts: str) -> None:
        self.reply, self.facts = reply, facts


class PlanModules(Loader):
    """Imports the project's modules from the plan's text, which may not be what the disk has."""

    def __init__(self, script: str, sources: dict[str, str]) -> None:
        self.script = os.path.abspath(script)
        self.sources = {os.path.abspath(path): source for path, source in sources.items()}
        self.roots = [os.path.dirname(self.script), os.getcwd()]
        for path, source in self.sources.items():
            linecache.cache[path] = (len(source), None, [line + "\n" for line in source.split("\n")], path)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # The script itself is left out, so that one named `polars.py` can import the library.
        files = self.sources.keys() - {self.script}
        stems = [os.path.join(folder, name.rpartition(".")[2]) for folder in (self.roots if path is None else path)]
        for stem in stems:
            if (package := os.path.join(stem, "__init__.py")) in files:
                return self.spec(name, package, [stem])
            if stem + ".py" in files:
                return self.spec(name, stem + ".py", None)
        if folders := [stem for stem in stems if any(file.startswith(stem + os.sep) for file in files)]:
            namespace = ModuleSpec(name, None, is_package=True)
            namespace.submodule_search_locations = folders
            return namespace
        return None

    def spec(self, name: str, file: str, folders: list[str] | None) -> ModuleSpec:
        spec = ModuleSpec(name, self, origin=file)
        spec.has_location, spec.submodule_search_locations = True, folders
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__file__)
        exec(compile(self.sources[file], file, "exec", dont_inherit=True), module.__dict__)

    def load_script(self) -> ModuleType:
        sys.meta_path.insert(0, self)
        # A worker that `multiprocessing` starts afresh imports the script by its name. That must hide no other module.
        name = os.path.splitext(os.path.basename(self.script))[0]
        if not name.isidentifier() or name in sys.modules or find_spec(name):
            name = "__elt_step__"
        sys.path.extend(self.roots)
        sys.argv = [self.script]
        module = sys.modules[name] = module_from_spec(self.spec(name, self.script, None))
        self.exec_module(module)
        return module


def take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Moves the pipes to private descriptors. What Python or C code then prints goes to standard error."""
    pipes, nowhere = (os.dup(0), os.dup(1)), os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    if sys.platform == "linux":
        import fcntl

        # A larger pipe needs fewer switches between the processes. The system may limit its size.
        with contextlib.suppress(OSError, AttributeError):
            for pipe in pipes:
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    if sys.platform != "win32":
        # A worker of `multiprocessing` must not keep the pipes open.
        os.register_at_fork(after_in_child=lambda: [os.dup2(nowhere, pipe, inheritable=False) for pipe in pipes])
    return os.fdopen(pipes[0], "rb"), os.fdopen(pipes[1], "wb")


def table_of(columns: Iterable[tuple[object, object]]) -> pa.Table:
    names, arrays = [], []
    for name, values in columns:
        names.append(str(name))
        try:
            if isinstance(values, (str, bytes)):
                raise TypeError("it is a single value, and not a list of values")
            # Arrow would take the keys of a dict, such as those of pandas' `to_dict()`, and a set in any order.
            if isinstance(values, (Mapping, set, frozenset)):
                raise Refusal("not_a_table", found=f"dict[str, {type(values).__name__}]")
            arrays.append(pa.table({"values": values.to_arrow() if hasattr(values, "to_arrow") else values}).column(0))
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise Refusal("not_arrow", column=str(name), cause=shortened(str(error))) from None
    if len({len(array) for array in arrays}) > 1:
        raise Refusal("uneven_columns")
    return pa.table(arrays, names=names)


def tables_in(result: object) -> Iterator[pa.Table]:
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if isinstance(result, pa.Table):
        yield result
    elif isinstance(result, pa.RecordBatch):
        yield pa.Table.from_batches([result])
    elif pandas and isinstance(result, pandas.DataFrame):
        # An index with a name is a column, as after `groupby`. One without a name only numbers the rows.
        named = [name for name in result.index.names if name is not None and name not in result.columns]
        yield table_of((result.reset_index(named) if named else result).items())
    elif polars and isinstance(result, (polars.DataFrame, polars.LazyFrame)):
        yield result.lazy().collect().to_arrow()
    elif isinstance(result, Mapping):
        yield table_of(result.items())
    elif isinstance(result, (list, tuple)) and all(map(is_row, result)):
        names = dict.fromkeys(name for row in result for name in row)
        yield table_of((name, [row.get(name) for row in result]) for name in names)
    elif hasattr(result, "__arrow_c_stream__") or isinstance(result, pa.RecordBatchReader):
        reader = result if isinstance(result, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(result)
        yield pa.Table.from_batches([], reader.schema)
        yield from (pa.Table.from_batches([batch]) for batch in reader)
    elif hasattr(result, "__arrow_c_array__"):
        yield pa.Table.from_batches([pa.record_batch(result)])
    elif isinstance(result, (list, tuple, Iterator)):
        for part in result:
            yield from tables_in(part)
    else:
        raise Refusal("not_a_table", found="None" if result is None else type(result).__name__)


def is_row(item: object) -> bool:
    """A dict in a list is a row, unless its values are Arrow arrays."""
    arrays = (pa.Array, pa.ChunkedArray)
    return isinstance(item, Mapping) and not (item and all(isinstance(value, arrays) for value in item.values()))


def without_views(kind: pa.DataType) -> pa.DataType:
    """Each slice of a `string_view` would be sent with the text of all the others."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(without_views(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        element = kind.value_field.with_type(without_views(kind.value_type))
        return pa.list_(element) if pa.types.is_list(kind) else pa.large_list(element)
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(str(kind), kind)


class Replies:
    def __init__(self, pipe: BinaryIO) -> None:
        self.pipe = pipe
        self.writer: pa.RecordBatchStreamWriter | None = None
        self.found: pa.Schema | None = None
        self.kept: list[int] = []
        self.schema = pa.schema([])

    def send(self, reply: str, **facts: object) -> None:
        if self.writer is not None:
            self.writer.close()
            self.writer = None
        line = json.dumps({"reply": reply, **facts}, ensure_ascii=False)
        self.pipe.write(f"\nelt {line}\n".encode(errors="replace"))
        self.pipe.flush()

    def send_rows(self, table: pa.Table) -> None:
        if self.writer is None or not table.schema.equals(self.found):
            self.send("rows")
            self.found = table.schema
            # `Table.from_pandas` makes such a column of an index without a name.
            names = enumerate(table.column_names)
            self.kept = [index for index, name in names if not re.fullmatch(r"__index_level_\d+__", name)]
            fields = table.select(self.kept).schema
            self.schema = pa.schema([(field.name, without_views(field.type)) for field in fields])
            self.writer = pa.ipc.new_stream(self.pipe, self.schema)
        for batch in table.select(self.kept).to_batches():
            if batch.schema.types != self.schema.types:
                columns = [column.cast(kind) for column, kind in zip(batch.columns, self.schema.types)]  # noqa: B905
            else:
                columns = batch.columns
            batch = pa.RecordBatch.from_arrays(columns, schema=self.schema) if columns else batch
            rows = max(1, min(BATCH_ROWS, BATCH_BYTES * len(batch) // max(1, batch.nbytes)))
            for start in range(0, len(batch), rows):
                self.writer.write_batch(batch.slice(start, rows))


def shortened(text: str) -> str:
    lines = [line[:MAX_LINE_LENGTH] for line in text.rstrip().split("\n")]
    half = MAX_LINES // 2
    return "\n".join(lines if len(lines) <= MAX_LINES else [*lines[:half], "  ...", *lines[-half:]])


def describe(error: BaseException, has_read_rows: bool) -> dict[str, str]:
    """An exception's message may quote rows. Its type and its frames cannot."""
    found = traceback.TracebackException.from_exception(error)
    found.stack[:] = [frame for frame in found.stack if not frame.filename.startswith(("<string>", "<frozen "))]
    name, whole = type(error).__name__, shortened("".join(found.format()))
    frames = shortened("".join(["Traceback (most recent call last):\n", *found.stack.format(), name]))
    return {"exception": name, "traceback": whole, "without_values": frames if has_read_rows else whole}


def main() -> None:
    rows, output = take_pipes()
    request, replies, has_read_rows = json.loads(rows.readline()), Replies(output), False
    try:
        script = PlanModules(request["script"], request["files"]).load_script()
        streams = hasattr(script, "transform_batches")
        function = getattr(script, "transform_batches" if streams else "transform", None)
        if not callable(function):
            raise Refusal("no_function")
        has_read_rows = True
        batches = pa.ipc.open_stream(rows)
        for table in tables_in(function(batches if streams else batches.read_all())):
            replies.send_rows(table)
    except Refusal as refusal:
        replies.send(refusal.reply, **refusal.facts)
    except BaseException as error:
        sys.stderr.flush()
        replies.send("raised", **describe(error, has_read_rows))
    else:
        replies.send("done")


main()
