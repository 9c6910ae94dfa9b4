"""Embeddings of real texts by real models, which are kept in a folder once they are made."""

import os
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np

MINILM, E5 = "Xenova/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
FOLDER = Path(os.environ.get("BENCHMARK_EMBEDDINGS") or Path.home() / ".cache" / "embeddings")
BATCH, MAX_TOKENS, HEADS = 64, 256, 12
Model = Callable[[np.ndarray, np.ndarray], np.ndarray]  # From tokens and their mask to vectors.


def path_of(name: str, texts: Sequence[str]) -> Path:
    return FOLDER / f"{sha256(chr(0).join([name, *texts]).encode()).hexdigest()[:16]}.npy"


def embeddings(name: str, texts: Sequence[str]) -> np.ndarray:
    if not (path := path_of(name, texts)).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.save(path, embed(name, texts))
    return np.load(path)


def embed(name: str, texts: Sequence[str]) -> np.ndarray:
    """Both models take the mean over a text's tokens, and scale it to a length of 1."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    if name == MINILM:
        model = onnx_model(hf_hub_download(name, "onnx/model_quantized.onnx"))
    else:
        model = bert_model(hf_hub_download(name, "model.safetensors"))
    order = np.argsort([len(text) for text in texts])  # So that a batch has little padding.
    found = np.zeros((len(texts), 384), np.float32)
    for start in range(0, len(texts), BATCH):
        batch = order[start : start + BATCH]
        encoded = [tokenizer.encode(texts[at]) for at in batch]
        for each in encoded:
            each.pad(max(map(len, encoded)))
        mask = np.array([each.attention_mask for each in encoded])
        sums = (model(np.array([each.ids for each in encoded]), mask) * mask[..., None]).sum(1)
        found[batch] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return found


def onnx_model(path: str) -> Model:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda tokens, mask: session.run(
        None, {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
    )[0]


def bert_model(path: str) -> Model:
    """BERT in NumPy, which spares the benchmarks PyTorch."""
    from safetensors.numpy import load_file

    weights = load_file(path)

    def dense(name: str, values: np.ndarray) -> np.ndarray:
        flat = values.reshape(-1, values.shape[-1]) @ weights[f"{name}.weight"].T
        return (flat + weights[f"{name}.bias"]).reshape(*values.shape[:-1], -1)

    def normed(name: str, values: np.ndarray) -> np.ndarray:
        values = values - values.mean(-1, keepdims=True)
        values /= np.sqrt((values * values).mean(-1, keepdims=True) + 1e-12)
        return values * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    def layer(name: str, states: np.ndarray, mask: np.ndarray) -> np.ndarray:
        query, key, value = (
            dense(f"{name}.attention.self.{part}", states)
            .reshape(*mask.shape, HEADS, -1)
            .swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(2, 3) / query.shape[-1] ** 0.5
        shares = np.exp(scores - scores.max(-1, keepdims=True)) * mask[:, None, None].astype("f4")
        mixed = (shares / shares.sum(-1, keepdims=True) @ value).swapaxes(1, 2)
        output = f"{name}.attention.output"
        states = normed(output, states + dense(f"{output}.dense", mixed.reshape(states.shape)))
        wide = dense(f"{name}.intermediate.dense", states)
        wide *= 0.5 + 0.5 * np.tanh(0.7978846 * wide * (1 + 0.044715 * wide * wide))  # GELU.
        return normed(f"{name}.output", states + dense(f"{name}.output.dense", wide))

    def model(tokens: np.ndarray, mask: np.ndarray) -> np.ndarray:
        states = weights["embeddings.word_embeddings.weight"][tokens]
        states += weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
        states = normed(
            "embeddings", states + weights["embeddings.token_type_embeddings.weight"][0]
        )
        for number in range(12):
            states = layer(f"encoder.layer.{number}", states, mask)
        return states

    return model
