"""The presets and graphs of layers, against torchvision's and PyTorch's."""

import numpy as np
import pytest
import torch
import torchvision
from safetensors.numpy import load_file, save_file
from support import sets, train, troupe
from torch import nn
from torch.nn import functional


def write_job(folder, name, model, inputs, labels):
    start = {key: value.numpy().copy() for key, value in model.state_dict().items()}
    save_file(start, folder / "init.safetensors")
    np.save(folder / "x.npy", inputs.numpy())
    np.save(folder / "y.npy", labels.numpy())
    (folder / "job.toml").write_text(f"""
        steps = 1
        batch = {len(inputs)}
        data = {{ format = "npy", train = {{ inputs = "x.npy", labels = "y.npy" }} }}
        model = {{ preset = "{name}", classes = 7, init = "init.safetensors" }}
        optimizer = {{ type = "sgd", lr = 1 }}
        listeners.checkpoint = false
    """)
    return start


def logits_of(folder, job="job.toml", *changes):
    printed = troupe(
        "predict",
        folder / job,
        "--weights",
        folder / "init.safetensors",
        "--input",
        folder / "x.npy",
        "--raw",
        *changes,
    ).stdout
    return np.array([line.split() for line in printed.splitlines()], float)


def make(name):
    if name != "cifar10":
        return getattr(torchvision.models, name)(
            num_classes=7, **({"init_weights": False} if name == "googlenet" else {})
        )
    convolutions = [nn.Conv2d(3, 64, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(64, 128, 5), nn.ReLU(), nn.MaxPool2d(2)]
    head = [nn.Flatten(), nn.Linear(256, 256), nn.ReLU(), nn.Dropout(), nn.Linear(256, 7)]
    return nn.Sequential(*convolutions, nn.Conv2d(128, 64, 3), nn.ReLU(), *head)


@pytest.mark.parametrize("name", ["cifar10", "alexnet", "vgg16", "googlenet", "resnet18", "resnet50", "resnet152"])
def test_a_preset_has_the_logits_and_the_gradient_of_torchvisions(tmp_path, name):
    torch.manual_seed(0)
    model = make(name)
    for key, parameter in model.named_parameters():
        # Without this, an untrained network this deep magnifies rounding too much for any comparison.
        if key.endswith("bn3.weight"):
            nn.init.constant_(parameter, 0.1)
        # And without this, the logits hardly depend on the input.
        if parameter.dim() > 1:
            nn.init.kaiming_normal_(parameter)
    inputs, labels = torch.randn(4, 3, *((28, 28) if name == "cifar10" else (96, 70))), torch.randint(7, (4,))
    start = write_job(tmp_path, name, model, inputs, labels)
    with torch.no_grad():
        expected = model.eval()(inputs)
    assert expected.std(0).max() > 0.01
    np.testing.assert_allclose(logits_of(tmp_path), expected, rtol=0, atol=1e-3)

    if name == "googlenet":
        # Away from the kinks, at which rounding alone changes PyTorch's own gradient by 2%.
        for key, parameter in model.named_parameters():
            if ".bn." in key:
                nn.init.constant_(parameter, 1 if key.endswith("bias") else 0.3)
        start = write_job(tmp_path, name, model, inputs, labels)
    dropouts = {key: module for key, module in model.named_modules() if isinstance(module, nn.Dropout)}
    for dropout in dropouts.values():
        dropout.p = 0
    train(tmp_path / "job.toml", tmp_path / "run", *sets(*(f"changes.0.model.layers[{key}].p=0" for key in dropouts)))
    outputs = model.train()(inputs)
    heads = zip(outputs, [1, 0.3, 0.3], strict=True) if name == "googlenet" else [(outputs, 1)]
    sum(weight * functional.cross_entropy(logits, labels) for logits, weight in heads).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    found = load_file(tmp_path / "run" / "model.safetensors")
    assert found.keys() == start.keys()
    for key, after in model.state_dict().items():
        # A bias before a batch norm has no gradient but its rounding.
        moved = max(np.linalg.norm(start[key] - after.numpy()), 1e-3)
        assert np.linalg.norm(found[key] - after.numpy()) < 0.02 * moved, key


def test_fine_tuning_changes_only_the_new_last_layer(tmp_path):
    model = torchvision.models.resnet18()
    start = write_job(tmp_path, "resnet18", model, torch.randn(4, 3, 32, 32), torch.randint(7, (4,)))
    assert "fc.weight" in troupe("train", tmp_path / "job.toml", "--out", tmp_path / "run", status=2).stderr
    changes = ["model.fresh=['fc.*']", "model.frozen=['conv1.*', 'bn1.*', 'layer*']", "validation.top_k=5"]
    changes.append(f"data.validation={{inputs='{tmp_path}/x.npy', labels='{tmp_path}/y.npy'}}")
    scores = train(tmp_path / "job.toml", tmp_path / "run", *sets(*changes))["validation"]
    assert scores["top5_accuracy"] >= scores["accuracy"]
    found = load_file(tmp_path / "run" / "model.safetensors")
    assert {key for key in start if not np.array_equal(found[key], start[key])} == {"fc.weight", "fc.bias"}


def test_a_job_file_has_branches(tmp_path):
    model = nn.ModuleDict({"left": nn.Conv2d(3, 3, 3, padding=1), "right": nn.Conv2d(3, 2, 1), "out": nn.Linear(80, 7)})
    inputs = torch.randn(4, 3, 4, 4)
    write_job(tmp_path, "cifar10", model, inputs, torch.zeros(4))
    layers = """model={loss="mse", layers=[
        {type="conv2d", name="left", out=3, kernel=3, padding=1}, {type="sum", from=["left", "input"]},
        {type="conv2d", name="right", out=2, kernel=1, from="input"}, {type="concat", from=["1", "right"]},
        {type="flatten"}, {type="linear", name="out", out=7}]}"""
    expected = model.out(torch.cat([model.left(inputs) + inputs, model.right(inputs)], 1).flatten(1)).detach()
    np.testing.assert_allclose(logits_of(tmp_path, "job.toml", *sets(layers)), expected, atol=1e-5)
