"""Image files, against Pillow and torchvision."""

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load, save_file
from support import model_in, sets, train, troupe
from torchvision import transforms

JOB = """
epochs = 4
batch = 8
data = { format = "images", train = "train", validation = "validation", resize = 10, crop = 8, mirror = true }
model = { loss = "cross_entropy", layers = [{ type = "flatten" }, { type = "linear", out = 3 }] }
optimizer.lr = 0.01
topology.portions = 2
"""


def picture(random, width, height, colour=(0, 0, 0)):
    coarse = np.clip(random.integers(100, size=(5, 5, 3)) + colour, 0, 255).astype(np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


@pytest.fixture
def job(tmp_path):
    """Each class has its colour. The validation data lacks the first."""
    random = np.random.default_rng(0)
    for split, classes in [("train", [0, 1, 2]), ("validation", [1, 2])]:
        for label in classes:
            folder = tmp_path / split / ["a red", "green", "ünd blue"][label] / "more"
            folder.mkdir(parents=True)
            (folder / "._0.png").write_text("a Mac's notes")
            (folder / "Thumbs.db").write_text("Windows' notes")
            for i in range(12):
                image = picture(random, *random.integers(10, 40, 2), 150 * np.eye(3)[label])
                image.save(folder / f"{i}.{['png', 'JPG', 'jpeg'][i % 3]}")
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


def pixels_of(job, path, *changes):
    """What the model is given, through one that does nothing."""
    layers = "model.layers=[{type='dropout'}, {type='conv2d', out=3, kernel=1, groups=3, bias=false}]"
    save_file({"1.weight": np.ones((3, 1, 1, 1), np.float32)}, job.parent / "same.safetensors")
    arguments = ["--weights", job.parent / "same.safetensors", "--input", path, "--raw", *sets(layers, *changes)]
    return np.array(troupe("predict", job, *arguments).stdout.split(), float)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *((mode, "a.png") for mode in ["RGB", "RGBA", "L", "LA", "P", "1"]),
        *((mode, "a.jpg") for mode in ["RGB", "L", "CMYK"]),
    ],
)
@pytest.mark.parametrize(("size", "resize", "crop"), [((97, 60), 24, 20), ((9, 14), 21, 21), ((13, 6), 0, 9)])
def test_an_image_becomes_what_torchvision_makes_of_it(job, mode, name, size, resize, crop):
    image = picture(np.random.default_rng(1), *size, (100, 20, 60)).convert(mode)
    if mode.endswith("A"):
        image.putalpha(90)
    image.save(job.parent / name, progressive=mode == "L")
    steps = [transforms.Resize(resize)] if resize else []
    steps += [transforms.CenterCrop(crop), transforms.ToTensor(), transforms.Normalize([0.1, 0.2, 0.3], 0.5)]
    on_white = Image.alpha_composite(Image.new("RGBA", size, "white"), Image.open(job.parent / name).convert("RGBA"))
    expected = transforms.Compose(steps)(on_white.convert("RGB"))
    changes = [f"data.resize={resize}", f"data.crop={crop}", "data.mean=[0.1, 0.2, 0.3]", "data.deviation=0.5"]
    # Pillow rounds to bytes after each direction.
    np.testing.assert_allclose(pixels_of(job, job.parent / name, *changes), expected.flatten(), atol=2.1 / 255 / 0.5)


def test_a_folder_and_a_list_train_alike_on_any_placement(job, tmp_path):
    assert train(job, tmp_path / "folder", "--trainers=1")["validation"]["accuracy"] == 1
    folders = sorted((tmp_path / "train").iterdir())
    lines = [
        f'"{file.relative_to(tmp_path)}",{label}'
        for label, folder in enumerate(folders)
        for file in sorted(folder.glob("*/[0-9]*"))
    ]
    (tmp_path / "list.csv").write_text("\r\n".join(["file,label", *lines[:-1], lines[-1][:-1] + '"2",', ",,"]))
    train(job, tmp_path / "list", f"--set=data.train={tmp_path}/list.csv", "--processes=2", "--feeders=2")
    # Only a folder gives the classes names, which the file then holds too.
    np.testing.assert_equal(load(model_in(tmp_path / "list")), load(model_in(tmp_path / "folder")))


@pytest.mark.parametrize("name", ["3.png", "4.JPG"])
def test_a_corrupt_image_is_named_or_skipped_and_counted(job, tmp_path, name):
    file = tmp_path / "train/green/more" / name
    file.write_bytes(file.read_bytes()[:-30])
    assert f"{file}: the " in troupe("train", job, "--out", tmp_path / "refused", status=2).stderr
    result = train(job, tmp_path / "skipped", "--set=data.skip_corrupt=true")
    assert (result["unreadable_samples"], result["samples"]) == (1, 4 * 35)


def test_mistakes_are_named(job, tmp_path):
    def refusal(*changes):
        return troupe(
            "train", job, "--out", tmp_path / str(len(list(tmp_path.iterdir()))), *sets(*changes), status=2
        ).stderr

    assert "set data.resize" in refusal("data.resize=0", "data.crop=0", f"data.validation={tmp_path}/train")
    assert "named for its class" in refusal(f"data.train={tmp_path}/train/green/more")
    (tmp_path / "validation/yellow").mkdir()
    assert "yellow: the training data has no class" in refusal()
