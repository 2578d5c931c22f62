"""Says what to install, before a host's import fails without saying so."""

from importlib.util import find_spec


def require_extra(extra: str, *modules: str) -> None:
    """Raises `ImportError` if a module is absent. One that is present but broken speaks itself."""
    for module in modules:
        if find_spec(module) is None:
            raise ModuleNotFoundError(
                f'this integration needs the package {module}. Fix: pip install ".[{extra}]"',
                name=module,
            )
