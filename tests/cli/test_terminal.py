"""Names that users or their clients chose cannot drive a terminal, or forge a line of a log."""

import json

import pytest

from rankloom import cli

NAME = "x\x1b[2J\x9b31m\nError: forged"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", ["rankloom", *arguments])
        with pytest.raises(SystemExit):
            cli.main()
        return "".join(capsys.readouterr())

    return run


def test_field_names_and_context_keys_are_shown_as_escapes(run, tmp_path):
    (tmp_path / "docs.json").write_text(json.dumps([{"id": "a", "title": "Lamp", NAME: "red"}]))
    (tmp_path / "new.json").write_text(json.dumps([{"id": "b", "title": "Rug", f"new{NAME}": 1}]))
    (tmp_path / "twice.json").write_text(json.dumps([{"id": "c", NAME: 1, NAME.upper(): 2}]))
    for output in (
        run("fit", "docs.json", "-o", "engine"),
        run("add", "engine", "new.json"),
        run("add", "engine", "twice.json"),
        run("search", "engine", "lamp", "--context", f"{NAME}=1"),
    ):
        assert "\\x1b[2" in output
        assert not {"\x1b", "\x9b"} & set(output) and "\nerror: forged" not in output.lower()


def test_an_expressions_excerpt_keeps_its_own_lines(run, shop_engine):
    assert run("search", str(shop_engine), "sofa", "--where", "(oops)").endswith("\n  (oops)\n   ^\n")
