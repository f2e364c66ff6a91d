"""A simulated catalogue whose products each have three of many attributes, and filters with their answers."""

import random

from rankloom import Where

CHOICES = [
    [-2.5, -0.0, 1, 7.25, 300],
    ["oak", "Red Pine", "ash"],
    [True, False],
    [[41, 42], [36, 44], [40]],
    ["2024-01-31", "2023-05-01"],
    ["Home > Pots", "Home > Pans", "Toys"],
    ["It folds flat for travel.", "It stands up by itself."],
]


def catalogue(products=700, keys=70):
    chance = random.Random(0)
    return [
        {"id": f"p{at}", "title": f"product {at}", "sizes": chance.choice(CHOICES[3])}
        | {f"k{key}": chance.choice(CHOICES[key % len(CHOICES)]) for key in chance.sample(range(keys), 3)}
        for at in range(products)
    ]


def filters(docs):
    """Each filter with the ids that a plain loop finds."""
    tests = [
        ("k0", Where.range("k0", gte=-3, lt=7.25), lambda value: -3 <= value < 7.25),
        ("k7", Where.range("k7", lt=0), lambda value: value < 0),
        ("k7", Where.range("k7", gt=5, lt=1), lambda value: False),
        ("k14", Where.term("k14", 0), lambda value: value == 0),
        ("k1", Where.term("k1", "red pine", "oak"), lambda value: value != "ash"),
        ("k2", Where.term("k2", False), lambda value: not value),
        ("k3", Where.range("k3", gte=40, lte=42), lambda value: 36 not in value),
        ("sizes", Where.range("sizes", gt=40, lt=44), lambda value: 41 in value),
        ("k4", Where.range("k4", gte="2024-01-01"), lambda value: value > "2024"),
        ("k5", Where.term("k5", "home"), lambda value: value != "Toys"),
        ("k6", Where.term("k6", "travel folding"), lambda value: "travel" in value),
    ]
    return {where: [doc["id"] for doc in docs if key in doc and test(doc[key])] for key, where, test in tests}
