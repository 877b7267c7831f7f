import numpy as np
import pytest
from PIL import Image

import interchange as ix
from executor.data.media import Media
from executor.data.reading import read_feeds
from executor.ports import Port
from tests.support.nodes import assert_same

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
PICTURE = Image.fromarray(PIXELS)
GREY = np.asarray(PICTURE.convert("L"))
PLANES = PIXELS.transpose(2, 0, 1)
INTERLEAVED = ("h", "w", 3)


@pytest.fixture
def read(tmp_path):
    def read(shape, dtype="uint8", picture=PICTURE, name="a.png", saving=None, **options):
        picture.save(tmp_path / name, **saving or {})
        media = Media(options, note=read.notes.append)
        port = Port("x", np.dtype(dtype), shape, None)
        return read_feeds([str(tmp_path / name)], [port], media)["x"]

    read.notes = []
    return read


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.tiff", "a.webp", "a.gif"])
def test_every_format(name, read, tmp_path):
    pixels = read(INTERLEAVED, name=name)
    with Image.open(tmp_path / name) as picture:
        assert_same(pixels, np.asarray(picture.convert("RGB")))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:70])
    with pytest.raises(ix.FileError, match="truncated"):
        read_feeds([str(tmp_path / name)], [Port("x", pixels.dtype, INTERLEAVED, None)])


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        (("n", 3, 6, 10), {}, PLANES[None]),
        ((1, None, None, 3), {}, PIXELS[None]),
        (("batch", "num_channels", "height", "width"), {}, PLANES[None]),
        ((None,) * 4, {"layout": "hwc"}, PIXELS[None]),
        ((3, "h", "w"), {"channels": "bgr"}, PLANES[::-1]),
        (("n", 1, 6, 10), {}, GREY[None, None]),
        ((1, 6, 10, 1), {}, GREY[None, ..., None]),
        (("batch", 6, 10), {}, GREY[None]),
        ((6, 10), {}, GREY),
        (("n", 60), {}, GREY.reshape(1, 60)),
        (("h", "w", 4), {}, np.asarray(PICTURE.convert("RGBA"))),
    ],
)
def test_the_input_settles_the_layout(shape, options, expected, read):
    assert_same(read(shape, **options), expected)
    assert_same(read(shape, "float32", **options), np.float32(expected / 255))


def test_a_photograph_is_turned_upright(read):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_same(read(INTERLEAVED, saving={"exif": exif}), np.rot90(PIXELS, -1))


def test_transparency(read):
    picture = Image.new("P", (2, 1))
    picture.putpalette([10, 20, 30, 40, 50, 60])
    picture.putpixel((1, 0), 1)
    given = {"picture": picture, "saving": {"transparency": 1}}
    assert read(INTERLEAVED, **given).tolist() == [[[10, 20, 30], [40, 50, 60]]]
    assert "transparency ignored" in read.notes[0]
    assert read(INTERLEAVED, background="white", **given).tolist() == [[[10, 20, 30], [255] * 3]]
    assert read(("h", "w", 4), **given)[..., 3].tolist() == [[255, 0]]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_sixteen_bits_are_scaled_and_not_clipped(name, read):
    deep = np.uint16([[0, 300], [40000, 65535]])
    given = {"picture": Image.fromarray(deep), "name": name}
    assert_same(read((2, 2), "float32", **given), np.float32(deep / 65535))
    assert_same(read((2, 2), "uint16", **given), deep)
    assert read((2, 2, 3), **given)[..., 2].tolist() == [[0, 1], [156, 255]]


def test_each_step_is_said(read):
    stretched = np.asarray(PICTURE.resize((5, 8), Image.Resampling.BILINEAR))
    assert_same(read((8, 5, 3), "float32", range="-1:1"), np.float32(stretched / 127.5 - 1))
    assert "PNG 10x6, as rgb, stretched to 5x8 (bilinear), scaled to [-1, 1]" in read.notes[0]


def test_a_classifier_s_preprocessing(read):
    centre = np.asarray(PICTURE.resize((20, 12), Image.Resampling.BICUBIC))[2:10, 6:14]
    expected = (centre / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    options = {"shorter": "12", "size": "8", "filter": "bicubic", "normalize": "imagenet"}
    assert_same(read(INTERLEAVED, "float32", **options), np.float32(expected))


def test_a_decoder_gets_the_encoded_bytes(read, tmp_path):
    assert read(("n",)).tobytes() == (tmp_path / "a.png").read_bytes()


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((None,) * 4, {}, "Cannot tell which axis"),
        ((1, 3, 3, 3), {}, "layout=chw"),
        (("n", 784), {}, "has 60. Give the size"),
        ((1, 1, 6, 10), {"channels": "rgb"}, "takes 1 channels"),
        ((1, 3, 8, 8), {"shorter": "6"}, "no centre of 8x8"),
        ((6, 10), {"normalize": "imagenet"}, "one for each channel"),
        ((6, 10), {"std": "0"}, "not 0"),
        ((6, 10), {"size": "big"}, "WIDTHxHEIGHT"),
        ((6, 10), {"sise": "3"}, "no setting 'sise'"),
    ],
)
def test_what_does_not_fit_is_explained(shape, options, message, read):
    with pytest.raises(ix.InputError, match=message):
        read(shape, "float32", **options)
