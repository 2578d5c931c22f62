"""One module for each stored service, for the tests that treat them all alike.

`write(ctx, n)` durably stores item number `n` through the context's service, using as many of
its tables as it can. `read(ctx)` gives the numbers that the context sees, after checking that
each item is whole, and changes nothing. `SETTINGS`, if present, is what the service needs.
"""

import importlib
import pkgutil

SERVICES = {
    module.name: importlib.import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
}
SETTINGS = {
    section: values
    for service in SERVICES.values()
    for section, values in getattr(service, "SETTINGS", {}).items()
}
