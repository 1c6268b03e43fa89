"""Sequence layers, text and the export of built-in networks, beside PyTorch and onnxruntime."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx_support import outputs_of, predicted, save_samples
from safetensors.numpy import load_file, save_file
from support import (
    ENDLESS,
    address_of,
    result_in,
    sets,
    stop_and_compare_with_a_calm_run,
    train,
    troupe,
    wait_for_nodes,
)
from test_pytorch import NETWORKS
from torch import nn
from torch.nn import functional

STEPS, BATCH, LENGTH, TOKENS, WIDTH = 5, 8, 7, 11, 8
EMBEDDING = f'{{type="embedding", name="tokens", tokens={TOKENS}, width={WIDTH}, padding=0}}'


class Transformer(nn.Module):
    """With padding, a memory, and an output that is tied to the embedding. Each position has a label."""

    layers = f"""{EMBEDDING},
        {{type="position_embedding", name="places", length=9}},
        {{type="attention", name="own", heads=2, causal=true, from=["places", "input"]}},
        {{type="layer_norm", name="norm"}},
        {{type="input", name="other"}},
        {{type="embedding", name="again", tokens={TOKENS}, width={WIDTH}, padding=0, tied="tokens", from="other"}},
        {{type="attention", name="cross", heads=4, bias=false, from=["norm", "again", "other"]}},
        {{type="sum", from=["norm", "cross"]}},
        {{type="gelu"}}, {{type="rms_norm", name="rms"}}, {{type="silu"}}, {{type="gelu", approximate=true}},
        {{type="linear", out={TOKENS}, bias=false, tied="tokens"}}"""

    def __init__(self):
        super().__init__()
        self.tokens, self.places, self.norm = (
            nn.Embedding(TOKENS, WIDTH, 0),
            nn.Embedding(9, WIDTH),
            nn.LayerNorm(WIDTH),
        )
        self.own = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.cross = nn.MultiheadAttention(WIDTH, 4, bias=False, batch_first=True)
        self.rms = nn.ParameterDict({"weight": nn.Parameter(torch.ones(WIDTH))})

    def forward(self, tokens, other):
        x, memory = self.tokens(tokens) + self.places.weight[:LENGTH], self.tokens(other)
        x = self.norm(self.own(x, x, x, tokens == 0, attn_mask=torch.ones(LENGTH, LENGTH).triu(1).bool())[0])
        x = functional.gelu(x + self.cross(x, memory, memory, other == 0)[0])
        x = functional.silu(x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * self.rms["weight"])
        return functional.gelu(x, approximate="tanh") @ self.tokens.weight.T


class Recurrent(nn.Module):
    layers = f"""{EMBEDDING},
        {{type="lstm", name="lstm", width=5, layers=2, bidirectional=true, from=["tokens", "input"]}},
        {{type="gru", name="gru", width=3, bidirectional=true, last=true, from=["lstm", "input"]}},
        {{type="mean_position", name="mean", from=["lstm", "input"]}},
        {{type="first_position", name="first", from="lstm"}},
        {{type="concat", from=["gru", "mean", "first"]}}, {{type="linear", name="head", out={TOKENS}}}"""

    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(TOKENS, WIDTH, 0), nn.Linear(26, TOKENS)
        self.lstm, self.gru = nn.LSTM(WIDTH, 5, 2, bidirectional=True), nn.GRU(10, 3, bidirectional=True)

    def forward(self, tokens, other):
        lengths = (tokens != 0).sum(1)
        packed = self.lstm(nn.utils.rnn.pack_padded_sequence(self.tokens(tokens), lengths, True, False))[0]
        states = nn.utils.rnn.pad_packed_sequence(packed, True)[0]
        return self.head(torch.cat([*self.gru(packed)[1], states.sum(1) / lengths[:, None], states[:, 0]], 1))


class GptBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.attention_out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp_in, self.mlp_out = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        scores = q @ k.mT / q.shape[-1] ** 0.5 + torch.full((LENGTH, LENGTH), -torch.inf).triu(1)
        x = x + self.attention_out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return x + self.mlp_out(functional.gelu(self.mlp_in(self.mlp_norm(x))))


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(TOKENS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.blocks, self.norm = nn.Sequential(GptBlock(), GptBlock()), nn.LayerNorm(WIDTH)

    def forward(self, tokens):
        return self.norm(self.blocks(self.tokens(tokens) + self.places.weight)) @ self.tokens.weight.T


def padded_tokens(length):
    count = STEPS * BATCH
    return torch.randint(1, TOKENS, (count, length)) * (torch.arange(length) < torch.randint(2, length + 1, (count, 1)))


def train_both(folder, model, keys, inputs, labels, ignored=-100):
    """Five steps from PyTorch's first weights. Returns the trained model's outputs."""
    save_file({name: value.numpy() for name, value in model.state_dict().items()}, folder / "first.safetensors")
    save_samples(folder / "inputs", {name: values.numpy() for name, values in inputs.items()})
    np.save(folder / "labels.npy", labels.numpy())
    files = ", ".join(f'{name} = "inputs/{name}.npy"' for name in inputs)
    split = f'{{ inputs = {{ {files} }}, labels = "labels.npy" }}'
    (folder / "job.toml").write_text(f"""
        steps = {STEPS}
        batch = {BATCH}
        data = {{ format = "npy", shuffle = false, train = {split}, validation = {split} }}
        optimizer = {{ type = "sgd", lr = 0.1 }}
        topology.portions = 2
        validation.top_k = 2
        [model]
        loss = "cross_entropy"
        init = "first.safetensors"
        ignore_label = {ignored}
        {keys}""")
    result = train(folder / "job.toml", folder / "run")

    def loss_of(outputs, labels):
        return functional.cross_entropy(outputs.mT if outputs.dim() == 3 else outputs, labels, ignore_index=ignored)

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for rows in torch.arange(STEPS * BATCH).split(BATCH):
        optimizer.zero_grad()
        loss_of(model(*(values[rows] for values in inputs.values())), labels[rows]).backward()
        optimizer.step()
    ours = load_file(folder / "run/model.safetensors")
    assert ours.keys() == model.state_dict().keys()
    for name, theirs in model.state_dict().items():
        np.testing.assert_allclose(ours[name], theirs.numpy(), atol=2e-5, err_msg=name)
    outputs = model(*inputs.values()).detach()
    scores = (outputs.movedim(1, -1) if outputs.dim() == 4 else outputs)[labels != ignored]
    is_among = scores.topk(2).indices == labels[labels != ignored][:, None]
    expected = [
        loss_of(outputs, labels).item(),
        is_among[:, 0].float().mean().item(),
        is_among.float().sum(1).mean().item(),
    ]
    assert [result["validation"][key] for key in ["loss", "accuracy", "top2_accuracy"]] == pytest.approx(
        expected, abs=1e-5
    )
    return outputs.numpy()


def expect_the_same_from_an_export(folder, inputs):
    troupe("export", "--weights", folder / "run", "--out", folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    save_samples(folder / "served", inputs)
    expected = predicted(folder / "run", folder / "served")
    np.testing.assert_allclose(outputs_of(folder / "model.onnx", inputs).reshape(expected.shape), expected, atol=2e-5)
    return expected


@pytest.mark.parametrize("kind", [Transformer, Recurrent])
def test_sequence_layers_train_as_pytorchs(kind, tmp_path):
    torch.manual_seed(0)
    inputs = {"input": padded_tokens(LENGTH), "other": padded_tokens(4)}
    labels = torch.randint(TOKENS, inputs["input"].shape).masked_fill(inputs["input"] == 0, -100)
    outputs = train_both(
        tmp_path, kind(), f"layers = [{kind.layers}]", inputs, labels if kind is Transformer else labels[:, 0]
    )
    np.testing.assert_allclose(
        predicted(tmp_path / "run", tmp_path / "inputs"), outputs.reshape(len(outputs), -1), atol=1e-4
    )
    # ONNX's own recurrent nodes have padding only at the end.
    inputs["input"][::2] = inputs["input"][::2].roll(2, 1)
    expect_the_same_from_an_export(tmp_path, {name: values.numpy() for name, values in inputs.items()})


def test_each_pixel_has_a_label_or_is_ignored(tmp_path):
    torch.manual_seed(0)
    labels = torch.randint(4, (STEPS * BATCH, 5, 6))
    labels[labels == 3] = 255
    inputs = {"input": torch.randn(STEPS * BATCH, 2, 5, 6)}
    keys = 'layers = [{type="conv2d", out=3, kernel=3, padding=1}]'
    outputs = train_both(tmp_path, nn.Sequential(nn.Conv2d(2, 3, 3, padding=1)), keys, inputs, labels, 255)
    answers = troupe("predict", "--weights", tmp_path / "run", "--input", tmp_path / "inputs").stdout
    assert np.array(answers.split(), int).tolist() == outputs.argmax(1).ravel().tolist()


def test_the_gpt_preset_trains_as_pytorchs(tmp_path):
    torch.manual_seed(0)
    windows = torch.randint(TOKENS, (STEPS * BATCH, LENGTH + 1))
    keys = f'preset = "gpt"\ntokens = {TOKENS}\ndepth = 2\nheads = 2\nwidth = {WIDTH}'
    train_both(tmp_path, Gpt(), keys, {"input": windows[:, :-1]}, windows[:, 1:])
    expected = expect_the_same_from_an_export(tmp_path, {"input": windows[:, :-1].numpy()})
    np.testing.assert_allclose(predicted(tmp_path / "model.onnx", tmp_path / "served"), expected, atol=2e-5)


@pytest.mark.parametrize("model", [*NETWORKS, "resnet18", "googlenet"])
def test_a_built_in_network_is_exported(model, job):
    layers = ",".join(text for text, _ in NETWORKS.get(model, []))
    size = 6 if layers else 35
    inputs = np.random.default_rng(0).normal(size=(500, 2, size, size)).astype(np.float32)
    np.save(job.parent / "train_x.npy", inputs)
    np.save(job.parent / "validation_x.npy", inputs[:100])
    keys = f"model.layers=[{layers}]" if layers else f'model={{preset="{model}", classes=3}}'
    train(job, job.parent / "run", *sets(keys, "steps=2", "optimizer.lr=1e-4"))
    expected = expect_the_same_from_an_export(job.parent, {"input": inputs[:5]})
    np.testing.assert_allclose(predicted(job.parent / "model.onnx", job.parent / "served"), expected, atol=2e-5)


@pytest.fixture
def text_job(tmp_path):
    (tmp_path / "text.txt").write_text("".join(f"größe {i % 7} → {'abcdefg'[i % 7]}\n" for i in range(700)))
    (tmp_path / "job.toml").write_text("""
        batch = 16
        data = { format = "text", train = "text.txt", validation_share = 0.1, context = 16 }
        model = { preset = "gpt", depth = 1, heads = 2, width = 32, dropout = 0.05 }
        optimizer.lr = 0.01
        topology.portions = 2""")
    return tmp_path / "job.toml"


def test_a_model_of_text_goes_on_from_a_prompt(text_job, tmp_path):
    assert train(text_job, tmp_path / "run", "--set=steps=300")["validation"]["loss"] < 0.25

    def generate(*arguments, status=0):
        return troupe("generate", "--weights", tmp_path / "run", *arguments, status=status)

    assert (
        generate("--prompt=größe 3", "--length=28", "--temperature=0").stdout
        == "größe 3 → d\ngröße 4 → e\ngröße 5 → f\n"
    )
    texts = [generate("--temperature=3", f"--seed={seed}").stdout for seed in [1, 1, 2]]
    assert texts[0] == texts[1] != texts[2] and len(texts[0]) == 201
    assert '"Z" (U+005A)' in generate("--prompt=Z", status=2).stderr

    # Other text has the model's alphabet, however it was saved.
    (tmp_path / "other.txt").write_bytes(("\ufeff" + "gro\u0308ße 0 → a\r\ngröße 1 → b\r\n").encode())
    scored = troupe("eval", "--weights", tmp_path / "run", f"--set=data.validation={tmp_path}/other.txt").stdout
    assert json.loads(scored)["accuracy"] > 0.9
    (tmp_path / "other.txt").write_bytes("a\ngröße".encode("latin-1"))
    assert (
        "line 2: it is not UTF-8"
        in troupe(
            "train", text_job, "--out", tmp_path / "no", *sets("steps=1", f"data.train={tmp_path}/other.txt"), status=2
        ).stderr
    )


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('type="attention", heads=1', "sees later characters"),
        ('type="gru", width=4, bidirectional=true', "sees later characters"),
        ('type="lstm", width=4, padding=0', "needs `from` to name the tokens"),
    ],
)
def test_a_layer_that_would_see_labels_or_padding_is_refused(keys, cause, text_job, tmp_path):
    layers = f'{{type="embedding", tokens=30, width=8}}, {{{keys}}}, {{type="linear", out=30}}'
    changes = sets("steps=1", f'model={{loss="cross_entropy", layers=[{layers}]}}')
    assert cause in troupe("train", text_job, "--out", tmp_path / "no", *changes, status=2).stderr


@pytest.mark.parametrize(("context", "portions"), [(8, "1"), (64, "4"), (512, "8")])
def test_long_sequences_make_more_portions(context, portions, text_job, tmp_path):
    train(text_job, tmp_path / "run", *sets("steps=1", "batch=12", "topology={}", f"data.context={context}"))
    assert json.loads(troupe("inspect", tmp_path / "run", "--json").stdout)["settings"]["topology.portions"] == portions


def test_a_transformer_ends_in_the_same_bits_when_a_process_is_killed(text_job, tmp_path, start):
    out = tmp_path / "out"
    coordinator = start("train", text_job, "--out", out, *ENDLESS, "--listen=127.0.0.1:0", "--nodes=2", "--trainers=1")
    worker = start("join", address_of(coordinator), "--trainers=1")
    wait_for_nodes(out, 2)
    worker.kill()
    wait_for_nodes(out, 1)
    stop_and_compare_with_a_calm_run(coordinator, text_job, out)
    assert result_in(out)["steps"] > 1
