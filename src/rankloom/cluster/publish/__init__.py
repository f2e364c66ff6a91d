"""From an engine's folder to OpenSearch, and back."""
