"""Tiny random models in other libraries' file layouts, and NumPy networks that read them."""

import json

import numpy as np
import safetensors.numpy
import tensorflow as tf
import tokenizers
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import special

MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]


def _write(folder, weights, **configs):
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {name: np.asarray(array, np.float32) for name, array in weights.items()}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    for name, content in configs.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def weights_of(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def write_timm(folder, depth=18, width=4, size=32):
    rng, weights = np.random.default_rng(0), {"fc.weight": np.ones((3, 8)), "fc.bias": np.ones(3)}

    def unit(conv, norm, inputs, outputs, side):
        shape = (outputs, inputs, side, side)
        weights[f"{conv}.weight"] = rng.normal(0, (inputs * side**2) ** -0.5, shape)
        for name, middle in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{norm}.{name}"] = middle + rng.uniform(-0.3, 0.3, outputs)
        weights[f"{norm}.num_batches_tracked"] = 7

    unit("conv1", "bn1", 3, width, 7)
    inputs = width
    for stage, blocks in enumerate((2, 2, 2, 2) if depth == 18 else (3, 4, 6, 3)):
        inner = width * 2**stage
        steps = [(inner, 3)] * 2 if depth < 50 else [(inner, 1), (inner, 3), (4 * inner, 1)]
        for block in (f"layer{stage + 1}.{number}" for number in range(blocks)):
            if inputs != steps[-1][0]:
                unit(f"{block}.downsample.0", f"{block}.downsample.1", inputs, steps[-1][0], 1)
            for number, (outputs, side) in enumerate(steps, 1):
                unit(f"{block}.conv{number}", f"{block}.bn{number}", inputs, outputs, side)
                inputs = outputs
    settings = {"tag": "a1_in1k", "input_size": [3, size, size], "interpolation": "bicubic"}
    settings |= {"crop_pct": 0.91, "crop_mode": "center", "mean": MEAN, "std": STD}
    config = {"architecture": f"resnet{depth}", "pretrained_cfg": settings}
    return _write(folder, weights, config=config)


def _windows(x, side, stride, fill=0):
    """[count, height, width, channels] to [count, rows, columns, channels, side, side]."""
    border = (side // 2, side // 2)
    x = np.pad(x, [(0, 0), border, border, (0, 0)], constant_values=fill)
    return sliding_window_view(x, (side, side), (1, 2))[:, ::stride, ::stride]


def timm_features(w, x):
    def unit(x, conv, norm, stride=1):
        kernel = w[f"{conv}.weight"]
        x = np.tensordot(_windows(x, kernel.shape[2], stride), kernel, [(3, 4, 5), (1, 2, 3)])
        x = (x - w[f"{norm}.running_mean"]) / np.sqrt(w[f"{norm}.running_var"] + 1e-5)
        return x * w[f"{norm}.weight"] + w[f"{norm}.bias"]

    x = _windows(unit(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max((4, 5))
    for block in sorted({name[:8] for name in w if name.startswith("layer")}):
        stride = 2 if block.endswith("0") and block != "layer1.0" else 1
        strides, skip = [1, stride, 1] if f"{block}.conv3.weight" in w else [stride, 1], x
        if f"{block}.downsample.0.weight" in w:
            skip = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        for number, step in enumerate(strides, 1):
            x = unit(x.clip(0), f"{block}.conv{number}", f"{block}.bn{number}", step)
        x = (x + skip).clip(0)
    return x.mean((1, 2))


def write_dinov2(folder, registers=0, gated=False, prefix="", grid=7):
    rng, width, patch = np.random.default_rng(0), 16, 6
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.mask_token": (1, width),
        "embeddings.position_embeddings": (1, 1 + grid**2, width),
        "embeddings.patch_embeddings.projection.weight": (width, 3, patch, patch),
        "layernorm.weight": (width,),
    }
    if registers:
        shapes["embeddings.register_tokens"] = (1, registers, width)
    parts = {f"attention.attention.{x}.weight": (width, width) for x in ("query", "key", "value")}
    parts |= {"attention.output.dense.weight": (width, width)}
    if gated:
        parts |= {"mlp.weights_in.weight": (48, width), "mlp.weights_out.weight": (width, 24)}
    else:
        parts |= {"mlp.fc1.weight": (32, width), "mlp.fc2.weight": (width, 32)}
    for number in (1, 2):
        parts |= {f"norm{number}.weight": (width,), f"layer_scale{number}.lambda1": (width,)}
    shapes |= {f"encoder.layer.{i}.{name}": shape for i in (0, 1) for name, shape in parts.items()}
    shapes |= {n[:-6] + "bias": s[:1] for n, s in shapes.items() if n.endswith("weight")}
    weights = {
        prefix + name: rng.normal(len(shape) == 1 and "bias" not in name, 0.2, shape)
        for name, shape in shapes.items()
    }
    config = {"model_type": "dinov2_with_registers" if registers else "dinov2", "patch_size": patch}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "use_swiglu_ffn": gated}
    processor = {"size": {"shortest_edge": 28}, "crop_size": {"height": 24, "width": 24}}
    processor |= {"resample": 3, "image_mean": MEAN, "image_std": STD}
    return _write(folder, weights, config=config, preprocessor_config=processor)


def _resized_positions(grid, side, antialias):
    if antialias:  # PyTorch copies Pillow here.
        planes = (Image.fromarray(plane) for plane in grid.transpose(2, 0, 1))
        return np.stack([p.resize((side, side), Image.Resampling.BICUBIC) for p in planes], -1)
    for _ in range(2):  # Keys's cubic with a = -3/4, as polynomials in the fraction.
        rows = []
        for place in (np.arange(side) + 0.5) * len(grid) / side - 0.5:
            whole, t = divmod(place, 1)
            near = grid[np.clip(int(whole) + np.arange(-1, 3), 0, len(grid) - 1)]
            polynomials = [[-3, 6, -3, 0], [5, -9, 0, 4], [-5, 6, 3, 0], [3, -3, 0, 0]]
            rows.append(np.tensordot([np.polyval(p, t) / 4 for p in polynomials], near, 1))
        grid = np.stack(rows, 1)
    return grid


def dinov2_tokens(w, image, depth=2, after=lambda name, x: x):
    """The last layer's class token, registers and patches, for one image.

    `after` may change the result of each norm and each dense layer.
    """

    def dense(x, name):
        return after(name, x @ w[f"{name}.weight"].T + w[f"{name}.bias"])

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return after(name, x * w[f"{name}.weight"] + w[f"{name}.bias"])

    projection, places = (
        "embeddings.patch_embeddings.projection",
        w["embeddings.position_embeddings"][0],
    )
    windows = sliding_window_view(image, (6, 6), (0, 1))[::6, ::6]
    x = np.tensordot(windows, w[f"{projection}.weight"], [(2, 3, 4), (1, 2, 3)])
    registers = w.get("embeddings.register_tokens", np.zeros((1, 0, 16)))[0]
    grid = places[1:].reshape(-1, round(len(places) ** 0.5), 16)
    x += w[f"{projection}.bias"] + _resized_positions(grid, len(x), len(registers))
    x = np.vstack([w["embeddings.cls_token"][0] + places[0], registers, x.reshape(-1, 16)])
    for layer in ("encoder.layer.0", "encoder.layer.1")[:depth]:
        y, roles = norm(x, f"{layer}.norm1"), ("query", "key", "value")
        split = (np.hsplit(dense(y, f"{layer}.attention.attention.{r}"), 2) for r in roles)
        heads = [special.softmax(q @ k.T / 8**0.5, 1) @ v for q, k, v in zip(*split, strict=True)]
        y = dense(np.hstack(heads), f"{layer}.attention.output.dense")
        x = x + w[f"{layer}.layer_scale1.lambda1"] * y
        y = norm(x, f"{layer}.norm2")
        if f"{layer}.mlp.fc1.weight" in w:
            y = dense(y, f"{layer}.mlp.fc1")
            y = dense(y * special.ndtr(y), f"{layer}.mlp.fc2")
        else:
            gate, y = np.hsplit(dense(y, f"{layer}.mlp.weights_in"), 2)
            y = dense(gate * special.expit(gate) * y, f"{layer}.mlp.weights_out")
        x = x + w[f"{layer}.layer_scale2.lambda1"] * y
    return norm(x, "layernorm")


WORDS = ["<pad>", "<eos>", "<unk>", "a", "photo", "blue", "sky", "green", "red", "."]
TEXT_LENGTH = 10


def write_siglip(folder):
    rng, width, patch = np.random.default_rng(1), 32, 6  # Twice DINOv2's width, as in the preset.
    dense = {f"self_attn.{x}_proj": (width, width) for x in ("q", "k", "v", "out")}
    feed = {"mlp.fc1": (24, width), "mlp.fc2": (width, 24)}
    block = dense | feed | {"layer_norm1": (width,), "layer_norm2": (width,)}
    layers = {f"encoder.layers.{i}.{name}": x for i in (0, 1) for name, x in block.items()}
    pool = feed | {"attention.out_proj": (width, width), "layernorm": (width,)}
    vision = layers | {f"head.{name}": shape for name, shape in pool.items()}
    vision |= {"embeddings.patch_embedding": (width, 3, patch, patch), "post_layernorm": (width,)}
    text = layers | {"final_layer_norm": (width,), "head": (width, width)}
    shapes = {
        "vision_model.head.probe": (1, 1, width),
        "vision_model.head.attention.in_proj_weight": (3 * width, width),
        "vision_model.head.attention.in_proj_bias": (3 * width,),
        "vision_model.embeddings.position_embedding.weight": (16, width),
        "text_model.embeddings.position_embedding.weight": (TEXT_LENGTH, width),
        "text_model.embeddings.token_embedding.weight": (len(WORDS), width),
    }
    for tower, parts in (("vision_model", vision), ("text_model", text)):
        for name, shape in parts.items():
            shapes |= {f"{tower}.{name}.weight": shape, f"{tower}.{name}.bias": shape[:1]}
    weights = {n: rng.normal(len(s) == 1 and "bias" not in n, 0.2, s) for n, s in shapes.items()}
    tower = {"num_attention_heads": 2}
    processor = {"size": {"height": 24, "width": 24}, "resample": 2}
    _write(
        folder, weights,
        config={"model_type": "siglip", "vision_config": tower, "text_config": tower},
        preprocessor_config=processor | {"image_mean": [0.5] * 3, "image_std": [0.5] * 3},
        tokenizer_config={"pad_token": "<pad>"},
    )  # fmt: skip
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A <eos>", special_tokens=[("<eos>", 1)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


class Siglip:
    """One tower, step by step as transformers has it."""

    def __init__(self, folder, tower):
        self.w = {name.removeprefix(f"{tower}_model."): x for name, x in weights_of(folder).items()}

    def dense(self, x, name):
        return x @ self.w[f"{name}.weight"].T + self.w[f"{name}.bias"]

    def norm(self, x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def attend(self, *roles):
        heads = zip(*(np.hsplit(x, 2) for x in roles), strict=True)
        return np.hstack([special.softmax(q @ k.T / 4, 1) @ v for q, k, v in heads])

    def feed(self, x, name):
        y = self.dense(x, f"{name}.mlp.fc1")
        y = y / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3)))
        return self.dense(y, f"{name}.mlp.fc2")

    def blocks(self, x):
        x = x + self.w["embeddings.position_embedding.weight"]
        for layer in ("encoder.layers.0", "encoder.layers.1"):
            y = self.norm(x, f"{layer}.layer_norm1")
            y = self.attend(*(self.dense(y, f"{layer}.self_attn.{r}_proj") for r in "qkv"))
            x = x + self.dense(y, f"{layer}.self_attn.out_proj")
            x = x + self.feed(self.norm(x, f"{layer}.layer_norm2"), layer)
        return x

    def image(self, pixels):
        w, windows = self.w, sliding_window_view(pixels / 127.5 - 1, (6, 6), (0, 1))[::6, ::6]
        x = np.tensordot(windows, w["embeddings.patch_embedding.weight"], [(2, 3, 4), (1, 2, 3)])
        x = self.blocks(x.reshape(-1, 32) + w["embeddings.patch_embedding.bias"])
        x = self.norm(x, "post_layernorm")
        kernels, biases = (
            np.split(w[f"head.attention.in_proj_{n}"], 3) for n in ("weight", "bias")
        )
        roles = zip((w["head.probe"][0], x, x), kernels, biases, strict=True)
        x = self.dense(self.attend(*(y @ k.T + b for y, k, b in roles)), "head.attention.out_proj")
        return (x + self.feed(self.norm(x, "head.layernorm"), "head"))[0]

    def text(self, words):
        words = [*words[: TEXT_LENGTH - 1], "<eos>", *["<pad>"] * TEXT_LENGTH][:TEXT_LENGTH]
        x = self.blocks(self.w["embeddings.token_embedding.weight"][list(map(WORDS.index, words))])
        vector = self.dense(self.norm(x, "final_layer_norm")[-1], "head")
        return vector / np.linalg.norm(vector)


