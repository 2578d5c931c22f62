"""Real mail servers on loopback, with certificates from an authority made for the test."""

import grp
import imaplib
import os
import pwd
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.options import program
from tests.support.postgres import free_port
from tests.support.waiting import block_until

PASSWORD = "hunter2/é"
CREDENTIALS = "user:hunter2%2F%C3%A9"


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return str(tmp_path / "ca.pem")


class SmtpServer:
    """Refuses recipients called nobody. With `hang_up`, it takes a message and never answers."""

    def __init__(self):
        self.envelopes = []
        self.hang_up = False

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address.startswith("nobody"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.envelopes.append(envelope)
        if self.hang_up:
            server.transport.abort()
        return "250 OK"


@pytest.fixture
def start_smtp(authority):
    controllers = []

    def start(scheme="smtp"):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        server = SmtpServer()
        controller = Controller(
            server,
            hostname="127.0.0.1",
            port=free_port(),
            server_hostname="localhost",
            ready_timeout=60,
            authenticator=lambda *a: AuthResult(
                success=a[-1].password == PASSWORD.encode(), handled=False
            ),
            auth_require_tls=False,
            **{"smtp": {"tls_context": tls}, "smtps": {"ssl_context": tls}}.get(scheme, {}),
        )
        controller.start()
        controllers.append(controller)
        server.url = f"{scheme}://{CREDENTIALS}@127.0.0.1:{controller.port}"
        return server

    yield start
    for controller in controllers:
        controller.stop()


DOVECOT = """
base_dir = {folder}/run
state_dir = {folder}/run
log_path = {folder}/log
protocols = imap
listen = 127.0.0.1
ssl_cert = <{folder}/cert.pem
ssl_key = <{folder}/cert.pem
auth_failure_delay = 0
mail_location = maildir:{folder}/mail
first_valid_uid = 1
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={folder}/mail
}}
service anvil {{
  chroot =
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap}
  }}
  inet_listener imaps {{
    port = {imaps}
  }}
}}
"""


class Dovecot:
    def __init__(self, ports):
        self.ports = ports

    def url(self, scheme="imaps"):
        return f"{scheme}://{CREDENTIALS}@127.0.0.1:{self.ports[scheme]}"

    def connect(self):
        client = imaplib.IMAP4("127.0.0.1", self.ports["imap"], timeout=60)
        client.authenticate("PLAIN", lambda _: f"\0user\0{PASSWORD}".encode())
        return client

    def deliver(self, *messages):
        with self.connect() as client:
            for raw in messages:
                assert client.append("INBOX", None, None, raw)[0] == "OK"


@pytest.fixture
def dovecot(authority):
    binary = program("dovecot", "/usr/sbin/dovecot", install="Dovecot 2.3 (dovecot-imapd)")
    account = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    folder = Path(tempfile.mkdtemp())  # pytest's own is closed to other users
    folder.chmod(0o755)
    (folder / "mail").mkdir()
    os.chown(folder / "mail", account.pw_uid, account.pw_gid)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        folder / "cert.pem"
    )
    ports = {"imap": free_port(), "imaps": free_port()}
    names = {"user": account.pw_name, "group": grp.getgrgid(account.pw_gid).gr_name}
    config = DOVECOT.format(folder=folder, password=PASSWORD, **names, **ports)
    (folder / "dovecot.conf").write_text(config, "utf-8")
    with subprocess.Popen([binary, "-F", "-c", folder / "dovecot.conf"]) as process:
        try:
            block_until(lambda: (folder / "run/master.pid").exists() or process.poll() is not None)
            assert process.poll() is None
            yield Dovecot(ports)
        finally:
            process.terminate()
    shutil.rmtree(folder, ignore_errors=True)
