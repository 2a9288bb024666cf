"""Arrow schemas from declared columns, and tables that keep to them."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args, get_origin

import pyarrow as pa

from fpray.core.work import Columns

ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}


def schema_of(columns: Columns) -> pa.Schema:
    """Exactly these columns, in their order."""
    return pa.schema({name: _arrow_type(column_type) for name, column_type in columns.items()})


def stored_schema(columns: Columns) -> pa.Schema:
    """These columns after `experiment`, with which every stored table begins."""
    return schema_of({"experiment": str} | columns)


def _arrow_type(column_type: Any) -> pa.DataType:
    if get_origin(column_type) is list:
        (item_type,) = get_args(column_type)
        # Parquet's own name for a list's items, so that a schema equals itself read back.
        return pa.list_(pa.field("element", _arrow_type(item_type)))
    if not isinstance(column_type, pa.DataType):
        return ARROW_TYPES[column_type]
    if pa.types.is_dictionary(column_type):
        return _arrow_type(column_type.value_type)
    return column_type


def union(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """All their columns, in types that hold all their values."""
    types: dict[str, pa.DataType] = {}
    for schema in schemas:
        for field in schema:
            types[field.name] = _common_type(field.type, types.get(field.name, field.type))
    return pa.schema(types)


def _common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Text holds any two that disagree."""
    both = [pa.schema({"column": one}), pa.schema({"column": other})]
    try:
        return pa.unify_schemas(both, promote_options="permissive").field("column").type
    except pa.ArrowException:
        return pa.string()


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly these columns. Those that it lacks are NULL."""
    columns = []
    for field in schema:
        if field.name in table.column_names:
            columns.append(table[field.name].cast(field.type))
        else:
            columns.append(pa.nulls(len(table), field.type))
    return pa.table(columns, schema=schema)


def widened(schemas: Mapping[str, pa.Schema], expected: Mapping[str, pa.Schema]) -> dict[str, pa.Schema]:
    """The schemas with the expected tables and columns that they lack. As in SQL, case doesn't count."""
    wide = dict(schemas)
    for name, expected_schema in expected.items():
        schema = schemas.get(name, pa.schema([]))
        taken = {column.lower() for column in schema.names}
        wide[name] = pa.schema([*schema, *(field for field in expected_schema if field.name not in taken)])
    return wide
