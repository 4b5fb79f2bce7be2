"""A sentence embedding model in ONNX. Only those who use the embeddings extra import this."""

import hashlib
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from callwarden.search.settings import Search
from callwarden.search.words import UNSPACED
from callwarden_policy.errors import SetupError

type Vectors = NDArray[np.float32]

_MAX_TOKENS = 256
_CHINESE = "查询订单和发票"


def unit(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return scaled


class Encoder:
    def __init__(self, settings: Search, root: Path) -> None:
        """Downloads the model if it has to."""
        os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        try:
            self._load(*(_path(settings, root, name) for name in ("tokenizer.json", settings.file)))
        except Exception as error:  # The three libraries share no narrower class.
            raise SetupError(
                f"callwarden.yaml: search: the model {settings.model or settings.folder} does not load. "
                f"It needs tokenizer.json and {settings.file}; `file` names another. ({error})"
            ) from None

    def _load(self, vocabulary: Path, weights: Path) -> None:
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(str(vocabulary))
        tokenizer.padding, tokenizer.truncation = None, Truncation(_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        digest = hashlib.sha256(vocabulary.read_bytes())
        with weights.open("rb") as file:
            self.identity = hashlib.file_digest(file, lambda: digest).hexdigest()[:16]
        # To a model that lacks these characters, they are all the same unknown token.
        ids = {self._tokenizer.encode(each, add_special_tokens=False).ids[-1] for each in _CHINESE}
        self._reads_chinese = len(ids) == len(_CHINESE)
        self.tokens("test")

    def readable(self, text: str) -> str:
        """What the model cannot read would be noise, in which every such text looks like every other."""
        return text if self._reads_chinese else UNSPACED.sub(" ", text).strip()

    def count(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def tokens(self, text: str) -> Vectors:
        """One text at a time: in a quantised model, the texts of a batch would sway each other's vectors."""
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states: Vectors = self._session.run(None, {name: given[name] for name in self._inputs})[0][0]
        return states

    def vector(self, text: str) -> Vectors:
        return unit(self.tokens(text).mean(axis=0))


def _path(settings: Search, root: Path, name: str) -> Path:
    if settings.folder:
        return root / settings.folder / name
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(settings.model or "", name, revision=settings.revision))
