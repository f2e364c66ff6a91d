"""How labels are read."""

from typing import Annotated

from pydantic import Field

from rankloom.settings.section import Section

Weight = Annotated[float, Field(ge=1, le=1000)]  # in clicks


class LabelSettings(Section):
    context: tuple[str, ...] | None = None
    correct_position: bool = True
    cart_weight: Weight = 3
    purchase_weight: Weight = 6
