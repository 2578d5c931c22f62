"""Commands in new namespaces that hold only what is listed here."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from glob import glob
from pathlib import Path

from onhand.capabilities import SandboxCommand
from onhand_plugins.sandbox.launcher import Launcher, ReadOnlyPaths
from onhand_plugins.sandbox.namespace import Namespace
from onhand_plugins.sandbox.probe import ISOLATION, find_programs, system_mounts
from onhand_plugins.sandbox.process import Process, as_file
from onhand_plugins.sandbox.protection import protect
from onhand_plugins.sandbox.settings import SandboxSettings

HOME = Path("/home/sandbox")
TMP = Path("/tmp")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# What programs need of /etc. The rest may hold secrets, and root could read them.
ETC = (
    *("alternatives", "fonts", "java*", "ld.so.cache", "localtime", "mime.types", "os-release"),
    *("protocols", "services", "ssl/openssl.cnf"),
)
ETC_FOR_NETWORK = (
    *("ca-certificates", "crypto-policies", "hosts", "pki/ca-trust", "pki/tls/certs"),
    *("pki/tls/cert.pem", "resolv.conf", "ssl/cert.pem", "ssl/certs"),
)


class Bubblewrap(Launcher):
    """`top` is where commands see the folder. At its own path, their messages fit the host."""

    confined = True

    def __init__(
        self, folder: Path, scratch: Path, settings: SandboxSettings, top: Path | None = None
    ) -> None:
        super().__init__(folder, scratch, settings)
        self.top = top or folder
        self.programs = find_programs()
        self._arguments = [*ISOLATION, *system_mounts(), *self._etc(), *self._mounts()]

    @asynccontextmanager
    async def launch(
        self, command: SandboxCommand, read_only: ReadOnlyPaths | None, *, is_job: bool
    ) -> AsyncIterator[Process]:
        cwd = self.working_folder(command.cwd, self.top)
        async with AsyncExitStack() as while_running:
            enter: list[str] = []
            if not self.settings.network and (is_job or self.network.in_use):
                enter = await while_running.enter_async_context(self.network.join(self.programs))
            arguments = list(self._arguments)
            if enter or self.settings.network:
                arguments.append("--share-net")
            with ExitStack() as while_starting:
                fds = []
                if read_only is not None:
                    paths = [*await read_only(), *self._read_only_in_folder()]
                    allow_init = self.settings.allow_git_init
                    for mount in await protect(
                        self.folder, paths, allow_init, while_starting, while_running
                    ):
                        flag = "--bind-fd" if mount.writable else "--ro-bind-fd"
                        arguments += [flag, str(mount.fd), str(self.top / mount.path)]
                        fds.append(mount.fd)
                arguments += ["--remount-ro", "/", "--chdir", str(cwd)]
                # As arguments, variables such as LD_PRELOAD can't act on bwrap itself.
                for name, value in self.environment(command, HOME=str(HOME), PATH=PATH).items():
                    arguments += ["--setenv", name, value]
                # In a file, they are hidden from whoever lists the machine's processes.
                packed = b"".join(os.fsencode(argument) + b"\0" for argument in arguments)
                fd = while_starting.enter_context(as_file(packed)).fileno()
                bwrap = [*enter, self.programs.bwrap, "--args", str(fd)]
                process = Namespace(bwrap, self.shell(command), command, [fd, *fds])
                while_running.push_async_callback(process.close)
            yield process

    def _etc(self) -> Iterator[str]:
        etc = self.scratch / "etc"
        etc.mkdir()
        user, group = os.getuid(), os.getgid()
        (etc / "passwd").write_text(f"sandbox:x:{user}:{group}::{HOME}:/bin/sh\n")
        (etc / "group").write_text(f"sandbox:x:{group}:\n")
        (etc / "hosts").write_text("127.0.0.1 localhost sandbox\n::1 localhost\n")
        for name in "passwd", "group", "hosts":
            yield from ("--ro-bind", str(etc / name), f"/etc/{name}")
        for pattern in (*ETC, *(ETC_FOR_NETWORK if self.settings.network else ())):
            for path in glob(f"/etc/{pattern}"):  # noqa: PTH207
                yield from ("--ro-bind-try", path, path)

    def _mounts(self) -> Iterator[str]:
        """The folder, the private ones and the user's extra mounts, outermost first."""
        private = {TMP: self.scratch / "tmp", HOME: self.scratch / "home"}
        for folder in private.values():
            folder.mkdir()
        mounts = {place: ["--bind", str(source)] for place, source in private.items()}
        mounts |= {path: ["--bind", str(path)] for path in self._outside(self.settings.writable)}
        mounts |= {p: ["--ro-bind", str(p)] for p in self._outside(self.settings.read_only)}
        mounts[self.top] = ["--bind", str(self.folder)]
        # bwrap makes the way to a mount point. In a folder that commands write, one could lay a
        # link on that way, so the way is made in a new tmpfs each time.
        ways = {
            parent / place.relative_to(parent).parts[0]
            for place in mounts
            for parent, source in private.items()
            if parent in place.parents and mounts[parent][1] == str(source)
        } - mounts.keys()
        mounts |= {way: ["--tmpfs"] for way in ways}
        for place in sorted(mounts):
            yield from (*mounts[place], str(place))
        for way in ways:
            yield from ("--remount-ro", str(way))

    def _outside(self, paths: tuple[Path, ...]) -> list[Path]:
        """Mounting a path inside the folder by name would follow a link that a command left."""
        normal = (Path(os.path.normpath(path)) for path in paths)
        return [path for path in normal if self._inside(path) is None]

    def _read_only_in_folder(self) -> list[Path]:
        return list(filter(None, map(self._inside, self.settings.read_only)))

    def _inside(self, path: Path) -> Path | None:
        """`path` as part of the folder, if that is what it is under any name for the folder."""
        for parent in reversed([path, *path.parents]):
            if parent.resolve() == self.folder:
                return Path(os.path.normpath(self.folder / path.relative_to(parent)))
        return None
