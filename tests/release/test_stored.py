"""What users stored with a release opens, whole, in this version."""

import pytest

from onhand import ContextBuilder
from tests.release import acting, messages
from tests.release.restoring import check_whole_and_writable, restore_database, unpack
from tests.release.stored import FOLDER
from tests.services import SETTINGS
from tests.support.cli import onhand

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.pgvector,
    pytest.mark.parametrize("anyio_backend", ["asyncio"]),
    pytest.mark.parametrize("release", sorted(FOLDER.iterdir()), ids=lambda path: path.name),
]


async def check_everything(release, settings):
    await check_whole_and_writable(release, settings)
    if release.name != "0.1.0":  # In test_upgrade.py, 0.1.0 itself writes the unfinished messages.
        async with ContextBuilder(settings | SETTINGS | acting.SETTINGS).build() as runtime:
            await acting.check(runtime)
            await messages.check(runtime)


async def test_database_opens(release, engine_settings, request):
    await check_everything(release, restore_database(release, engine_settings, request))


async def test_export_imports(release, engine_settings, tmp_path):
    done = onhand(
        "import", unpack(release, "export", tmp_path), settings=engine_settings | SETTINGS
    )
    assert done.returncode == 0, done.stderr
    await check_everything(release, engine_settings)
