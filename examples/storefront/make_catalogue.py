"""Write the made-up shop of make_shop.py, with departments, features and pictures, to ../storefront.csv."""

import random
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from make_shop import catalogue  # noqa: E402
from simulation import write_csv  # noqa: E402

# For each kind of product: its department, and as SVG paths its shape and the lines drawn on that.
KINDS = {
    "running shoes": (
        "Footwear > Shoes",
        "M14 36q10 10 22-2l24 18q26 4 27 14v5H13z",
        "M13 64h74M42 47l4-5M49 52l4-5M56 56l3-4",
    ),
    "hiking boots": (
        "Footwear > Boots",
        "M22 24h28l4 24q30 6 31 20v9H42v-4h-6v4H19z",
        "M20 66h64M41 33h10M42 41h10M45 49h9",
    ),
    "rain boots": ("Footwear > Boots", "M28 14h30l-2 44q24 6 25 18v8H46v-4h-5v4H28z", "M28 23h29M28 75h52"),
    "shoe rack": (
        "Home > Storage",
        "M14 24h5v10h62V24h5v56h-5v-8H19v8h-5zM19 40v10h62V40zM19 56v10h62V56z",
        "M24 37h52M24 53h52M24 69h52",
    ),
    "running socks": (
        "Clothing > Socks",
        "M46 14h26v46q0 8-7 12L39 85c-15 6-23-13-10-20l17-10z",
        "M46 22h26M46 28h26M31 64q9 7 10 19",
    ),
    "rain jacket": (
        "Clothing > Jackets",
        "M38 28c-4-22 28-22 24 0l14 6 12 40-10 3-9-25v34H31V52l-9 25-10-3 12-40z",
        "M50 34v52M38 28l12 6 12-6M37 72l5-8M63 72l-5-8",
    ),
    "wool sweater": (
        "Clothing > Knitwear",
        "M40 20q10 9 20 0l17 7 12 44-10 3-10-28v36H31V46L21 74l-10-3 12-44z",
        "M31 75h38M32 44l6-5 6 5 6-5 6 5 6-5 6 5",
    ),
    "backpack": (
        "Outdoors > Bags",
        "M40 22q0-10 10-10t10 10q14 3 14 20v38q0 6-6 6H32q-6 0-6-6V42q0-17 14-20zM45 21h10q-5-8-10 0z",
        "M35 56h30v21H35zM35 63h30M34 40q16-12 32 0",
    ),
    "flashlight": ("Outdoors > Lights", "M12 42h46l14-9h15v34H72l-14-9H12z", "M78 33v34M58 42v16M38 50h9"),
    "water bottle": (
        "Outdoors > Bottles",
        "M42 11h16v14q9 4 9 14v44q0 6-6 6H39q-6 0-6-6V39q0-10 9-14z",
        "M42 21h16M33 48h34M33 68h34",
    ),
    "sofa": (
        "Home > Furniture",
        "M17 36q0-7 7-7h52q7 0 7 7v9q9 0 9 7v18h-7v6h-5v-6H20v6h-5v-6H8V52q0-7 9-7z",
        "M20 47v13h60V47M20 53h60M40 32v28M60 32v28",
    ),
    "skillet": (
        "Home > Kitchen",
        "M66 46h24q5 4 0 8H66a29 29 0 1 1 0-8z",
        "M58 50a21 21 0 1 1-42 0a21 21 0 1 1 42 0M84 50h3",
    ),
}
PAINTS = {"black": "#2c2e33", "blue": "#3c6ea8", "green": "#44805c", "grey": "#8d939b", "red": "#bf4a3f"}
FEATURES = "recycled", "lightweight", "repairable", "gift boxed"
PICTURE = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100"><path d="{}" fill="{paint}" '
    'fill-rule="evenodd"/><path d="{}" fill="none" stroke="#fff" opacity=".6" stroke-width="1.6"/></svg>'
)

if __name__ == "__main__":
    chance, rows = random.Random(0), []
    (HERE / "pictures").mkdir(exist_ok=True)
    for product in catalogue():
        kind = next(kind for kind in KINDS if f" {kind}," in product.title)
        department, *paths = KINDS[kind]
        image = f"pictures/{kind.replace(' ', '-')}-{product.colour}.svg"
        (HERE / image).write_text(PICTURE.format(*paths, paint=PAINTS[product.colour]))
        row = product._replace(brand=product.brand.title(), category=department)._asdict()
        features = "|".join(chance.sample(FEATURES, chance.randint(1, 3)))
        rows.append(row | {"features": features, "in_stock": str(chance.random() < 0.85), "image": image})
    chance.shuffle(rows)  # Browsing shows the catalogue in its own order.
    write_csv("storefront.csv", list(rows[0]), [list(row.values()) for row in rows])
