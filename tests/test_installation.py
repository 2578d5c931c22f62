"""Real installs with pip, into clean environments outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

from tests.support.docs import ROOT, save_files

pytestmark = pytest.mark.timeout(900)

CONVERSATION = """
from onhand import Auth, ContextBuilder, User

with ContextBuilder().build_sync() as runtime:
    for name, arguments in ("get_temperature", {"city": "A&B"}), ("compare_with_home", {}):
        with runtime.context(auth=Auth(User("u1"), claims={"city": "A&B"}), thread_id="t") as ctx:
            result = runtime.tools.call_sync(ctx, name, arguments)
print(result.text)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _files_of_the_console(*roots):
    patterns = "onhand/console/**/*.*", "onhand_plugins/*/templates/*"
    found = (
        path.relative_to(root) for root in roots for each in patterns for path in root.glob(each)
    )
    return {path for path in found if path.suffix != ".pyc"}


def _assets_served_by_the_console(onhand):
    """The content of each file that the console's first page links to, by its name."""
    with subprocess.Popen([onhand, "console", "--port", "0"], stdout=subprocess.PIPE) as console:
        try:
            with httpx.Client(trust_env=False, follow_redirects=True, timeout=120) as browser:
                home = browser.get(console.stdout.readline().split()[-1].decode())
                links = re.findall(r'(?:href|src)="([^"]+\.(?:css|js|svg))"', home.text)
                return {Path(link).name: browser.get(home.url.join(link)).content for link in links}
        finally:
            console.terminate()


@pytest.fixture
def weather_service(monkeypatch):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"celsius": 3.5}')

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", asked
        server.shutdown()


def test_the_readmes_first_command_needs_only_a_clone(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    clone = tmp_path / "my clone"
    run("git", "clone", ROOT, clone)
    for earlier in range(2):
        printed = run("scripts/run", "examples/quickstart.py", cwd=clone)
        assert printed.endswith(f"Notes from earlier runs: {earlier}\n")
    assert run("git", "status", "--short", cwd=clone) == ""


def test_wheel_git_url_and_outside_plugin(tmp_path, monkeypatch, weather_service):
    """One test, since making the environment is most of its time."""
    monkeypatch.chdir(tmp_path)
    run(sys.executable, "-m", "venv", "venv")
    pip, python, onhand = (
        str(tmp_path / "venv/bin" / name) for name in ("pip", "python", "onhand")
    )
    shutil.copy(ROOT / "examples/quickstart.py", tmp_path)

    def status():
        report = json.loads(run(onhand, "status", "--json"))
        assert {plugin["state"] for plugin in report["plugins"]} == {"loaded"}
        return {capability["name"]: capability for capability in report["capabilities"]}

    def tools():
        listing = json.loads(run(onhand, "tools", "--json"))
        return [tool["name"] for tool in listing["available"]], list(listing["hidden"])

    run(pip, "wheel", "--no-deps", str(ROOT))
    [wheel] = tmp_path.glob("*.whl")
    run(pip, "install", "--no-compile", str(wheel))
    without_extra = subprocess.run([onhand, "console"], capture_output=True, text=True)
    assert 'pip install ".[console]"' in without_extra.stderr
    assert run(python, "quickstart.py").endswith("Notes from earlier runs: 0\n")

    repository = ROOT.as_uri().replace("file://", "git+file://localhost")  # Old pips need a host.
    for earlier, source in enumerate([wheel.as_uri(), repository], 1):
        run(pip, "uninstall", "--yes", "onhand")
        run(pip, "install", "--no-compile", f"onhand[console] @ {source}")
        assert run(python, "quickstart.py").endswith(f"Notes from earlier runs: {earlier}\n")
        assert status()["kv"]["provider"] == "database"
        [site_packages] = tmp_path.glob("venv/lib/*/site-packages")
        assert (site_packages / "onhand/py.typed").exists()
        assert _files_of_the_console(ROOT / "core", ROOT / "plugins") == _files_of_the_console(
            site_packages
        )
        assert not {"core", "plugins", "tests"} & {path.name for path in site_packages.iterdir()}
        assets = _assets_served_by_the_console(onhand)
        assert {"console.js", "frame.css", "logo.svg"} <= assets.keys()
        for name, content in assets.items():
            assert content == (site_packages / "onhand/console/static" / name).read_bytes()

    url, asked = weather_service
    run(pip, "wheel", "--no-deps", "--wheel-dir", "plugin", str(ROOT / "examples/weather-plugin"))
    run(pip, "install", str(next(tmp_path.glob("plugin/*.whl"))))
    assert status()["weather"]["fix"] == "set ONHAND_WEATHER__URL"
    assert "get_temperature" in tools()[1]
    with monkeypatch.context() as configured:
        configured.setenv("ONHAND_WEATHER__URL", f"{url}?key=k")
        assert status()["weather"]["provider"] == "http"
        assert "get_temperature" in tools()[0]
        for _ in range(2):
            assert run(onhand, "call", "get_temperature", '{"city": "A&B"}') == "3.5 °C in A&B\n"
        assert run(python, "-c", CONVERSATION) == "Compared with A&B:\nA&B: +0 °C\n"
    assert asked == ["/?key=k&city=A%26B"]
    assert json.loads(run(onhand, "weather", "usage", "--json")) == {"ok": 2}
    run(pip, "uninstall", "--yes", "onhand-weather")
    assert "weather" not in status()
    assert all("get_temperature" not in names for names in tools())

    tutorial = tmp_path / "tutorial"
    tutorial.mkdir()
    save_files(ROOT / "docs/plugins.md", tutorial)
    run(pip, "install", "-e", str(tutorial))
    assert status()["greetings"]["reason"] == "no API key"
    monkeypatch.setenv("ONHAND_GREETINGS__API_KEY", "k")
    assert run(onhand, "call", "greet", '{"name": "you"}') == "Hello, you\n"
