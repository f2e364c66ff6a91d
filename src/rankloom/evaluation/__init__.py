"""How good is a ranking? Labelled searches, the report, and runs for other tools to score."""
