"""`Sandbox` runs commands over the workspace's files, and `Sandboxes` over disposable ones."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self, TypeAlias

import anyio

from onhand import Capability, InvalidInput, LimitExceeded, TenantScoped
from onhand.toolkit import Duration, Page, check_batch, check_name, check_text, seconds

__all__ = [
    "CommandResult",
    "DisposableSandbox",
    "Sandbox",
    "SandboxCommand",
    "SandboxInfo",
    "SandboxJob",
    "SandboxJobOutput",
    "SandboxJobStatus",
    "SandboxSnapshot",
    "Sandboxes",
]

OnOutput: TypeAlias = Callable[[str], Awaitable[object] | None]

MAX_COMMAND_BYTES = 100_000
MAX_ENV_BYTES = 100_000
MAX_STDIN_BYTES = 64 * 1024 * 1024
MAX_FILE_BYTES = 256 * 1024 * 1024
MAX_OUTPUT_CHARACTERS = 64 * 1024 * 1024


@dataclass(frozen=True)
class CommandResult:
    """How a command ended. One that a signal ended has the code 128 plus the signal's number.

    Long output keeps its start and its end around a line that says how much is missing, and
    `omitted` counts those characters. `duration` is in seconds.
    """

    exit_code: int
    stdout: str = ""
    stderr: str = ""
    timed_out: bool = False
    omitted: int = 0
    duration: float = 0.0

    @property
    def ok(self) -> bool:
        """Whether the command ended in time, with the code 0."""
        return self.exit_code == 0 and not self.timed_out


@dataclass(frozen=True)
class SandboxCommand:
    """A command as a backend gets it, checked. `None` leaves a choice to the backend's settings."""

    script: str
    cwd: str = "."
    env: Mapping[str, str] = field(default_factory=dict[str, str], repr=False)
    stdin: bytes = field(default=b"", repr=False)
    timeout: float | None = None
    max_output: int | None = None
    merge_stderr: bool = False
    on_stdout: OnOutput | None = None
    on_stderr: OnOutput | None = None


@dataclass(frozen=True)
class SandboxJobStatus:
    """A job's state, its exit code once it has ended, and the host's port for each exposed one."""

    state: Literal["running", "exited", "stopped", "timed_out"]
    exit_code: int | None = None
    ports: Mapping[int, int] = field(default_factory=dict[int, int])

    @property
    def running(self) -> bool:
        """Whether the job has yet to end."""
        return self.state == "running"


@dataclass(frozen=True)
class SandboxJobOutput:
    """Part of a job's output. Pass `cursor` back as `since` for what follows it."""

    text: str
    cursor: int
    omitted: int = 0


class SandboxJob(ABC):
    """A command in the background. It outlives its context, but not the runtime."""

    id: str
    command: str
    started_at: datetime

    @abstractmethod
    async def status(self) -> SandboxJobStatus:
        """The job's state now."""

    @abstractmethod
    async def output(self, since: int = 0, *, max_output: int | None = None) -> SandboxJobOutput:
        """What the job has printed to either stream, bounded like a `CommandResult`."""

    @abstractmethod
    async def wait(self, timeout: Duration | None = None) -> SandboxJobStatus:
        """The status once the job has ended or `timeout` has passed. Waiting stops nothing."""

    @abstractmethod
    async def stop(self, grace: Duration = 2) -> SandboxJobStatus:
        """The last status. The job's processes get SIGTERM, and after `grace`, SIGKILL."""

    @abstractmethod
    async def expose(self, port: int, *, host_port: int | None = None) -> int:
        """The port of the host's loopback that leads to the job's `port` until the job ends.

        It has the same number, unless `host_port` names another, or is 0 for any free one.
        """


