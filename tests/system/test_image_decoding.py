"""Image files become their stored values, upright and on white, and damaged ones are refused."""

import io
import itertools
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import save_file
from support import result_in, troupe

JOB = """
epochs = 1
data = { format = "images", train = "train", skip_corrupt = true }
model = { loss = "mse", layers = [{ type = "conv2d", out = 3, kernel = 1, groups = 3, bias = false }] }
"""
CLASSIFIER = """
epochs = 1
data = { format = "images", train = "train", skip_corrupt = true, resize = 2 }
model = { loss = "cross_entropy", layers = [{ type = "flatten" }, { type = "linear", out = 2 }] }
"""
HEIGHT, WIDTH = 9, 11
CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def write_all(folder, files):
    folder.mkdir(parents=True)
    for i, contents in enumerate(files):
        (folder / f"{i:04}.png").write_bytes(contents)


def pixels_of(tmp_path, files, status=0):
    """What a model that does nothing makes of each file, as height x width x 3 in one row."""
    write_all(tmp_path / "inputs", files)
    (tmp_path / "job.toml").write_text(JOB)
    save_file({"0.weight": np.ones((3, 1, 1, 1), np.float32)}, tmp_path / "same.safetensors")
    arguments = ["--weights", tmp_path / "same.safetensors", "--input", tmp_path / "inputs", "--raw"]
    done = troupe("predict", tmp_path / "job.toml", *arguments, status=status)
    if status != 0:
        return done.stderr
    return [np.array(line.split(), float).reshape(3, -1).T for line in done.stdout.splitlines()]


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(values, colour_type=2, depth=8, interlaced=False, before=b"", after=b"", compress=zlib.compress, size=None):
    def packed(row):
        bits = row.reshape(-1, 1) >> np.arange(depth - 1, -1, -1) & 1
        return b"\0" + np.packbits(bits.astype(np.uint8)).tobytes()

    passes = [values[y::down, x::right] for y, x, down, right in ADAM7] if interlaced else [values]
    rows = b"".join(packed(row) for each in passes if each.size for row in each)
    header = struct.pack(">IIBBBBB", *(size or values.shape[1::-1]), depth, colour_type, 0, 0, interlaced)
    pixels = chunk(b"IDAT", compress(rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before + pixels + after + chunk(b"IEND")


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def noise(height=HEIGHT, width=WIDTH):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


def png_and_its_pixels(random, colour_type, depth, interlaced, has_clear_colour, colour_chunk):
    values = random.integers(2**depth, size=(HEIGHT, WIDTH, CHANNELS[colour_type]))
    colours, cover = values / (2**depth - 1), np.ones((HEIGHT, WIDTH, 1))
    chunks = colour_chunk
    if colour_type == 3:
        palette = random.integers(256, size=(2**depth, 4), dtype=np.uint8)
        listed = 2**depth // 2 if has_clear_colour else 0
        palette[listed:, 3] = 255
        chunks += chunk(b"PLTE", palette[:, :3].tobytes())
        chunks += chunk(b"tRNS", palette[:listed, 3].tobytes()) if listed else b""
        colours, cover = np.split(palette[values[..., 0]] / 255, [3], axis=2)
    elif colour_type in (4, 6):
        colours, cover = colours[..., :-1], colours[..., -1:]
    elif has_clear_colour:
        chunks += chunk(b"tRNS", values[2, 3].astype(">u2").tobytes())
        cover = (values != values[2, 3]).any(axis=2, keepdims=True)
    on_white = np.broadcast_to(colours * cover + 1 - cover, (HEIGHT, WIDTH, 3))
    return png(values, colour_type, depth, interlaced, chunks), on_white.reshape(-1, 3)


def test_every_kind_of_png_gives_its_stored_values_on_white(tmp_path):
    depths = {0: [1, 2, 4, 8, 16], 2: [8, 16], 3: [1, 2, 4, 8], 4: [8, 16], 6: [8, 16]}
    colour_chunks = [
        b"",
        chunk(b"gAMA", struct.pack(">I", 100000)),
        chunk(b"sRGB", b"\0"),
        chunk(b"iCCP", b"odd\0\0" + zlib.compress(b"no profile")),
    ]
    kinds = [
        (colour_type, *rest)
        for colour_type in depths
        for rest in itertools.product(depths[colour_type], [False, True], [False, True], colour_chunks)
    ]
    random = np.random.default_rng(0)
    files, expected = zip(*(png_and_its_pixels(random, *kind) for kind in kinds), strict=True)
    for kind, found, right in zip(kinds, pixels_of(tmp_path, files), expected, strict=True):
        np.testing.assert_allclose(found, right, atol=0.55 / 65535, err_msg=str(kind))


@pytest.mark.parametrize("orientations", [[0, 1, 2, 3, 4, 9], [5, 6, 7, 8]])
def test_images_stand_as_pillow_turns_them(tmp_path, orientations):
    files = []
    for orientation, endian in itertools.product(orientations, "<>"):
        exif = Image.Exif()
        exif.endian = endian
        exif.update({0x10F: "a maker", 0x112: orientation})
        files += [saved(Image.fromarray(noise()), kind, exif=exif) for kind in ["JPEG", "PNG"]]
        files.append(png(noise().astype(int) * 257, depth=16, after=chunk(b"eXIf", exif.tobytes()[6:])))
    for file, found in zip(files, pixels_of(tmp_path, files), strict=True):
        upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
        np.testing.assert_allclose(found * 255, upright.reshape(-1, 3), atol=1e-3)


def padded(jpeg):
    """With bytes between its headers, which bring a harmless warning."""
    return jpeg.replace(b"\xff\xdb", b"\x00\x93\xc1\xff\xdb", 1)


def test_oddities_do_no_harm(tmp_path):
    image = Image.fromarray(noise(32, 32))
    jpeg = saved(image, "JPEG")
    jpegs = [
        padded(jpeg),
        jpeg[:-2] + bytes(40) + jpeg[-2:],
        jpeg + b"a video",
        jpeg.replace(b"JFIF\0\1", b"JFIF\0\3"),
        saved(image, "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xf0"),
        saved(image, "JPEG", restart_marker_blocks=1),
        padded(saved(image, "JPEG", progressive=True)),
    ]
    pngs = [
        png(noise(32, 32)) + b"more",
        png(noise(32, 32), before=chunk(b"prVt", b"own") + chunk(b"eXIf", b"?")),
        png(noise(32, 32), compress=lambda rows: zlib.compress(rows) + bytes(4)),
    ]
    expected = [np.array(Image.open(io.BytesIO(jpeg)))] * len(jpegs) + [noise(32, 32)] * len(pngs)
    for found, right in zip(pixels_of(tmp_path, jpegs + pngs), expected, strict=True):
        np.testing.assert_allclose(found * 255, right.reshape(-1, 3), atol=1e-3)


def test_no_cut_or_damaged_image_is_learnt_from(tmp_path):
    image = Image.fromarray(noise(32, 32))
    jpeg, progressive = saved(image, "JPEG"), saved(image, "JPEG", progressive=True)
    whole = [jpeg, padded(jpeg), padded(progressive), png(noise()), png(noise(), interlaced=True)]
    bad = [file[:length] for file in whole for length in [*range(1, len(file), 13), len(file) - 1]]
    bad += [padded(jpeg)[:-100] + b"\xff\xd9", progressive[: progressive.rindex(b"\xff\xda")] + b"\xff\xd9"]
    bad += [jpeg[:700] + bytes(200) + jpeg[900:], jpeg[:700] + jpeg[900:]]
    clear = png(noise(), before=chunk(b"tRNS", bytes(6)))
    bad += [clear[:i] + bytes([clear[i] ^ 4]) + clear[i + 1 :] for i in range(0, len(clear), 3)]
    bad += [
        png(noise(), compress=lambda rows: zlib.compress(rows)[:-4] + bytes(4)),
        png(noise(), compress=lambda rows: zlib.compress(rows[:-5])),
        png(np.full((2, 2, 1), 2), colour_type=3, before=chunk(b"PLTE", bytes(6))),
    ]
    write_all(tmp_path / "train/bad", bad)
    write_all(tmp_path / "train/whole", whole)
    (tmp_path / "job.toml").write_text(CLASSIFIER)
    troupe("train", tmp_path / "job.toml", "--out", tmp_path / "out")
    result = result_in(tmp_path / "out")
    assert (result["samples"], result["unreadable_samples"]) == (len(whole), len(bad))


@pytest.mark.parametrize(
    ("size", "cause"), [((2000000000, 30000), "it is 2000000000 x 30000"), ((11000, 11000), "too short for 11000 x")]
)
def test_a_huge_picture_is_refused_by_its_size(tmp_path, size, cause):
    assert cause in pixels_of(tmp_path, [png(noise(), size=size)], status=2)
