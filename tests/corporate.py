"""A company's network on loopback: a proxy, and an authority of its own for the hosts behind it.

The proxy takes every connection to one server of the test's, whatever host is asked for, so nothing leaves the machine.
"""

import asyncio
import ssl
from base64 import b64encode
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from servers import Server

LOGIN = "me:fake%40pass-word"
_AUTHORIZATION = "Basic " + b64encode(b"me:fake@pass-word").decode()


def write_certificate(file, hosts):
    """A certificate that signs itself, with its key in the same file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=Test authority")
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    names = x509.SubjectAlternativeName(list(map(x509.DNSName, hosts)))
    certificate = unsigned.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + private)


class ForwardProxy(Server):
    """An HTTP proxy that wants `LOGIN`. It opens the TLS in a tunnel, as those that inspect traffic do."""

    def __init__(self, behind, certificate):
        super().__init__(None)
        self.asked = []  # the method and the target of each connection's first request
        self._behind, self._tls = behind, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate)

    def __enter__(self):
        super().__enter__()
        self._run(self._listen())
        return self

    def __exit__(self, *error):
        self._run(self._stop())
        super().__exit__(*error)

    async def _listen(self):
        self._open = {}
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        self.url = f"http://{LOGIN}@{self.address}"

    async def _stop(self):
        self._listener.close()
        for writer in self._open.values():
            writer.transport.abort()
        await asyncio.gather(*self._open)

    async def _serve(self, reader, writer):
        self._open[asyncio.current_task()] = writer
        with suppress(OSError, EOFError):
            head = await reader.readuntil(b"\r\n\r\n")
            method, target, _ = head.decode().split(maxsplit=2)
            self.asked.append((method, target))
            if f"Proxy-Authorization: {_AUTHORIZATION}\r\n" not in head.decode():
                writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            elif method == "CONNECT":
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await writer.start_tls(self._tls)
                await self._relay(b"", reader, writer)
            else:
                await self._relay(head, reader, writer)
        writer.close()

    async def _relay(self, first, reader, writer):
        answers, onward = await asyncio.open_connection("127.0.0.1", self._behind.port)
        onward.write(first)
        await asyncio.gather(_pour(reader, onward), _pour(answers, writer))


async def _pour(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()
