"""The search client that a shop's pages load for InstantSearch. See docs/search/instantsearch.md."""

from pathlib import Path

from fastapi import APIRouter, Response

_SCRIPT = Path(__file__).with_name("client.js")
_HEADERS = {
    "Cache-Control": "public, max-age=600",
    # It is the same for everyone. Pages that use `crossorigin` or isolate themselves need these.
    "Access-Control-Allow-Origin": "*",
    "Cross-Origin-Resource-Policy": "cross-origin",
}

router = APIRouter()


@router.get("/instantsearch-client.js", response_class=Response)
def instantsearch_client() -> Response:
    """A script that defines `rankloom.searchClient`, for the widgets of instantsearch.js."""
    return Response(_SCRIPT.read_bytes(), media_type="text/javascript", headers=_HEADERS)
