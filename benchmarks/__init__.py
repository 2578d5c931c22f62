"""Each module but `harness` has `async def measure(folder)`, which yields `Figure`s."""
