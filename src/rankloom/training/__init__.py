"""In what order is an engine trained and tuned? Start at `fit.py` or `refit.py`."""