def meta_dataset_weights(network, averages=False):
    rng, weights = np.random.default_rng(0), {"fc/weight": np.ones((4, 3)), "beta1_power": 0.9}
    units = {f"layer_{i}": (3, 4 if i else 3, 4) for i in range(4)}
    if network == "resnet18":
        units, inputs = {"conv1": (7, 3, 4)}, 4
        for stage, width in enumerate((4, 8, 16, 32), 2):
            first, second = (f"conv{stage}_x/bottleneck_{i}" for i in (0, 1))
            units[f"{first}/conv1"] = (3, inputs, width)
            units[f"{first}/identity/projection_conv"] = (1, inputs, width)
            for unit in (f"{first}/conv2", f"{second}/conv1", f"{second}/conv2"):
                units[unit] = (3, width, width)
            inputs = width
    for unit, (side, inputs, outputs) in units.items():
        for name in ("weight", "weight/Adam"):
            weights[f"{network}/{unit}/{name}"] = rng.normal(0, 0.2, (side, side, inputs, outputs))
        for name in ("scale", "offset", "scale/Adam_1", *["mean_ema", "var_ema"] * averages):
            weights[f"{network}/{unit}/batch_norm/{name}"] = rng.uniform(0.3, 1, (1, 1, 1, outputs))
    return {name: np.float32(value) for name, value in weights.items()}


