"""The one typed config. Imports no framework."""

import difflib
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, Field, ValidationError

from nextclick.components.settings import BeamSettings, DataSettings, EvaluationSettings, PushSettings
from nextclick.models.settings import ModelSettings, Settings
from nextclick.serving.errors import UserError

T = TypeVar("T", bound=BaseModel)


class Config(Settings):
    logs: list[str] = Field(description="Files, folders or globs")
    out: Path = Field(description="The run's folder")
    test: str | None = Field(None, description="Sessions to score once, with the final model")
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    push: PushSettings = PushSettings()
    beam: BeamSettings = BeamSettings()

    def anchored(self) -> "Config":
        """With absolute paths, so that it means the same from any folder."""

        def absolute(name: str) -> str:
            return name if "://" in name else str(Path(name).absolute())

        paths = {
            "logs": [*map(absolute, self.logs)],
            "out": self.out.absolute(),
            "test": self.test and absolute(self.test),
        }
        return self.model_copy(update=paths)


SECTIONS: dict[str, type[BaseModel]] = {
    name: type(field.default) for name, field in Config.model_fields.items() if isinstance(field.default, BaseModel)
}
KEYS = {f"{section}.{name}": field for section, kind in SECTIONS.items() for name, field in kind.model_fields.items()}


def _unknown(key: str) -> str:
    close = difflib.get_close_matches(key, KEYS, 1) or [
        known for known in KEYS if known.endswith(f".{key.split('.')[-1]}")
    ]
    return f"there is no setting {key!r}" + (
        f"; did you mean {close[0]!r}?" if close else "; `nextclick settings` lists them"
    )


def checked(kind: type[T], values: Any) -> T:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key, text = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
            shown = "" if isinstance(problem["input"], dict) else f" (received {problem['input']!r})"
            problems.append(
                _unknown(key) if problem["type"] == "extra_forbidden" else f"{key}: {text}{shown}".lstrip(": ")
            )
        raise UserError("Bad settings: " + "; ".join(problems)) from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except FileNotFoundError:
        raise UserError(f"There is no file {path}. Check the name.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is neither YAML nor JSON: {error}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold keys and values, such as `model: {{epochs: 3}}`.")
    return values


def merged(base: dict[str, Any], *layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win, key by key within each section."""
    result = dict(base)
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = result[key] | value if both else value
    return result


def assignment(text: str) -> dict[str, Any]:
    """`model.epochs=3` as a layer. The section may be left out, and a list is written with commas."""
    key, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, such as model.epochs=3; received {text!r}.")
    key = next((known for known in KEYS if known.split(".")[1] == key), key)
    if key not in KEYS:
        raise UserError(f"Bad settings: {_unknown(key)}")
    section, name = key.split(".")
    if get_origin(KEYS[key].annotation) is list:
        return {section: {name: [part.strip(" '\"") for part in value.strip("[]").split(",") if part.strip()]}}
    return {section: {name: None if value == "null" and type(None) in get_args(KEYS[key].annotation) else value}}
