"""Tokens and certificates, from files as editors really save them. No error quotes a secret."""

import codecs
import os
import re
import ssl
import tempfile
from pathlib import Path
from typing import TypeAlias

from ..tensor.errors import InvalidArgument

File: TypeAlias = str | os.PathLike[str]

TOKEN_KEY = "authorization"
# gRPC refuses metadata past 8 KiB.
_LONGEST_TOKEN = 4096
_LARGEST_FILE_BYTES = 8 << 20


def clean_token(token: object, what: str = "the token") -> str:
    """Return a token without the white space around it."""
    if not isinstance(token, str):
        raise InvalidArgument(f"{what} must be a string, not {type(token).__name__}")
    token = token.lstrip("\ufeff").strip()
    if not token:
        raise InvalidArgument(f"{what} is empty")
    if len(token) > _LONGEST_TOKEN or not re.fullmatch(r"[ -~]+", token):
        raise InvalidArgument(
            f"{what} must be one line of at most {_LONGEST_TOKEN} printable ASCII characters"
        )
    return token


def read_token(file: File) -> str:
    """Return the token in a file."""
    return clean_token(_text(file, "the token file"), f"the token in {file}")


def read_authorities(file: File) -> bytes:
    """Return the PEM certificates in a file."""
    text = _text(file, "the CA file")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=_ascii(text).decode())
    except (ssl.SSLError, ValueError):
        raise InvalidArgument(f"the CA file {file} holds no PEM certificate") from None
    return _ascii(text)


def read_identity(cert: File | None, key: File | None) -> tuple[bytes, bytes]:
    """Return a PEM private key and its certificate chain. gRPC would not say what is wrong."""
    if cert is None or key is None:
        raise InvalidArgument("a TLS certificate and its key go together; give both files")
    pair = _ascii(_text(key, "the key")), _ascii(_text(cert, "the certificate"))

    def no_password() -> str:
        raise InvalidArgument(f"the key {key} is encrypted; save it without a passphrase")

    # The ssl module reads only files, and the user's own may be pipes or in another encoding.
    with tempfile.TemporaryDirectory() as folder:
        key_copy, cert_copy = Path(folder, "key.pem"), Path(folder, "cert.pem")
        key_copy.write_bytes(pair[0])
        cert_copy.write_bytes(pair[1])
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(cert_copy, key_copy, no_password)
        except ssl.SSLError:
            raise InvalidArgument(
                f"{cert} and {key} are not a PEM certificate and its own private key"
            ) from None
    return pair


def _ascii(text: str) -> bytes:
    return text.encode("ascii", "ignore")


def _text(file: File, what: str) -> str:
    try:
        with Path(file).expanduser().open("rb") as source:
            data = source.read(_LARGEST_FILE_BYTES)
    except (OSError, TypeError, ValueError, RuntimeError) as error:  # The last for ~nobody.
        reason = getattr(error, "strerror", None) or "it is not a file's name"
        raise InvalidArgument(f"cannot read {what} {str(file)[:200]!r}: {reason}") from None
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:
        encoding = "utf-8-sig"
    return re.sub(r"\r\n?", "\n", data.decode(encoding, "replace"))
