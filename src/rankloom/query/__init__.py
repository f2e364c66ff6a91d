"""The expression language of filters: its syntax, its meaning, and building it from Python values."""
