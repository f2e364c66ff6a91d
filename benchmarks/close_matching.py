"""What close matching loses against broad matching, on the test queries of a set.

python benchmarks/close_matching.py ENGINE TEST.csv.gz
"""

import argparse

import numpy as np
import polars as pl

import rankloom


def ndcg(ids, grades):
    def dcg(gains):
        return sum(gain / np.log2(rank + 2) for rank, gain in enumerate(gains[:10]))

    return dcg([grades.get(each, 0) for each in ids]) / dcg(sorted(grades.values(), reverse=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("test", help="a CSV file with query, doc_id and grade")
    arguments = parser.parse_args()
    labels = pl.read_csv(arguments.test, infer_schema=False).cast({"grade": pl.Float64})
    rows = []
    with rankloom.Engine.open(arguments.engine) as engine:
        for (query,), judged in labels.filter(pl.col("grade") > 0).group_by("query"):
            grades = dict(judged.select("doc_id", "grade").rows())
            broad = [hit.id for hit in engine.search(query, fields=[])]
            hits = engine.search(query, 10_000, matching="close", fields=[])
            close = [hit.id for hit in hits]
            rows.append(
                [ndcg(broad, grades), ndcg(close, grades), np.isin(list(grades), close).mean(), hits.total]
            )
    broad, close, held, sizes = np.array(rows).T
    print(
        f"{len(rows):,} queries. nDCG@10: broad {broad.mean():.3f}, close {close.mean():.3f}. Relevant held: "
        f"{held.mean():.1%}. Median size: {np.median(sizes):.0f}. Empty: {(sizes == 0).mean():.1%}."
    )


if __name__ == "__main__":
    main()
