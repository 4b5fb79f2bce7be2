"""`search` in callwarden.yaml."""

import importlib.util
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from callwarden.workspace.yaml_file import Strict

_EXTRA = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")


class Search(Strict):
    model: Annotated[str, Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")] | None = None
    """An embedding model on the Hugging Face hub."""
    revision: str | None = None
    folder: Path | None = None
    """The files of one, instead."""
    file: str = "onnx/model_quantized.onnx"

    @property
    def embeds(self) -> bool:
        return bool(self.model or self.folder)

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.model and self.folder:
            raise ValueError("give either model or folder")
        if self.model_fields_set and not self.embeds:
            raise ValueError("give a model, such as Xenova/all-MiniLM-L6-v2, or its folder")
        if self.embeds and not all(map(importlib.util.find_spec, _EXTRA)):
            raise ValueError("a model needs the embeddings extra: pip install 'callwarden[embeddings]'")
        return self
