"""From a shop's export to rows of documents: which column is the id, and which rows are variants."""

from rankloom.catalogue.kinds import with_default_kinds
from rankloom.catalogue.reading import read_catalogue, read_documents

__all__ = ["read_catalogue", "read_documents", "with_default_kinds"]
