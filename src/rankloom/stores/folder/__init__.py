"""The store that is a folder: SQLite, and the immutable files that it names."""
