import random

from onhand.capabilities import Files
from tests.support.console import ON_ASYNCIO, at_both_widths
from tests.support.console_data import PIXEL, service_of

pytestmark = ON_ASYNCIO


@at_both_widths
async def test_a_file_is_uploaded_previewed_downloaded_and_deleted(site, browse, screen):
    tab = await browse("/files/", screen)
    await tab.sees("No files yet")
    await tab.check("files empty")

    content = "<h1>Café</h1>\r\n<script>alert(1)</script>".encode()
    chosen = {"name": "menü.html", "mimeType": "text/html", "buffer": content}
    await tab.page.get_by_label("Add a file").set_input_files(chosen)
    await tab.press("Upload")
    await tab.sees("<h1>Café</h1>")
    await tab.check("files file")
    assert await tab.download("Download") == ("menü.html", content)

    files = await service_of(site, Files)
    await files.put("photos/anvil.png", PIXEL, ttl=86_400)
    await tab.follow("Files")
    await tab.check("files list")
    await tab.fill("Starts with", "photos/")
    await tab.press("Filter")
    await tab.does_not_see("menü")
    await tab.follow("anvil.png")
    assert await tab.page.locator(".picture").evaluate("image => image.naturalWidth") == 1
    await tab.press("Delete")
    await tab.page.get_by_text("Delete photos/anvil.png for good?").wait_for()
    await tab.confirm()
    await tab.sees("Deleted photos/anvil.png")
    assert [info.name for info in await files.list_files()] == ["menü.html"]


async def test_a_file_of_many_parts_comes_back_whole_and_only_its_start_is_shown(site):
    client, content = await site.client(), random.Random(0).randbytes(1_500_000).hex().encode()
    stored = await client.post("/files/upload?user=ann", files={"file": ("big.txt", content)})
    address = site.origin + stored.headers["Location"]
    page = (await client.get(address)).text
    assert ("This is its start" in page, len(page) < 100_000) == (True, True)
    assert (await client.get(address.replace("/file?", "/download?"))).content == content
    assert not await (await service_of(site, Files)).list_files()


async def test_an_upload_or_another_form_past_its_limit_is_refused(site):
    client, mebibyte = await site.client(), bytes(1024 * 1024)
    upload = await client.post("/files/upload", files={"file": ("big", mebibyte * 100 + b"!")})
    other = await client.post("/files/delete?id=a", files={"file": ("big", mebibyte + b"!")})
    assert (upload.status_code, "larger than 104,857,600 bytes" in upload.text) == (400, True)
    assert (other.status_code, "larger than 1,048,576 bytes" in other.text) == (400, True)
    assert not await (await service_of(site, Files)).list_files()
