"""The classes, numbers and preparation that a model keeps of its images."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from support import ROOT, sets, train, troupe

JOB = """
epochs = 60
batch = 16
data = { format = "images", train = "first" }
model = { loss = "cross_entropy", layers = [{ type = "flatten" }, { type = "linear", out = 3 }] }
optimizer.lr = 0.1
listeners.progress = false
"""
AS_NUMBERS = sets("model.loss=mse", "model.layers=[{type='flatten'}, {type='linear', out=1}]", "epochs=300")
SAVED_BY_0_1 = ROOT / "tests/system/saved_by_0_1/images"


def write_folders(root, names, size=(2, 2)):
    """The first is red, the second green and the third blue. None leaves one out."""
    for colour, name in zip(["red", "lime", "blue"], names, strict=False):
        if name is not None:
            (root / name).mkdir(parents=True)
            Image.new("RGB", size, colour).save(root / name / "0.png", compress_level=0)
    return root


@pytest.fixture
def job(tmp_path):
    write_folders(tmp_path / "first", ["cat", "dog", "fox"])
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


def answers(job, run, inputs, *changes):
    return troupe("predict", job, "--weights", run, "--input", inputs, *changes).stdout.split()


def refusal(job, *arguments):
    return troupe("train", job, "--out", job.parent / "refused", *arguments, status=2).stderr


def test_a_model_keeps_its_order_of_classes(job, tmp_path):
    some = write_folders(tmp_path / "some", [None, "dog", "fox"])
    train(job, tmp_path / "a")
    splits = sets(f"data.train={some}", f"data.validation={some}", f"data.test={tmp_path}/first")
    result = train(job, tmp_path / "b", *splits, *sets(f"model.init={tmp_path}/a", "epochs=2"), "--processes=2")
    assert result["validation"]["accuracy"] == result["test"]["accuracy"] == 1
    assert answers(job, tmp_path / "b", tmp_path / "first") == ["cat", "dog", "fox"]
    assert json.loads(troupe("eval", job, "--weights", tmp_path / "a", *splits).stdout)["accuracy"] == 1


def test_an_unknown_class_is_refused_unless_all_are_new_or_the_last_layer_is(job, tmp_path):
    train(job, tmp_path / "a")
    init = f"--set=model.init={tmp_path}/a"
    more = write_folders(tmp_path / "more", ["ant", "cat", "dog"])
    others = write_folders(tmp_path / "others", ["elm", "ash", "oak"])
    assert "ant: the model has no class" in refusal(job, init, f"--set=data.train={more}")
    for names in [["Cat", "Dog", "Fox"], ["ash", "elm"]]:
        folders = write_folders(tmp_path / names[0], names)
        assert f"{names[0]}: the model has no class" in refusal(job, init, f"--set=data.train={folders}")
    scoring = troupe("eval", job, "--weights", tmp_path / "a", f"--set=data.validation={others}", status=2)
    assert "ash: the model has no class" in scoring.stderr
    train(job, tmp_path / "b", init, *sets(f"data.train={more}", "model.fresh=['1.*']"))
    assert answers(job, tmp_path / "b", tmp_path / "first") == ["ant", "cat", "dog"]
    result = train(job, tmp_path / "c", init, *sets(f"data.train={others}", f"data.validation={others}"))
    assert result["validation"]["accuracy"] == 1
    assert answers(job, tmp_path / "c", tmp_path / "first") == ["elm", "ash", "oak"]


def test_numbered_folders_are_scored_as_the_classes_of_a_list(job, tmp_path):
    (tmp_path / "list.txt").write_text("first/cat/0.png 0\nfirst/dog/0.png 1\nfirst/fox/0.png 2\n")
    some = write_folders(tmp_path / "some", [None, "1", "2"])
    result = train(job, tmp_path / "a", *sets(f"data.train={tmp_path}/list.txt", f"data.validation={some}"))
    assert result["validation"]["accuracy"] == 1


@pytest.mark.parametrize("numbers", [[5, 20, 100], [-0.5, 0.25, 1], [180000, 95000.5, 260000]])
@pytest.mark.parametrize("listed", [False, True])
def test_numbers_are_learnt_under_mse(job, tmp_path, numbers, listed):
    data = write_folders(tmp_path / "numbers", map(str, numbers))
    if listed:
        data = tmp_path / "list.csv"
        data.write_text("file,price\n" + "".join(f"numbers/{number}/0.png,{number}\n" for number in numbers))
    one = write_folders(tmp_path / "one", [None, str(numbers[1])])
    result = train(job, tmp_path / "a", *AS_NUMBERS, *sets(f"data.train={data}", f"data.validation={one}"))
    assert result["validation"]["loss"] < 1e-3 * np.var(numbers)
    warm_start = sets(f"data.train={one}", f"model.init={tmp_path}/a", "optimizer.lr=1e-6", "epochs=1")
    train(job, tmp_path / "b", *AS_NUMBERS, *warm_start)
    for run in "ab":
        found = answers(job, tmp_path / run, tmp_path / "first", *AS_NUMBERS)
        np.testing.assert_allclose(np.array(found, float), numbers, rtol=0.01)


def test_labels_that_do_not_suit_the_loss_are_refused(job, tmp_path):
    assert "cat: in a regression" in refusal(job, *AS_NUMBERS)
    (tmp_path / "list.txt").write_text("first/cat/0.png 1.5\n")
    assert "1.5 is not a class's number" in refusal(job, f"--set=data.train={tmp_path}/list.txt")


def test_the_preparation_is_noted_and_used(job, tmp_path):
    preparation = sets("data.mean=[0.485, 0.456, 0.406]", "data.deviation=0.25", "data.resize=3", "data.mirror=true")
    train(job, tmp_path / "a", *preparation, "--set=epochs=1")
    with safe_open(tmp_path / "a/model.safetensors", "np") as model:
        noted = json.loads(model.metadata()["troupe.notes.data"])
    assert noted == {
        "format": "images",
        "channels": 3,
        "resize": 3,
        "crop": 0,
        "mean": [0.485, 0.456, 0.406],
        "deviation": 0.25,
    }
    arguments = [job, tmp_path / "a", tmp_path / "first", "--raw"]
    assert answers(*arguments) == answers(*arguments, *preparation)


def test_without_a_crop_a_model_refuses_images_of_another_size(job, tmp_path):
    train(job, tmp_path / "a", "--set=epochs=1")
    flat = write_folders(tmp_path / "flat", ["cat"], size=(4, 1))
    cause = "0.png: it is 4 x 1, but the model was trained on images of 2 x 2"
    assert cause in troupe("predict", job, "--weights", tmp_path / "a", "--input", flat, status=2).stderr
    assert cause in refusal(job, f"--set=data.validation={flat}")


def test_a_resume_notices_other_pixels_in_a_file_of_the_same_size(job, tmp_path):
    train(job, tmp_path / "a", "--set=epochs=1")
    cat, dog = (tmp_path / "first" / name / "0.png" for name in ["cat", "dog"])
    assert cat.stat().st_size == dog.stat().st_size
    shutil.copy(dog, cat)
    assert "data.train" in troupe("train", job, "--out", tmp_path / "a", "--resume", status=2).stderr


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.AVIF", b"?"),
        ("a.jxl", b"\xff\x0a"),
        ("a.webp", b"RIFF\0\0\0\0WEBP"),
        ("download", b"\0\1\2"),
        ("a.jpg_large", b"\xff\xd8\xff"),
        ("a.1", b"\0\0\0\x1cftypavif"),
    ],
)
def test_other_images_are_refused_by_name(job, tmp_path, name, contents):
    for other, text in [("README", b"Cats."), ("0.xml", b"<box/>"), ("Thumbs.db", b"\xd0\xcf\0")]:
        (tmp_path / "first/cat" / other).write_bytes(text)
    (tmp_path / "first/cat" / name).write_bytes(contents)
    assert f"cat/{name}: it is" in refusal(job)
    assert train(job, tmp_path / "a", *sets("data.skip_corrupt=true", "epochs=1"))["unreadable_samples"] == 1


@pytest.mark.parametrize("change", ["resize=2000000000", "crop=2000000000", "padding=5000"])
def test_an_absurd_length_is_refused_by_key(job, change):
    assert "data." + change.replace("=", " is ") in refusal(job, f"--set=data.{change}")


@pytest.mark.parametrize("kind", ["folders", "list"])
def test_a_run_of_0_1_resumes_to_the_model_that_it_would_have_reached(tmp_path, kind):
    """Its images have alpha, gamma and EXIF, and its labels are numbers under mse."""
    old = shutil.copytree(SAVED_BY_0_1, tmp_path / "old")
    job = old / f"{kind}.toml"
    train(job, old / kind, "--resume", "--set=steps=3")
    train(job, old / kind, "--resume", "--set=steps=4")
    expected = np.loadtxt(old / f"{kind}-step-4.txt")
    np.testing.assert_allclose(np.array(answers(job, old / kind, old / "images"), float), expected, rtol=1e-4)


def test_a_model_of_0_1_gives_its_answers_also_after_a_warm_start(tmp_path):
    job = SAVED_BY_0_1 / "folders.toml"
    train(job, tmp_path / "warm", *sets(f"model.init={SAVED_BY_0_1}/folders", "optimizer.lr=0"))
    expected = np.loadtxt(SAVED_BY_0_1 / "folders-step-2.txt")
    for run in [SAVED_BY_0_1 / "folders", tmp_path / "warm"]:
        np.testing.assert_allclose(np.array(answers(job, run, SAVED_BY_0_1 / "images"), float), expected, rtol=1e-4)
