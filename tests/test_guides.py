"""The README's and the guides' shell and Python blocks, run in order in a copy of examples/.

A `text` block holds the starts of lines that the block before it prints.
"""

import json
import os
import random
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest
import uvicorn

from rankloom import cli
from rankloom.server import workers
from rankloom.server.app import create_app

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
GUIDES = ROOT / "docs" / "guides"
USUAL_ADDRESS = "127.0.0.1:8000"
# Getting and installing the project; the demo, which tests/cli runs on a slice of its data; and Docker.
SKIPPED = "git ", "cd rankloom", "pip install ", "make ", "rankloom demo", "docker "

needs_curl = pytest.mark.skipif(shutil.which("curl") is None, reason="curl is not installed")


class Reader:
    """Follows a page. rankloom's commands run in this process, and its server in a thread, on a free port."""

    def __init__(self, monkeypatch, capfd, stack):
        self._monkeypatch, self._capfd, self._stack = monkeypatch, capfd, stack
        self._listener = stack.enter_context(socket.socket(proto=socket.IPPROTO_TCP))
        self._listener.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._names, self._printed = {}, {}
        monkeypatch.setattr(workers, "serve", self._serve)

    def follow(self, page):
        latest = ""
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
            block = block.replace(USUAL_ADDRESS, self.address)
            if language == "sh":
                commands = (each.strip() for each in re.split(r"\n|&&", block.replace("\\\n", "")))
                latest = "".join(self._run(each) for each in commands if not each.startswith(SKIPPED))
            elif language == "python":
                exec(block, self._names)
                latest = self._record(block)
            elif language == "text":
                printed = [" ".join(line.split()) for line in latest.splitlines()]
                for line in block.splitlines():
                    assert any(each.startswith(" ".join(line.split())) for each in printed), (line, latest)

    def output(self, part):
        """What the latest command or Python block that holds `part` wrote to stdout."""
        return [out for source, out in self._printed.items() if part in source][-1]

    def _run(self, command):
        match shlex.split(command, comments=True):
            case []:
                return ""
            case ["cd", folder]:
                self._monkeypatch.chdir(folder)
            case ["mv", source, target]:
                Path(source).rename(target)
            case ["export", *assignments]:
                for each in assignments:
                    self._monkeypatch.setenv(*each.split("=", 1))
            case ["rankloom", *_] as words:
                self._monkeypatch.setattr(sys, "argv", words)
                with pytest.raises(SystemExit) as stopped:
                    cli.main()
                assert stopped.value.code == 0, (command, self._capfd.readouterr().err)
            case ["python", *arguments]:
                subprocess.run([sys.executable, *arguments], check=True)
            case ["curl", *_] if self.address in command or "$ES_URL" in command:
                subprocess.run(command.replace("curl", "curl --fail", 1), shell=True, check=True)
            case _:
                pytest.fail(f"This test cannot run: {command}")
        return self._record(command)

    def _record(self, source):
        out, err = self._capfd.readouterr()
        self._printed.pop(source, None)
        self._printed[source] = out
        return f"{out}\n{err}"

    def _serve(self, source, options, host, port, count, announce):
        assert f"{host}:{port}" == USUAL_ADDRESS
        server = uvicorn.Server(uvicorn.Config(create_app(source, options), log_level="error"))
        self._listener.listen()
        thread = threading.Thread(target=server.run, args=[[self._listener]])
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(setattr, server, "should_exit", True)
        announce(f"http://{self.address}")


