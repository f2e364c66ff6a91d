"""The routes that start, end and list experiments."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import Field

from rankloom.experiments import lifecycle
from rankloom.server.access import ADMIN, Served
from rankloom.server.bodies import Body
from rankloom.stores.journal import Method

router = APIRouter(dependencies=[ADMIN])


class ExperimentBody(Body):
    method: Method = Field("interleave", description="Mix both variants on a page, or split the searchers.")
    share: float | None = Field(None, description="Of searchers: those who take part, or who are shown b.")
    engine: str | None = Field(
        None, pattern=r"^[^\x00]+$", max_length=1000, description="A second fit: its folder on the server."
    )
    index: dict[str, Any] | None = Field(None, description='Other [index] settings, such as {"nprobe": 8}.')


class EndBody(Body):
    id: str | None = Field(None, description="The experiment that you mean. Any other is left as it is.")


@router.get("/experiments")
def list_experiments(served: Served) -> dict[str, Any]:
    """The latest experiments with their results, newest first."""
    manifest = served.folder_store.latest().manifest if served.folder_store else None
    return lifecycle.overview(served.journal, manifest)


@router.post("/experiments")
def start_experiment(body: ExperimentBody, served: Served) -> dict[str, Any]:
    """Compare the live variant, a, with b. Answers once b is built and serving."""
    if not served.options.logging:
        raise HTTPException(
            409, "This server runs with --no-log, so an experiment would get no data. Start it without that."
        )
    other = Path(body.engine) if body.engine else None
    return lifecycle.start(
        served.in_folder(lifecycle.NEEDS_A_FOLDER), body.method, body.share, other, body.index
    )


@router.post("/experiments/stop")
def stop_experiment(served: Served, body: EndBody | None = None) -> dict[str, Any]:
    """End the experiment, and keep a."""
    return lifecycle.stop(served.in_folder(lifecycle.NEEDS_A_FOLDER), body.id if body else None)


@router.post("/experiments/promote")
def promote_challenger(served: Served, body: EndBody | None = None) -> dict[str, Any]:
    """End the experiment, and make b live."""
    return lifecycle.promote(served.in_folder(lifecycle.NEEDS_A_FOLDER), body.id if body else None)


@router.post("/experiments/rollback")
def roll_back(served: Served, body: EndBody | None = None) -> dict[str, Any]:
    """Return everyone to a, whether b has been promoted or is still on trial."""
    return lifecycle.roll_back(served.in_folder(lifecycle.NEEDS_A_FOLDER), body.id if body else None)
