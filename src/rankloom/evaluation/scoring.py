"""End-to-end metrics: against all of a search's judgments, so that what retrieval missed counts."""

import numpy as np

from rankloom._arrays import Ragged
from rankloom.metrics import evaluate

TARGET = "ndcg@10"
Judgments = tuple[Ragged, np.ndarray]  # each search's relevant documents, and their grades


def grades_of(docs: Ragged, judgments: Judgments) -> np.ndarray:
    """An unjudged document counts as not relevant."""
    relevant, grades = judgments
    return np.append(grades, np.float32(0))[relevant.find(docs)]


def per_search(docs: Ragged, scores: np.ndarray, judgments: Judgments, metric: str = TARGET) -> np.ndarray:
    """One value for each search, with trec_eval's linear gain. Every search must have a relevant document."""
    relevant, grades = judgments
    if not len(docs.values):
        return np.zeros(docs.rows)
    found, judged = grades_of(docs, judgments), (grades, relevant.owners)
    return evaluate(
        found, scores, docs.owners, metric, gain="linear", ties="input", judgments=judged
    ).per_query
