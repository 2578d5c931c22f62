"""Real package managers and clients, against servers on loopback."""

import io
import json
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
import trustme

from tests.support.options import program
from tests.support.sandboxed import python_with_pip

pytestmark = pytest.mark.anyio

# npm ignores NODE_EXTRA_CA_CERTS on a machine whose npmrc names a `cafile`.
TRUST = "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "npm_config_cafile"
QUIET = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "npm_config_audit": "false",
    "npm_config_fund": "false",
    "npm_config_update_notifier": "false",
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["http", "https"])
def server(request, serve, root):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(root / "ca.pem")
    certificate = authority.issue_cert("packages.test", "127.0.0.1")
    return serve(certificate=certificate if request.param == "https" else None)


@pytest.fixture
def url(server, resolver):
    resolver.names["packages.test"] = ["127.0.0.1"]
    return f"{server.scheme}://packages.test:{server.port}"


@pytest.fixture
def run(open_sandbox, server, root):
    async def run(command, *programs):
        """The output of a command, which can use `programs` wherever they are installed."""
        folders = [Path(found).parent.resolve() for found in programs]
        env = QUIET | dict.fromkeys(TRUST, str(root / "ca.pem"))
        env["PATH"] = ":".join([*map(str, folders), "/usr/bin", "/bin"])
        async with open_sandbox(
            allow_hosts=["packages.test", server.endpoint],
            read_only=[folder.parent for folder in folders],
            env=env,
        ) as sandbox:
            result = await sandbox.run(command)
        assert (result.ok, result.denied_hosts) == (True, ()), result
        return result.stdout

    return run


async def test_curl_fetches_by_name_and_by_address(run, url, server):
    assert await run(f"curl -fsS {url}/hello {server.url}/hello") == "hello\nhello\n"


async def test_pip_installs_a_package(run, url, site):
    (site / "simple/greeting").mkdir(parents=True)
    with zipfile.ZipFile(site / "simple/greeting/greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('from pip')")
        info = "greeting-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    python = python_with_pip()
    install = f"{python} -m pip install -q --target lib --index-url {url}/simple greeting"
    install += " --trusted-host packages.test" * url.startswith("http:")
    assert await run(f"{install} && {python} lib/greeting.py", python) == "from pip\n"


async def test_npm_installs_a_package(run, url, site):
    manifest = {"name": "greeting", "version": "1.0.0"}
    files = {"package.json": json.dumps(manifest), "index.js": "console.log('from npm')"}
    with tarfile.open(site / "greeting.tgz", "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    versions = {"1.0.0": {**manifest, "dist": {"tarball": f"{url}/greeting.tgz"}}}
    listing = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    (site / "greeting").write_text(json.dumps(listing))
    script = f"npm install --registry {url} greeting >&2 && node -e 'require(`greeting`)'"
    assert await run(script, program("npm", install="npm")) == "from npm\n"


async def test_git_clones_a_repository(run, url, site):
    git = [program("git", install="git"), "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for step in "init -q", "add hello", "commit -qm first", "update-server-info":
        subprocess.run([*git, *step.split()], cwd=site, check=True)
    assert await run(f"git clone -q {url}/.git copy && cat copy/hello") == "hello\n"