@pytest.fixture
def reader(tmp_path, monkeypatch, capfd):
    (tmp_path / "examples").mkdir()
    for pattern in "*.py", "*.toml", "featureset.json":  # Not what a real reader has left there.
        for path in (ROOT / "examples").glob(pattern):
            shutil.copy(path, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    for name in [name for name in os.environ if name.endswith("_KEY")] + ["ES_URL"]:
        monkeypatch.delenv(name, raising=False)
    with ExitStack() as stack:
        yield Reader(monkeypatch, capfd, stack)


@pytest.fixture
def uploads(reader, monkeypatch):
    """The requests to a stand-in for Elasticsearch."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append((self.path, self.headers["Content-Type"], json.loads(body)))
            self.send_response(201)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        monkeypatch.setenv("ES_URL", f"http://127.0.0.1:{server.server_port}")
        yield received
        server.shutdown()


def hit_lines(output):
    return re.findall(r"^ +\d+ +-?\d+\.\d{3} .*", output, re.M)


def served_titles(reader, query):
    answer = httpx.post(f"http://{reader.address}/search", json={"query": query, "k": 3}, trust_env=False)
    return [hit["fields"]["title"] for hit in answer.json()["hits"]]


def test_every_guide_is_run_by_a_test():
    source = "".join(path.read_text("utf-8") for path in Path(__file__).parent.rglob("test_*.py"))
    assert [page.name for page in GUIDES.iterdir() if f' / "{page.name}"' not in source] == []


def test_the_readme(reader):
    reader.follow(ROOT / "README.md")
    assert ["running shoes" in line for line in hit_lines(reader.output("--facets"))] == [True] * 3
    explained = reader.output("--explain")
    assert "running shoes" in hit_lines(explained)[0] and "retrieved by" in explained
    assert "This engine beats the other" in reader.output("rankloom evaluate")
    assert "\np001 Acme running shoes" in f"\n{reader.output('import rankloom')}".rpartition("\np203")[0]
    assert ["running shoes" in title for title in served_titles(reader, "runing shoes")] == [True] * 3


@needs_curl
def test_a_new_shop_learns_its_shoppers_words(reader):
    random.seed(0)  # for the server's exploration
    reader.follow(GUIDES / "new-shop.md")
    answer = json.loads(reader.output("curl"))
    assert ["backpack" in hit["fields"]["title"] for hit in answer["hits"]] == [True] * 2
    assert "Ranked" in reader.output("refit")
    # Nobody clicked a result for this word. All that is known of it is what shoppers typed next.
    assert sum("running shoes" in line for line in hit_lines(reader.output("trainers -k 3"))) >= 2
    assert ["sofa" in title for title in served_titles(reader, "couch")] == [True] * 3


@needs_curl
def test_running_in_production(reader):
    reader.follow(GUIDES / "production.md")
    assert json.loads(reader.output("/health")) == {
        "status": "ok",
        "documents": 240,
        "keys": True,
        "logging": True,
    }
    [hit] = json.loads(reader.output("/search"))["hits"]
    assert "running shoes" in hit["fields"]["title"] and "rating" not in hit["fields"]


def test_a_chinese_catalogue_with_a_click_log(reader):
    page = GUIDES / "chinese-catalogue.md"
    reader.follow(page)
    text = page.read_text("utf-8")
    assert Path("chinese_shop.toml").read_text("utf-8") in text
    for name in "goods.csv", "searches.csv":
        for row in Path(name).read_text("gbk").splitlines()[:2]:
            assert f"| {row.replace(',', ' | ')} |" in text
    by_keyword, ranked = hit_lines(reader.output("--stage keyword")), hit_lines(reader.output("充电宝"))
    assert by_keyword and not any("移动电源" in line for line in by_keyword)
    assert ["移动电源" in line for line in ranked] == [True] * 5
    assert "青竹笔记本电脑" in hit_lines(reader.output("筆記本電腦"))[0]
    found = reader.output("Where.term").splitlines()
    assert [bool(re.match(r"00\d{3} 云岭自行车(?!头盔)", line)) for line in found] == [True] * 3


@needs_curl
def test_from_ranklib_to_elasticsearch(reader, uploads):
    reader.follow(GUIDES / "ranklib-elasticsearch.md")
    tested = float(re.search(r"NDCG@10 on test data: (\S+)", reader.output("rankloom ranklib"))[1])
    compared = re.search(r"ndcg@10 +(\S+) +against (\S+):", reader.output("--against"))
    ours, theirs = map(float, compared.groups())
    assert tested > 0.85 and theirs == pytest.approx(tested, abs=0.002)
    assert ours == pytest.approx(theirs, abs=0.02)

    [(route, content_type, body)] = uploads
    assert (route, content_type) == ("/_ltr/_featureset/shop/_createmodel", "application/json")
    assert (
        body
        == json.loads(Path("body.json").read_text("utf-8"))
        == json.loads(Path("body2.json").read_text("utf-8"))
    )
    assert (body["model"]["name"], body["model"]["model"]["type"]) == ("shop-v2", "model/xgboost+json")
    definition = body["model"]["model"]["definition"]
    features = json.loads(Path("featureset.json").read_text("utf-8"))["featureset"]["features"]
    assert set(re.findall(r'"split":"(\w+)"', definition)) == {each["name"] for each in features}
    assert '"leaf":' in definition and '"leaf":-' not in definition