class Sandbox(Capability, name="sandbox"):
    """Runs shell commands in a folder. No process outlives the command or job that started it."""

    @property
    @abstractmethod
    def confined(self) -> bool:
        """Whether commands are kept from the rest of the machine. If not, ask the user first."""

    async def run(
        self,
        command: str,
        *,
        cwd: str = ".",
        env: Mapping[str, str] | None = None,
        stdin: str | bytes = b"",
        timeout: Duration | None = None,
        max_output: int | None = None,
        merge_stderr: bool = False,
        on_stdout: OnOutput | None = None,
        on_stderr: OnOutput | None = None,
    ) -> CommandResult:
        """The result of a shell command, also of one that fails or runs out of time.

        Args:
            command: A script for bash, or for sh where there is no bash.
            cwd: The folder to start in, within the workspace.
            env: Variables to add to the sandbox's own.
            stdin: What the command reads.
            timeout: When to kill it. The default is the setting `sandbox.timeout`.
            max_output: Characters to keep of each stream. The default is `sandbox.max_output`.
            merge_stderr: Sends stderr to stdout, in the order written.
            on_stdout: Called, and awaited if it is async, with all text as it arrives.
            on_stderr: The same for stderr.
        """
        _check_max_output(max_output)
        for name, listener in ("on_stdout", on_stdout), ("on_stderr", on_stderr):
            _check_listener(listener, name)
        checked = _checked(command, cwd, env, stdin, timeout)
        return await self.run_command(
            SandboxCommand(*checked, max_output, merge_stderr, on_stdout, on_stderr)
        )

    async def start(
        self,
        command: str,
        *,
        cwd: str = ".",
        env: Mapping[str, str] | None = None,
        stdin: str | bytes = b"",
        timeout: Duration | None = None,
    ) -> SandboxJob:
        """A job that runs `command` in the background, with no time limit unless one is given."""
        checked = _checked(command, cwd, env, stdin, timeout)
        return await self.start_command(SandboxCommand(*checked, merge_stderr=True))

    @abstractmethod
    async def get_job(self, job_id: str) -> SandboxJob | None:
        """A job that this tenant started here, or `None`."""

    @abstractmethod
    async def list_jobs(self, *, limit: int = 100, cursor: str | None = None) -> Page[SandboxJob]:
        """This tenant's running and recent jobs, oldest first."""

    @abstractmethod
    async def run_command(self, command: SandboxCommand) -> CommandResult:
        """For backends: what `run` does."""

    @abstractmethod
    async def start_command(self, command: SandboxCommand) -> SandboxJob:
        """For backends: what `start` does."""


@dataclass(frozen=True)
class SandboxInfo:
    """What is known of a disposable sandbox."""

    id: str
    state: Literal["running", "paused"]
    created_at: datetime
    metadata: Mapping[str, str]


@dataclass(frozen=True)
class SandboxSnapshot:
    """A copy of a disposable sandbox's files, kept until it is deleted."""

    id: str
    created_at: datetime


class DisposableSandbox(Sandbox):
    """A sandbox with files of its own. `async with` destroys it at the end of the block."""

    id: str

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.destroy()

    async def read_text(self, path: str, encoding: str = "utf-8") -> str:
        """A file's text."""
        data = await self.read_bytes(path)
        try:
            return data.decode(encoding)
        except LookupError:
            raise InvalidInput(f"{encoding!r} is not a text encoding") from None
        except UnicodeError:
            raise InvalidInput(
                f"{path!r} is not {encoding} text", fix="give its encoding, or use read_bytes"
            ) from None

    async def write_text(self, path: str, text: str) -> None:
        """Writes a file as UTF-8."""
        await self.write_bytes(path, _as_bytes(text, f"the content of {path!r}", MAX_FILE_BYTES))

    @abstractmethod
    async def read_bytes(self, path: str) -> bytes:
        """A file's content, or `NotFound`."""

    @abstractmethod
    async def write_bytes(self, path: str, data: bytes) -> None:
        """Writes a file, making the folders above it."""

    @abstractmethod
    async def info(self) -> SandboxInfo:
        """The sandbox's state now."""

    @abstractmethod
    async def pause(self) -> None:
        """Suspends every process. Until `resume`, a new command is a `Conflict`."""

    @abstractmethod
    async def resume(self) -> None:
        """Lets the processes go on."""

    @abstractmethod
    async def snapshot(self) -> SandboxSnapshot:
        """A copy of the files as they are at one moment. It holds no processes."""

    @abstractmethod
    async def destroy(self) -> bool:
        """Ends the processes and removes the files. `False` if that was done before."""


