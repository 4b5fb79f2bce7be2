"""An Apache Ossie file, versions 0.1 and 0.2, and what Callwarden adds in its `custom_extensions`."""

import functools
import json
import re
from typing import Annotated, Any, ClassVar, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from callwarden.workspace.yaml_file import Strict
from callwarden_policy.errors import did_you_mean, nearest

VENDOR = "CALLWARDEN"
_MISSPELT = 0.85
_zones = functools.cache(available_timezones)


def _zone(name: str) -> str:
    if name != "UTC" and name not in (known := _zones()):
        raise ValueError(f"{name!r} is not an IANA time zone.{did_you_mean(nearest(name, known))}")
    return name


def _as_list(given: Any) -> Any:
    return [] if given is None else given if isinstance(given, list) else [given]


type _Zone = Annotated[str, AfterValidator(_zone)]
type _Name = Annotated[str, Field(pattern=r"^[^.\x00-\x1f]{1,63}$")]
type _Many[T] = Annotated[list[T], BeforeValidator(_as_list)]


class ModelAdditions(Strict):
    source: str = ""
    time_zone: _Zone = "UTC"
    fiscal_year_start_month: Annotated[int, Field(ge=1, le=12)] = 1


class DatasetAdditions(Strict):
    time: str = ""


class FieldAdditions(Strict):
    unit: str = ""
    aliases: dict[str, _Many[str]] = Field(default_factory=dict)
    stored_in: _Zone | None = None


class MetricAdditions(Strict):
    unit: str = ""
    time: str = ""
    dataset: str = ""


class _Standard(BaseModel):
    """The standard grows, so keys that mean nothing here are passed over, unless one looks like a slip."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)
    _also: ClassVar = ("custom_extensions", "dialects", "dimensions")

    @model_validator(mode="before")
    @classmethod
    def _with_additions(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items() if name != "callwarden"]
        for key in given.keys() - {*known, *cls._also}:
            if close := nearest(str(key), [*known, "custom_extensions"], _MISSPELT):
                raise ValueError(f"{key} is not a known key.{did_you_mean(close)}")
        if "callwarden" not in cls.model_fields:
            return given
        ours: dict[str, Any] = {}
        for extension in _as_list(given.get("custom_extensions")):
            ours |= _ours(extension)
        return given | {"callwarden": ours}


def _ours(extension: Any) -> dict[str, Any]:
    """Version 0.1 has a fixed list of vendors, so there the additions go under COMMON."""
    vendor = str(extension.get("vendor_name")).upper() if isinstance(extension, dict) else ""
    data = extension.get("data") if vendor else None
    if vendor != VENDOR and not (vendor == "COMMON" and "callwarden" in str(data)):
        return {}
    try:
        data = json.loads(data) if isinstance(data, str) else data
    except ValueError as error:
        raise ValueError(f"the data of the {vendor} extension is not JSON ({error})") from None
    if vendor != VENDOR and isinstance(data, dict):
        data = data.get("callwarden", {})
    if not isinstance(data, dict):
        raise ValueError(f"the data of the {vendor} extension must be a JSON object")
    return data


class _Context(_Standard):
    instructions: str = ""
    synonyms: _Many[str] = []


class Described(_Standard):
    name: _Name
    description: str | None = None
    display_label: str = ""
    ai_context: Annotated[
        _Context,
        BeforeValidator(lambda given: {"instructions": given} if isinstance(given, str) else given or {}),
    ] = _Context()


class _Written(_Standard):
    dialect: str = "ANSI_SQL"
    expression: str


class Expression(_Standard):
    dialects: Annotated[list[_Written], Field(min_length=1)]


class _Measurement(_Standard):
    unit: str = ""


class _Computed(Described):
    expression: Annotated[
        Expression,
        BeforeValidator(
            lambda given: given if isinstance(given, dict) else {"dialects": [{"expression": given}]}
        ),
    ]
    datatype: str = ""
    measurement: _Measurement = _Measurement()


class _Dimension(_Standard):
    is_time: bool | None = None


class DatasetField(_Computed):
    dimension: Annotated[_Dimension | None, BeforeValidator(lambda given: given or {})] = None
    callwarden: FieldAdditions


class Metric(_Computed):
    callwarden: MetricAdditions


class Dataset(Described):
    source: str
    primary_key: _Many[str] = []
    fields: _Many[DatasetField] = []
    callwarden: DatasetAdditions


class Relationship(_Standard):
    name: str
    child: str = Field(alias="from")
    parent: str = Field(alias="to")
    from_columns: Annotated[_Many[str], Field(min_length=1)]
    to_columns: _Many[str]

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if len(self.from_columns) != len(self.to_columns):
            raise ValueError("from_columns and to_columns must be equally long")
        return self


class SemanticModel(Described):
    datasets: Annotated[list[Dataset], Field(min_length=1, max_length=500)]
    relationships: _Many[Relationship] = []
    metrics: _Many[Metric] = []
    callwarden: ModelAdditions


def _supported(version: str) -> str:
    if not re.match(r"0\.[12](\D|$)", version):
        raise ValueError(f"Callwarden reads Ossie 0.1 and 0.2, not {version}")
    return version


class Document(_Standard):
    version: Annotated[str, AfterValidator(_supported)] = "0.1"
    semantic_model: _Many[SemanticModel] = []
    """Empty where the file itself is the one model."""
