"""How is one search answered? `answer.py` runs a `Request` through the `Pipeline` and the collectors."""
