"""The OpenAPI description as a page. FastAPI's own would run a third party's script beside the console."""

from typing import Any

from rankloom.pages.render import render

POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"


def api_page(description: dict[str, Any]) -> str:
    schemas = description.get("components", {}).get("schemas", {})
    routes = [
        _route(f"{method.upper()} {path}", operation, schemas)
        for path, operations in description["paths"].items()
        for method, operation in operations.items()
    ]
    return render("api.html", about=description["info"]["description"], routes=routes)


def _route(name: str, operation: dict[str, Any], schemas: dict[str, Any]) -> tuple[str, str, str, list]:
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    body = schemas.get(body.get("items", body).get("$ref", "").rpartition("/")[2], {})
    rows = [_row(each["name"], each["schema"], each["required"]) for each in operation.get("parameters", ())]
    rows += [
        _row(key, each, key in body.get("required", ())) for key, each in body.get("properties", {}).items()
    ]
    keys = " or ".join(key for option in operation.get("security", ()) for key in option) or "no key"
    return name, keys, operation.get("description", ""), rows


def _row(name: str, schema: dict[str, Any], is_required: bool) -> tuple[str, str, str]:
    options = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    kind = " or ".join(
        str(value) for each in options for value in each.get("enum", [each.get("type", "any")])
    )
    default = f", default {str(schema['default']).lower()}" if schema.get("default") is not None else ""
    return name, f"{kind}, required" if is_required else kind + default, schema.get("description", "")
