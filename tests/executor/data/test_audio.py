import io
import tracemalloc

import numpy as np
import pytest
import soundfile

import interchange as ix
from executor.data.audio import read_audio
from tests.support.nodes import assert_same

# A loud start gives a variable bitrate a first frame that says little about the others.
SOUND = np.sin(np.arange(100_000) / 9).astype(np.float32) / 3
SOUND[:9000] += np.random.default_rng(0).uniform(-0.5, 0.5, 9000)
FORMS = [
    *(("WAV", subtype) for subtype in ("PCM_16", "ULAW", "ALAW", "IMA_ADPCM")),
    *((kind, "PCM_16") for kind in ("RF64", "W64", "AIFF", "FLAC")),
    ("AU", "ULAW"),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
    ("MP3", "MPEG_LAYER_III"),
]
ID3V2 = b"ID3\3\0\0\0\0\1\0" + bytes(128)


def encoded(kind, subtype=None, sound=SOUND, rate=48000):
    file = io.BytesIO()
    soundfile.write(file, sound, rate, subtype, format=kind)
    return file.getvalue()


def blocks(data):
    file = io.BytesIO(data)
    return read_audio(file, "a", file.read(12)).blocks


def read(data):
    return np.concatenate(list(blocks(data)))[:, 0]


def whole(data):
    return soundfile.read(io.BytesIO(data), dtype="float32")[0]


def without_xing(data):
    return data[data.index(data[:2], data.index(b"Xing")) :]


@pytest.mark.parametrize("form", FORMS)
def test_blocks_equal_the_whole(form):
    data = encoded(*form)
    assert_same(read(data), whole(data), atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_that_is_cut_off_is_refused(form):
    data = encoded(*form)
    for size in (20, len(data) // 2, len(data) - 10):
        with pytest.raises(ix.FileError, match="truncated"):
            read(data[:size])


@pytest.mark.parametrize(("kind", "boundary"), [("OGG", b"OggS"), ("MP3", b"\xff\xfb")])
def test_a_cut_between_pages_or_frames(kind, boundary):
    data = encoded(kind)
    with pytest.raises(ix.FileError, match="truncated"):
        read(data[: data.rindex(boundary, 0, len(data) * 9 // 10)])


@pytest.mark.parametrize("tail", [b"", b"TAG" + bytes(125), b"APETAGEX" + b"\xff\xfb\x90 art" * 40])
def test_mp3_of_a_variable_bitrate_that_states_no_length(tail):
    data = encoded("MP3")
    samples = read(ID3V2 + without_xing(data) + tail)
    delay = 576 + 529  # LAME's and the decoder's, which only the Xing frame would have removed
    assert_same(samples[delay:][: len(SOUND)], whole(data), atol=1e-6)
    with pytest.raises(ix.FileError, match="truncated"):
        read(without_xing(data)[:-10])


@pytest.mark.parametrize("kind", ["OGG", "MP3"])
def test_joined_recordings_are_all_read(kind):
    first, second = encoded(kind), encoded(kind, sound=SOUND[::-3])
    assert_same(read(first + second), np.concatenate([whole(first), whole(second)]), atol=1e-6)
    with pytest.raises(ix.FileError, match="different rates"):
        read(first + encoded(kind, rate=16000))


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW"])
@pytest.mark.parametrize("size", [0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_wav_that_was_written_to_a_pipe(subtype, size):
    data, unknown = encoded("WAV", subtype), size.to_bytes(4, "little")
    at = data.index(b"data") + 4
    assert_same(read(data[:4] + unknown + data[8:at] + unknown + data[at + 4 :]), whole(data))


@pytest.mark.parametrize("kind", ["MP3", "FLAC"])
def test_memory_does_not_grow_with_the_length(kind):
    def peak(repeats):
        data = encoded(kind, sound=np.tile(SOUND, repeats))
        tracemalloc.start()
        assert sum(map(len, blocks(data))) == repeats * len(SOUND)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(8)[0] < 1.2 * peak(2)[0]
