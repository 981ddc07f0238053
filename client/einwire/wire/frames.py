"""The messages of the Exchange stream, in both directions: a header in field 1, data in field 2.

They are ordinary protobuf, but are joined and split here by hand, because going through message
objects copies every chunk twice more.
"""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from google.protobuf.message import DecodeError

from ..tensor.errors import InvalidArgument
from ..v1.service_pb2 import ExchangeRequest, ExchangeResponse

Bytes: TypeAlias = bytes | memoryview
# A serialised header, if one starts here, and the bytes that follow.
Frame: TypeAlias = tuple[bytes | None, memoryview]

CHUNK_BYTES = 1 << 20
MESSAGE_LIMIT_BYTES = 4 << 20

_HEADER_TAG = 0x0A
_CHUNK_TAG = 0x12
NOTHING = memoryview(b"")


def frames(header: bytes | None, pieces: Iterable[Bytes]) -> Iterator[bytes]:
    """Yield the messages that carry a header, if there is one, and the bytes after it."""
    lead: list[Bytes] = [] if header is None else [_prefix(_HEADER_TAG, len(header)), header]
    pending: list[Bytes] = []
    size = 0
    for piece in pieces:
        while size + len(piece) >= CHUNK_BYTES:
            piece, cut = memoryview(piece), CHUNK_BYTES - size
            yield b"".join((*lead, _prefix(_CHUNK_TAG, CHUNK_BYTES), *pending, piece[:cut]))
            lead, pending, size, piece = [], [], 0, piece[cut:]
        if len(piece):
            pending.append(piece)
            size += len(piece)
    if lead or size:
        yield b"".join((*lead, _prefix(_CHUNK_TAG, size), *pending))


def _prefix(tag: int, length: int) -> bytes:
    encoded = [tag]
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes((*encoded, length))


class FrameReader:
    """Reads headers, and the bytes that each declares, from a stream of frames."""

    def __init__(self, incoming: Iterator[Frame]) -> None:
        self._incoming = incoming
        self._chunk = NOTHING

    def header(self) -> bytes | None:
        """Return the next header, serialised, or None at the end of the stream."""
        header = None
        while header is None:
            self.check_drained()
            frame = next(self._incoming, None)
            if frame is None:
                return None
            header, self._chunk = frame
        return header

    def read(self, count: int, what: str) -> Iterator[memoryview]:
        """Yield the next `count` bytes, in pieces that last only until the next is asked for."""
        missing = count
        while missing:
            if not self._chunk:
                # A stream that was cut can look as if it ended normally: only the count tells.
                header, self._chunk = next(self._incoming, (b"", NOTHING))
                if header is not None:
                    raise InvalidArgument(
                        f"{what} is truncated: its data ended after {count - missing} "
                        f"of the {count} bytes declared"
                    )
            piece, self._chunk = self._chunk[:missing], self._chunk[missing:]
            missing -= len(piece)
            yield piece

    def check_drained(self) -> None:
        """Refuse data that no tensor declared."""
        if self._chunk:
            raise InvalidArgument(
                f"the stream holds {len(self._chunk)} bytes more than its tensors' "
                "streamed_bytes declare"
            )


def split(kind: type[ExchangeRequest] | type[ExchangeResponse], message: bytes) -> Frame:
    """Take a message apart."""
    view = memoryview(message)
    header, at = _field(view, 0, _HEADER_TAG)
    chunk, at = _field(view, at, _CHUNK_TAG)
    if at == len(view):
        return None if header is None else bytes(header), chunk or NOTHING
    # Protobuf allows other orders, repeats and unknown fields.
    try:
        parsed = kind.FromString(message)
    except DecodeError:
        raise InvalidArgument(f"a message is not a valid {kind.__name__}") from None
    fields = {field.number: value for field, value in parsed.ListFields()}
    return fields[1].SerializeToString() if 1 in fields else None, memoryview(parsed.chunk)


def _field(view: memoryview, start: int, tag: int) -> tuple[memoryview | None, int]:
    """Return the length-delimited field at `start` if it has this tag, and where it ends."""
    if start < len(view) and view[start] == tag:
        length = 0
        for count, byte in enumerate(view[start + 1 : start + 6]):
            length |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                body = start + 2 + count
                return view[body : body + length], body + length
    return None, start
