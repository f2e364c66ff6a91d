"""Reading users' files into tables, and inferring what kind of field each column is."""

from rankloom.tables.headers import MissingColumn, canonical
from rankloom.tables.reader import TableSource, read_batches, read_table
from rankloom.tables.table import Table

__all__ = ["MissingColumn", "Table", "TableSource", "canonical", "read_batches", "read_table"]
