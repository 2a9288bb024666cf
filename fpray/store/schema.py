"""Arrow schemas from declared columns, and tables that keep to them."""

from collections.abc import Iterable
from typing import Any, get_args, get_origin

import pyarrow as pa

from fpray.core.work import Columns

TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}


def schema_of(columns: Columns) -> pa.Schema:
    return pa.schema({name: _arrow_type(kind) for name, kind in columns.items()})


def _arrow_type(kind: Any) -> pa.DataType:
    if get_origin(kind) is list:
        # Parquet's own name for a list's items, so that a schema equals itself read back.
        return pa.list_(pa.field("element", _arrow_type(get_args(kind)[0])))
    if not isinstance(kind, pa.DataType):
        return TYPES[kind]
    return _arrow_type(kind.value_type) if pa.types.is_dictionary(kind) else kind


def union(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """All their columns, in types that hold all their values. Text holds any two that disagree."""
    types: dict[str, pa.DataType] = {}
    for field in (field for schema in schemas for field in schema):
        pair = [pa.schema([field]), pa.schema({field.name: types.get(field.name, field.type)})]
        try:
            types[field.name] = pa.unify_schemas(pair, promote_options="permissive")[0].type
        except pa.ArrowException:
            types[field.name] = pa.string()
    return pa.schema(types)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly these columns. Those that it lacks are NULL."""
    columns = [
        table[field.name].cast(field.type) if field.name in table.column_names else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def widened(schemas: dict[str, pa.Schema], expected: dict[str, pa.Schema]) -> dict[str, pa.Schema]:
    """With the expected tables and columns that they lack."""
    own = dict.fromkeys(expected, pa.schema([])) | schemas
    return {
        name: pa.schema([*schema, *(f for f in expected.get(name, ()) if f.name not in map(str.lower, schema.names))])
        for name, schema in own.items()
    }
