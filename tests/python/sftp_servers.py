"""SFTP servers on loopback: OpenSSH's, AsyncSSH's for what that cannot do without an account, and a faulty network."""

import asyncio
import getpass
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import asyncssh
from servers import HOST, IS_ROOT, free_port, output_of, program, serving

PASSWORD = 'it\'s $ecret "ü" %h'


def new_key(path: Path, kind: str = "ed25519", passphrase: str = "") -> None:
    size = ["-b", "2048"] if kind == "rsa" else []
    output_of(program("ssh-keygen"), "-q", "-t", kind, *size, "-a", "1", "-N", passphrase, "-f", path)


@dataclass
class Keys:
    """The server has `host` and `host_rsa`, and accepts `user` and `locked`. Nothing knows `stranger`."""

    folder: Path

    def create(self) -> None:
        for name in ("host", "user", "stranger"):
            new_key(self.folder / name)
        new_key(self.folder / "host_rsa", "rsa")
        new_key(self.folder / "locked", passphrase=PASSWORD)
        (self.folder / "authorized").write_text(f"{self.public('user')}\n{self.public('locked')}\n")

    def private(self, name: str) -> str:
        return (self.folder / name).read_text()

    def public(self, name: str) -> str:
        return (self.folder / f"{name}.pub").read_text().strip()

    def fingerprint(self, name: str) -> str:
        return output_of(program("ssh-keygen"), "-l", "-f", self.folder / f"{name}.pub").split()[1]


@contextmanager
def openssh(keys: Keys, *settings: str, flags: str = "") -> Iterator[int]:
    """Yields the port. The user who runs the tests may log in, by the test's keys and for SFTP only."""
    port, sshd = free_port(), program("sshd")
    if IS_ROOT:
        # As root, `sshd` needs this empty folder, which Debian creates only when it starts its own service.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    configuration = keys.folder / f"sshd_config_{port}"
    lines = [
        f"ListenAddress {HOST}:{port}",
        f"HostKey {keys.folder}/host",
        f"HostKey {keys.folder}/host_rsa",
        f"AuthorizedKeysFile {keys.folder}/authorized",
        f"AllowUsers {getpass.getuser()}",
        "AuthenticationMethods publickey",
        "StrictModes no",
        "PidFile none",
        "DisableForwarding yes",
        "PermitUserRC no",
        "Subsystem sftp internal-sftp",
        f"ForceCommand internal-sftp {flags}",
    ]
    configuration.write_text("\n".join([*settings, *lines]) + "\n")
    with serving([sshd, "-D", "-e", "-f", str(configuration)], lambda: socket.create_connection((HOST, port)).close()):
        yield port


class ShortReads(asyncssh.SFTPServer):
    """Returns less than it is asked for, as the protocol allows."""

    def read(self, file_obj: object, offset: int, size: int) -> bytes:
        data = super().read(file_obj, offset, min(size, 10_000))
        assert isinstance(data, bytes)
        return data


@contextmanager
def with_password(keys: Keys, root: Path, tried: list[tuple[str, str]], interactive: bool = False) -> Iterator[int]:
    """Yields the port of a server that has `root` as its top folder. It adds each user and password to `tried`."""

    class Account(asyncssh.SSHServer):
        def password_auth_supported(self) -> bool:
            return True

        def validate_password(self, username: str, password: str) -> bool:
            tried.append((username, password))
            return password == PASSWORD

    async def listen() -> asyncssh.SSHAcceptor:
        return await asyncssh.listen(
            HOST,
            0,
            config=None,
            server_factory=Account,
            server_host_keys=[keys.folder / "host"],
            sftp_factory=lambda channel: ShortReads(channel, chroot=bytes(root)),
            password_auth=not interactive,
            kbdint_auth=interactive,
            gss_host=None,
        )

    loop = asyncio.new_event_loop()
    acceptor = loop.run_until_complete(listen())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield acceptor.get_port()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        acceptor.close()
        loop.close()


@contextmanager
def faulty(port: int, after: int, stalls: bool = False) -> Iterator[int]:
    """Yields a port that leads to `port`. The first connection breaks or stalls `after` some bytes in one direction."""

    def relay(source: socket.socket, target: socket.socket, left: float) -> None:
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and ((left := left - len(data)) > 0 or stalls):
                if left > 0:
                    target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept() -> None:
        limit: float = after
        with suppress(OSError):
            while True:
                sockets.extend(pair := (listener.accept()[0], socket.create_connection((HOST, port))))
                for source, target in (pair, pair[::-1]):
                    threading.Thread(target=relay, args=(source, target, limit), daemon=True).start()
                limit = float("inf")

    sockets: list[socket.socket] = []
    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for end in sockets:
                end.close()