def write_checkpoint(prefix, weights):
    """The op that TF1's `Saver` runs."""
    prefix.parent.mkdir(exist_ok=True)
    tensors = [tf.constant(value) for value in weights.values()]
    slices = [""] * len(weights)
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=list(weights), shape_and_slices=slices, tensors=tensors
    )
    return prefix


def meta_dataset_features(w, network, x):
    """With the images' own moments, unless the checkpoint has averages."""

    def unit(x, name, stride=1):
        kernel, norm = w[f"{network}/{name}/weight"], f"{network}/{name}/batch_norm"
        x = np.tensordot(_windows(x, len(kernel), stride), kernel, [(3, 4, 5), (2, 0, 1)])
        mean = w.get(f"{norm}/mean_ema", x.mean((0, 1, 2)))
        x = (x - mean) / np.sqrt(w.get(f"{norm}/var_ema", x.var((0, 1, 2))) + 1e-5)
        return x * w[f"{norm}/scale"] + w[f"{norm}/offset"]

    if network == "four_layer_convnet":
        for number in range(4):
            x = unit(x, f"layer_{number}").clip(0)
            x = sliding_window_view(x, (2, 2), (1, 2))[:, ::2, ::2].max((4, 5))
        return x.reshape(len(x), -1)
    x = tf.compat.v1.image.resize_bilinear(x, [65, 65], align_corners=True).numpy().astype(float)
    x = _windows(unit(x, "conv1", 2).clip(0), 3, 2, -np.inf).max((4, 5))
    for stage, stride in enumerate((1, 2, 2, 2), 2):
        first, second = (f"conv{stage}_x/bottleneck_{i}" for i in (0, 1))
        y = unit(unit(x, f"{first}/conv1", stride).clip(0), f"{first}/conv2")
        x = (y + unit(x, f"{first}/identity/projection_conv", stride)).clip(0)
        x = (x + unit(unit(x, f"{second}/conv1").clip(0), f"{second}/conv2")).clip(0)
    return x.mean((1, 2))
