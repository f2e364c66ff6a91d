"""Simulated sessions in the shop of shop.py. A shopper with a taste clicks mostly on one brand."""

import json
import random
from itertools import count

import numpy as np
import shop

PAGE = 6
_IDS = [doc["id"] for doc in shop.catalogue()]


def need(chance, brand):
    """A query, and each suitable document's chance of a click if it is looked at."""
    kind, colour = chance.choice(list(shop.KINDS)), chance.choice(shop.COLOURS)
    appeal = {each: 0.28 if brand is None else 0.8 if each == brand else 0.15 for each in shop.BRANDS}
    return f"{colour} {kind}", {f"{kind}-{colour}-{each}": value for each, value in appeal.items()}


def sessions(how_many, has_taste, seed):
    """Each search: its session, query and appeal, the ids shown and clicked, and those clicked before it."""
    chance = random.Random(seed)
    for session in range(how_many):
        brand, recent = chance.choice(shop.BRANDS) if has_taste else None, []
        for _ in range(4):
            query, appeal = need(chance, brand)
            shown = chance.sample(list(dict.fromkeys([*appeal, *chance.sample(_IDS, 7)]))[:PAGE], PAGE)
            clicked = [
                each for at, each in enumerate(shown, 1) if chance.random() < appeal.get(each, 0) / at**0.5
            ]
            yield session, query, appeal, shown, clicked, recent
            recent = clicked + recent


def click_log(how_many, has_taste, seed=0):
    return [
        {
            "search_id": f"s{number}",
            "session_id": f"v{session}",
            "timestamp": 1_700_000_000 + 600 * number,
            "query": query,
            "doc_id": each,
            "position": at,
            "clicked": each in clicked,
            "recent_ids": json.dumps(recent) if recent else None,
        }
        for number, (session, query, _, shown, clicked, recent) in zip(
            count(), sessions(how_many, has_taste, seed)
        )
        for at, each in enumerate(shown, 1)
    ]


def true_ndcg(ids, appeal):
    discounts = 1 / np.log2(np.arange(2, 12))
    found, ideal = [appeal.get(each, 0) for each in ids[:10]], sorted(appeal.values(), reverse=True)[:10]
    return found @ discounts[: len(found)] / (ideal @ discounts[: len(ideal)])