class Sandboxes(Capability, TenantScoped, name="sandboxes"):
    """Disposable sandboxes, which see nothing of the workspace or of each other."""

    async def run(
        self,
        command: str,
        *,
        files: Mapping[str, str | bytes] | None = None,
        snapshot: str | None = None,
        **options: Any,
    ) -> CommandResult:
        """The result of one command in a sandbox made for it. `options` are `Sandbox.run`'s."""
        async with await self.create(files=files, snapshot=snapshot) as sandbox:
            return await sandbox.run(command, **options)

    async def create(
        self,
        *,
        files: Mapping[str, str | bytes] | None = None,
        snapshot: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> DisposableSandbox:
        """A new sandbox, with the files of the snapshot of that id, and `files` over them."""
        labels = _checked_pairs(metadata or {}, "metadata")
        _check_mapping(files or {}, "files")
        contents = {
            path: _as_bytes(content, f"the content of {path!r}", MAX_FILE_BYTES)
            for path, content in (files or {}).items()
        }
        sandbox = await self.create_sandbox(snapshot, labels)
        try:
            for path, data in contents.items():
                await sandbox.write_bytes(path, data)
        except BaseException:
            with anyio.CancelScope(shield=True):
                await sandbox.destroy()
            raise
        return sandbox

    @abstractmethod
    async def connect(self, sandbox_id: str) -> DisposableSandbox:
        """A sandbox that this tenant created, or `NotFound`."""

    @abstractmethod
    async def list_sandboxes(
        self, *, limit: int = 100, cursor: str | None = None
    ) -> Page[SandboxInfo]:
        """This tenant's sandboxes, oldest first."""

    @abstractmethod
    async def list_snapshots(
        self, *, limit: int = 100, cursor: str | None = None
    ) -> Page[SandboxSnapshot]:
        """This tenant's snapshots, oldest first."""

    @abstractmethod
    async def delete_snapshot(self, snapshot_id: str) -> bool:
        """Whether there was such a snapshot. Sandboxes that started from it are untouched."""

    @abstractmethod
    async def create_sandbox(
        self, snapshot: str | None, metadata: Mapping[str, str]
    ) -> DisposableSandbox:
        """For backends: a sandbox that is empty or holds a snapshot's files."""


def _checked(
    command: str,
    cwd: str,
    env: Mapping[str, str] | None,
    stdin: str | bytes,
    timeout: Duration | None,
) -> tuple[str, str, dict[str, str], bytes, float | None]:
    variables = _checked_pairs(env or {}, "env")
    if any("=" in name for name in variables):
        raise InvalidInput("a name in env holds '='")
    data = _as_bytes(stdin, "stdin", MAX_STDIN_BYTES)
    return (
        check_name(command, "the command", MAX_COMMAND_BYTES),
        check_text(cwd, "cwd", 4096),
        variables,
        data,
        None if timeout is None else seconds(timeout, "timeout"),
    )


def _checked_pairs(pairs: Mapping[str, str], what: str) -> dict[str, str]:
    _check_mapping(pairs, what)
    check_batch(pairs, f"entries of {what}")
    for name, value in pairs.items():
        check_name(name, f"a name in {what}")
        check_text(value, f"{what}[{name!r}]", MAX_ENV_BYTES)
    check_text("".join(map("".join, pairs.items())), what, MAX_ENV_BYTES)
    return dict(pairs)


def _check_mapping(value: object, what: str) -> None:
    if not isinstance(value, Mapping):
        raise InvalidInput(f"{what} must be a mapping, not {type(value).__name__}")


def _check_listener(listener: object, what: str) -> None:
    if listener is not None and not callable(listener):
        raise InvalidInput(f"{what} must be a function, not {type(listener).__name__}")


def _check_max_output(count: int | None) -> None:
    if count is not None and (not isinstance(count, int) or count < 1):
        raise InvalidInput("max_output must be a whole number of at least 1")
    if count is not None and count > MAX_OUTPUT_CHARACTERS:
        raise LimitExceeded(f"max_output is over the limit of {MAX_OUTPUT_CHARACTERS:,}")


def _as_bytes(content: object, what: str, max_bytes: int) -> bytes:
    if not isinstance(content, str | bytes):
        raise InvalidInput(f"{what} must be text or bytes, not {type(content).__name__}")
    if len(content) <= max_bytes:  # longer text is refused without a copy of it
        try:
            data = content.encode() if isinstance(content, str) else content
        except UnicodeEncodeError:
            raise InvalidInput(
                f"{what} holds a lone surrogate, which is not valid Unicode"
            ) from None
        if len(data) <= max_bytes:
            return data
    raise LimitExceeded(f"{what} is longer than the limit of {max_bytes >> 20} MiB")
