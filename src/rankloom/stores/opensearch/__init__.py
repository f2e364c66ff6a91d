"""An engine whose documents live in OpenSearch. docs/running/scaling.md describes it."""
