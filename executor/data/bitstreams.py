"""Finds the recordings in an Ogg or MP3 file. Such files can be cut anywhere, and joined.

libsndfile says nothing of a cut, and stops without a word at the end of the first recording.
"""

import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

_FIRST_PAGE, _LAST_PAGE = 2, 4
# From ISO 11172-3 and 13818-3, in kbit/s, by whether the frame is MPEG-1 and by its layer.
_LOW_BITRATES = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_BITRATES = {
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 2): _LOW_BITRATES,
    (False, 3): _LOW_BITRATES,
}
# A first frame without sound, which may hold the number of those that follow.
_XING = re.compile(rb".{6}\0{7,32}(?:Xing|Info)\0\0\0(.)(....)", re.DOTALL)
_SEARCH_BYTES = 1 << 16


class Excerpt(io.RawIOBase):
    """Some bytes of a file, as a file.

    Without `tells_size`, libsndfile counts the frames of an MP3. Given a size, it would estimate
    their number from the first one's bitrate, and read no further than that.
    """

    def __init__(self, file: BinaryIO, span: range, *, tells_size: bool = True) -> None:
        self._file, self._span, self._size = file, span, len(span) * tells_size
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = self._span[self._position :][: len(buffer)]
        data = _read_at(self._file, wanted.start, len(wanted))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _read_at(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def ogg_recordings(file: BinaryIO, span: range) -> Iterator[Excerpt]:
    """Raises `EOFError` unless each ends with a whole page that is marked as the last."""
    start = at = span.start
    flags = _FIRST_PAGE
    while len(page := _read_at(file, at, 27 + 255)) >= 27 and page.startswith(b"OggS"):
        if page[5] & _FIRST_PAGE and not flags & _FIRST_PAGE:
            yield Excerpt(file, range(start, at))
            start = at
        flags = page[5]
        at += 27 + page[26] + sum(page[27 : 27 + page[26]])
    if at > span.stop or not flags & _LAST_PAGE:
        raise EOFError("its last page is missing")
    yield Excerpt(file, range(start, at))


def mpeg_recordings(file: BinaryIO, span: range) -> Iterator[Excerpt]:
    """None if the file is no MPEG audio. Raises `EOFError` if it ends within a frame."""
    start = end = at = span.start
    frames, declared = 0, None
    while at < span.stop:
        head = _read_at(file, at, 64)
        if size := _frame_size(head):
            xing = _XING.match(head)
            # Encoders differ by one in what they count.
            is_complete = declared == frames - 1 and at + 2 * size < span.stop
            if frames and (xing or is_complete or at > end):
                yield Excerpt(file, range(start, end), tells_size=False)
                frames, declared = 0, None
            if xing and xing[1][0] & 1:
                declared = int.from_bytes(xing[2])
            start, end, frames = start if frames else at, at + size, frames + 1
        elif not (size := _filler_size(head)):
            if not frames:
                return
            size = _distance_to_frames(file, range(at, span.stop))
        at += size
    if at > span.stop:
        raise EOFError("it ends within a frame or a tag")
    if frames:
        yield Excerpt(file, range(start, end), tells_size=False)


def _distance_to_frames(file: BinaryIO, span: range) -> int:
    """Passes over a tag of another kind. Chance gives one header in it, but not three in a row."""
    for block in span[::_SEARCH_BYTES]:
        for sync in re.finditer(b"\xff", _read_at(file, block, _SEARCH_BYTES)):
            at = block + sync.start()
            for _ in range(3):
                at += (size := _frame_size(_read_at(file, at, 4)))
            if size:
                return block + sync.start() - span.start
    return len(span)


def _frame_size(head: bytes) -> int:
    """The bytes of the MPEG frame that starts so, or 0."""
    if len(head) < 4 or head[0] != 0xFF or head[1] < 0xE0:
        return 0
    version, layer, bitrate, rate = head[1] >> 3 & 3, 4 - (head[1] >> 1 & 3), *divmod(head[2], 16)
    if version == 1 or layer not in (2, 3) or bitrate in (0, 15) or rate >> 2 == 3:
        return 0
    hertz = (44100, 48000, 32000)[rate >> 2] // {3: 1, 2: 2, 0: 4}[version]
    samples = 1152 if version == 3 or layer == 2 else 576
    return samples * 125 * _BITRATES[version == 3, layer][bitrate - 1] // hertz + (rate >> 1 & 1)


def _filler_size(head: bytes) -> int:
    """The bytes of the ID3 tag, or of the zeros, that start so."""
    if head.startswith(b"ID3") and len(head) >= 10:
        size = sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
        return size + (20 if head[5] & 0x10 else 10)
    return 128 if head.startswith(b"TAG") else len(head) - len(head.lstrip(b"\0"))
