"""From the same weights and batches, Troupe's steps are PyTorch's."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from support import events_in, sets, train
from torch import nn
from torch.nn import functional

STEPS = 5
BATCH = 32
FLATTEN = ('{type="flatten"}', nn.Flatten)
RELU = ('{type="relu"}', nn.ReLU)


def linear(inputs, outputs):
    return f'{{type="linear",out={outputs}}}', lambda: nn.Linear(inputs, outputs)


def conv(inputs, outputs, kernel, stride=1, padding=0, bias=True):
    text = f'{{type="conv2d",out={outputs},kernel={kernel},stride={stride},padding={padding},bias={str(bias).lower()}}}'
    return text, lambda: nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=bias)


NETWORKS = {
    "mlp": [FLATTEN, linear(72, 64), RELU, linear(64, 48), ('{type="tanh"}', nn.Tanh), linear(48, 3)],
    "cnn": [
        *[
            conv(2, 8, 3, padding=1),
            RELU,
            ('{type="avg_pool2d",kernel=3,stride=1,padding=1}', lambda: nn.AvgPool2d(3, 1, 1)),
        ],
        *[conv(8, 16, 3, padding=1), RELU, ('{type="max_pool2d",kernel=2}', lambda: nn.MaxPool2d(2))],
        *[conv(16, 5, 2, stride=2, padding=1), ('{type="sigmoid"}', nn.Sigmoid), FLATTEN, linear(20, 3)],
    ],
    "grouped": [
        ('{type="conv2d",out=8,kernel=3,padding=1,groups=2}', lambda: nn.Conv2d(2, 8, 3, padding=1, groups=2)),
        ('{type="local_response_norm",size=4,alpha=2}', lambda: nn.LocalResponseNorm(4, alpha=2)),
        ('{type="max_pool2d",kernel=3,stride=2,ceil_mode=true}', lambda: nn.MaxPool2d(3, 2, ceil_mode=True)),
        *[('{type="adaptive_avg_pool2d",size=2}', lambda: nn.AdaptiveAvgPool2d(2)), FLATTEN, linear(32, 3)],
    ],
    "batch_norm": [
        *[conv(2, 6, 3, bias=False), ('{type="batch_norm"}', lambda: nn.BatchNorm2d(6)), RELU],
        *[('{type="max_pool2d",kernel=3,stride=2,padding=1}', lambda: nn.MaxPool2d(3, 2, 1)), FLATTEN],
        *[('{type="linear",out=7,bias=false}', lambda: nn.Linear(24, 7, bias=False))],
        *[
            ('{type="batch_norm",momentum=0.3}', lambda: nn.BatchNorm1d(7, momentum=0.3)),
            ('{type="tanh"}', nn.Tanh),
            linear(7, 3),
        ],
    ],
}


def compare(
    job, network, changes, make_optimizer, tolerance, loss=functional.cross_entropy, before_step=None, schedule=None
):
    # With the seed 0, an input of a ReLU in the cnn is 2e-7, and its sign depends on the order of a sum.
    torch.manual_seed(1 if network == "cnn" else 0)
    model = nn.Sequential(*(make() for _, make in NETWORKS[network]))
    folder = job.parent
    save_file({name: value.numpy() for name, value in model.state_dict().items()}, folder / "init.safetensors")
    layers = ",".join(text for text, _ in NETWORKS[network])
    common = [
        f"steps={STEPS}",
        "data.shuffle=false",
        f"model.layers=[{layers}]",
        f"model.init={folder}/init.safetensors",
    ]
    portions = f"topology.portions={1 if network == 'batch_norm' else 4}"
    result = train(job, folder / "out", *sets(*common, portions, "listeners.metrics_log.gradient_norms=true", *changes))
    logged = [event for event in events_in(folder / "out") if event["event"] == "step"]

    def split(name):
        return torch.from_numpy(np.load(folder / f"{name}_x.npy")), torch.from_numpy(np.load(folder / f"{name}_y.npy"))

    optimizer = make_optimizer(model)
    scheduler = schedule(optimizer) if schedule else None
    assert len(logged) == STEPS
    for event, x, y in zip(logged, *(column.split(BATCH) for column in split("train")), strict=False):
        optimizer.zero_grad()
        value = loss(model(x), y)
        value.backward()
        assert event["loss"] == pytest.approx(value.item(), abs=1e-4)
        norms = {name: weight.grad.norm().item() for name, weight in model.named_parameters()}
        assert event["gradient_norms"] == pytest.approx(norms, abs=1e-4)
        if before_step:
            before_step(model.parameters())
        optimizer.step()
        if scheduler:
            scheduler.step()

    ours = load_file(folder / "out" / "model.safetensors")
    assert ours.keys() == model.state_dict().keys()
    for name, theirs in model.state_dict().items():
        np.testing.assert_allclose(ours[name], theirs.numpy(), rtol=0, atol=tolerance, err_msg=name)
    model.load_state_dict({name: torch.from_numpy(value) for name, value in ours.items()})
    x, y = split("validation")
    assert result["validation"]["loss"] == pytest.approx(loss(model.eval()(x), y).item(), abs=1e-5)


def plain(kind, **options):
    return lambda model: kind(model.parameters(), **options)


SGD = ["optimizer.type=sgd", "optimizer.lr=0.1"]


@pytest.mark.parametrize("network", NETWORKS)
def test_sgd(job, network):
    compare(job, network, SGD, plain(torch.optim.SGD, lr=0.1), 1e-6)


@pytest.mark.parametrize("network", NETWORKS)
def test_adam(job, network):
    compare(job, network, ["optimizer.lr=0.001"], plain(torch.optim.Adam, lr=0.001), 1e-4)


@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum_and_decay(job, nesterov):
    changes = [
        *SGD,
        "optimizer.momentum=0.9",
        f"optimizer.nesterov={str(nesterov).lower()}",
        "optimizer.weight_decay=0.1",
    ]
    compare(
        job, "mlp", changes, plain(torch.optim.SGD, lr=0.1, momentum=0.9, nesterov=nesterov, weight_decay=0.1), 1e-6
    )


@pytest.mark.parametrize("name", ["Adam", "AdamW", "Adagrad"])
def test_adaptive_rules_with_decay(job, name):
    changes = [f"optimizer.type={name}", "optimizer.weight_decay=0.3", "optimizer.eps=1e-3"]
    betas = {} if name == "Adagrad" else {"betas": (0.8, 0.9)}
    changes += ["optimizer.betas=[0.8,0.9]"] if betas else []
    compare(job, "mlp", changes, plain(getattr(torch.optim, name), lr=0.01, weight_decay=0.3, eps=1e-3, **betas), 1e-5)


def test_clipping(job):
    def clip(parameters):
        parameters = list(parameters)
        nn.utils.clip_grad_norm_(parameters, 0.2)
        nn.utils.clip_grad_value_(parameters, 0.005)

    changes = [*SGD, "optimizer.clip_norm=0.2", "optimizer.clip_value=0.005"]
    compare(job, "mlp", changes, plain(torch.optim.SGD, lr=0.1), 1e-6, before_step=clip)


def test_groups(job):
    def grouped(model):
        named = dict(model.named_parameters())
        biases = [named.pop(name) for name in list(named) if name.endswith("bias")]
        groups = [{"params": biases, "lr": 0.2, "weight_decay": 0}, {"params": list(named.values())}]
        return torch.optim.SGD(groups, lr=0.1, weight_decay=0.2)

    changes = [*SGD, "optimizer.weight_decay=0.2", 'optimizer.groups=[{match="*.bias",lr_scale=2,weight_decay=0}]']
    compare(job, "mlp", changes, grouped, 1e-6)


@pytest.mark.parametrize(
    ("keys", "schedule"),
    [
        ('{type="step",every_steps=2,gamma=0.5}', lambda it: torch.optim.lr_scheduler.StepLR(it, 2, 0.5)),
        ('{type="cosine"}', lambda it: torch.optim.lr_scheduler.CosineAnnealingLR(it, STEPS)),
        ("{warmup={steps=3,start_scale=0.25}}", lambda it: torch.optim.lr_scheduler.LinearLR(it, 0.25, 1, 3)),
        ('{type="inverse_time",gamma=0.5}', lambda it: torch.optim.lr_scheduler.LambdaLR(it, lambda t: 2 / (2 + t))),
        ('{type="noam",d_model=4,warmup_steps=9}', lambda it: torch.optim.lr_scheduler.LambdaLR(it, lambda t: t / 54)),
    ],
)
def test_schedules(job, keys, schedule):
    compare(job, "mlp", [*SGD, f"schedule={keys}"], plain(torch.optim.SGD, lr=0.1), 1e-6, schedule=schedule)


@pytest.mark.parametrize(
    ("name", "loss"), [("mse", functional.mse_loss), ("logistic", functional.binary_cross_entropy_with_logits)]
)
def test_losses(job, name, loss):
    for labels in job.parent.glob("*_y.npy"):
        np.save(labels, np.eye(3, dtype=np.float32)[np.load(labels)])
    compare(job, "mlp", [*SGD, f"model.loss={name}"], plain(torch.optim.SGD, lr=0.1), 1e-6, loss=loss)
