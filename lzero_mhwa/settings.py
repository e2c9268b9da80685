"""Building a checked `Config` from presets, files and `key=value` overrides."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import Field, asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from lzero_mhwa.config import Config, PlanConfig
from lzero_mhwa.constants import CONFIGS, DOOR_STEPS
from lzero_mhwa.errors import MhwaError, unknown_name
from lzero_mhwa.games import find_game

DEFAULT_PRESET = "quick"
MAX_FILE_BYTES = 2**16
_PLAY_SETTINGS = ("seed", "device", "compile", "env", "eval", "plan")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def walk(section: Any, prefix: str = "") -> Iterator[tuple[str, Any, "Field[Any]"]]:
    """Yield each setting's dotted name, the section that holds it, and its declaration."""
    for declared in fields(section):
        value = getattr(section, declared.name)
        if is_dataclass(value):
            yield from walk(value, f"{prefix}{declared.name}.")
        else:
            yield prefix + declared.name, section, declared


def preset_files() -> dict[str, Path]:
    """The shipped presets, ablations and games' configs, which share one set of names."""
    return {path.stem: path for path in sorted(CONFIGS.glob("*/*.yaml"))}


def load_config(
    presets: Sequence[str] = (),
    overrides: Sequence[str] = (),
    given: Mapping[str, Any] | None = None,
    base: Config | None = None,
) -> Config:
    """Apply presets in order, the `given` values that are not None, and `key=value` overrides.

    A preset is a shipped name or the path of a YAML file. They go on top of `base`, if given.
    """
    paths = [_find_preset(name) for name in presets or ([] if base else [DEFAULT_PRESET])]
    config = copy.deepcopy(base) or Config()
    names = [name for path in paths for name in _apply_file(config, path)]
    config.preset = "+".join([base.preset, *names] if base else names)
    _assign(config, {key: value for key, value in (given or {}).items() if value not in (None, [])})
    return _overridden(config, overrides)


def _apply_file(config: Config, path: Path) -> list[str]:
    """Apply a file, after the shipped preset that it names, and return the names of both."""
    values = {key.lower(): value for key, value in read_yaml(path).items()}
    if values.get("preset") == "":  # Or it would mean the largest model.
        raise MhwaError(f"{path}: preset is empty; name one, or delete the line")
    base, names = str(values.pop("preset", "")), [path.stem]
    if values.pop("format_version", None):  # A run's own config.yaml, which lists everything.
        names = [base]
    elif base:
        names = [*_apply_file(config, _shipped_preset(base)), *names]
    _assign(config, values, f"{path}: ")
    return names


def stands_alone(name: str) -> bool:
    """Whether a preset is a whole recipe, and not a change to put on top of one."""
    path = _find_preset(name)
    shipped = path.parent == CONFIGS / "presets" and path.stem not in ("online", "unizero-smoke")
    return shipped or "preset" in map(str.lower, read_yaml(path))


def with_play_settings(config: Config, overrides: Sequence[str]) -> Config:
    """Apply overrides to a trained model's settings, refusing those that training fixed."""
    changed = _overridden(copy.deepcopy(config), overrides)
    for name in differences(config, changed):
        if name.partition(".")[0] not in _PLAY_SETTINGS:
            raise MhwaError(
                f"{name} was fixed by training; only {', '.join(_PLAY_SETTINGS)} can change"
            )
    return changed


def _overridden(config: Config, overrides: Sequence[str]) -> Config:
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise MhwaError(f"expected key=value, not {override!r}")
        if key.strip().lower() == "preset":
            raise MhwaError(f"choose a preset with --preset {value}")
        _assign(config, {key: value.strip()})
    return _checked(config)


def config_from_dict(values: Mapping[str, Any]) -> Config:
    config = Config()
    _assign(config, values)
    return _checked(config)


def config_to_yaml(config: Config, **extra: Any) -> str:
    """`extra` goes last, so a file that was cut short has lost its format version."""
    return yaml.safe_dump({**asdict(config), **extra}, sort_keys=False, allow_unicode=True)


def describe_settings(config: Config) -> str:
    """Every setting on a line of YAML, with its meaning and its limits as a comment."""
    lines = []
    for name, section, declared in walk(config):
        if name == "preset":
            continue
        about = declared.metadata
        limits = about["choices"] or [" to ".join(f"{n:g}" for n in about["within"] or ())]
        line = f"{name}: {json.dumps(getattr(section, declared.name))}"
        lines.append(f"{line:<36} # {about['help']} [{', '.join(limits)}]".removesuffix(" []"))
    return "\n".join(lines)


def fixed_settings(config: Config) -> dict[str, Any]:
    """The settings that a run cannot change. Of a movable path, only whether there is one."""
    return {
        name: (value and "given") if declared.metadata["movable"] else value
        for name, section, declared in walk(config)
        if not declared.metadata["free"]
        for value in [getattr(section, declared.name)]
    }


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each setting that differs and is not free to."""
    before, after = fixed_settings(old), fixed_settings(new)
    return {name: (before[name], after[name]) for name in before if before[name] != after[name]}


def read_yaml(path: Path) -> dict[str, Any]:
    """Read settings with every value as text, so that the setting's type decides its meaning."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise MhwaError(f"{path} is larger than the {MAX_FILE_BYTES // 1024} KB limit for settings")
    try:
        values = yaml.load(path.read_bytes(), _SettingsLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise MhwaError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict | None):
        raise MhwaError(f"{path} must hold `setting: value` lines")
    return values or {}


class _SettingsLoader(yaml.BaseLoader):
    """Builds only text, lists and mappings, and refuses a key that would hide an earlier one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.YAMLError(f"{key.value!r} is repeated on line {key.start_mark.line + 1}")
            seen.add(key.value)
        return mapping


def _find_preset(name: str) -> Path:
    if name.lower().endswith((".yaml", ".yml")):
        return Path(name).expanduser()
    return _shipped_preset(name)


def _shipped_preset(name: str) -> Path:
    presets, key = preset_files(), name.strip().lower().replace("_", "-")
    path = presets.get(key) or presets.get(key.replace("-", ""))  # As `ms_pacman` for `mspacman`.
    if path is None:
        raise unknown_name("preset", name, presets)
    return path


def plan_for_game(plan: PlanConfig, game: str) -> PlanConfig:
    """Resolve a beam width of 0 from the game's config. A game without one gets the default."""
    if plan.beam_width:
        return plan
    own = load_config([game]).plan if game.lower() in preset_files() else PlanConfig()
    return replace(plan, beam_width=own.beam_width)


def _assign(config: Config, values: Mapping[str, Any], origin: str = "", prefix: str = "") -> None:
    declarations = {name: (section, declared) for name, section, declared in walk(config)}
    sections = {name.partition(".")[0] for name in declarations if "." in name}
    for key, value in values.items():
        name = prefix + key.strip().lower().replace("-", "_")
        if name in sections and (isinstance(value, Mapping) or value == ""):
            _assign(config, value or {}, origin, f"{name}.")
        elif name in declarations:
            section, declared = declarations[name]
            setattr(section, declared.name, _convert(origin + name, value, declared))
        else:
            # A setting typed without its section is likelier than a misspelling.
            same_leaf = [known for known in declarations if known.endswith(name.rpartition(".")[2])]
            raise MhwaError(f"{origin}{unknown_name('setting', name, same_leaf or declarations)}")


def _convert(name: str, value: Any, declared: "Field[Any]") -> Any:
    """Give a value the setting's type, and check it against the setting's limits."""
    if declared.type == list[str]:
        if isinstance(value, str):
            value = [item.strip(" '\"") for item in value.strip("[]").split(",") if item.strip()]
        if not isinstance(value, list | tuple) or not all(isinstance(v, str | Path) for v in value):
            raise MhwaError(f"{name} must be a list of names")
        return [str(item) for item in value]
    if isinstance(value, Mapping | list):
        raise MhwaError(f"{name} must be a single value")
    text = str(value)
    if declared.type is bool:
        if text.lower() not in _BOOLEANS:
            raise MhwaError(f"{name} must be true or false, not {text!r}")
        return _BOOLEANS[text.lower()]
    if declared.type is str:
        choices = declared.metadata["choices"]
        if choices and text.lower() not in choices:
            raise unknown_name(name, text, choices)
        return text.lower() if choices else text
    low, high = declared.metadata["within"]
    kind = "a whole number" if declared.type is int else "a number"
    problem = MhwaError(f"{name} must be {kind} from {low:,} to {high:,}, not {text!r}")
    try:
        number = float(text)
    except ValueError:
        raise problem from None
    if not low <= number <= high or (declared.type is int and not number.is_integer()):
        raise problem
    return int(number) if declared.type is int else number


def _checked(config: Config) -> Config:
    """Spell names one way, and refuse settings that contradict each other."""
    config.games = list(dict.fromkeys(find_game(name).name for name in config.games))
    model, loss = config.model, config.loss
    rules = _latent_rules(config) if config.algorithm == "unizero_mhwa" else []
    rules += [
        (model.width % model.heads == 0, "model.width must be a multiple of model.heads"),
        (
            not model.experts or model.chosen_experts <= model.experts,
            f"model.chosen_experts ({model.chosen_experts}) is more than "
            f"model.experts ({model.experts})",
        ),
        (
            not model.experts or model.gate_sees_token or model.manager_layers > 0,
            "model.gate_sees_token=false needs a Manager (model.manager_layers) to route by",
        ),
        (model.value_min < model.value_max, "model.value_min must be below model.value_max"),
        (
            loss.td_steps == 1 or loss.bootstrap_pass,
            "loss.td_steps above 1 needs loss.bootstrap_pass",
        ),
        (
            config.plan.history <= model.context_frames,
            f"plan.history is more than model.context_frames ({model.context_frames})",
        ),
        (config.tokenizer.channels % 2 == 0, "tokenizer.channels must be even"),
    ]
    for holds, message in rules:
        if not holds:
            raise MhwaError(message)
    return config


def _latent_rules(config: Config) -> list[tuple[bool, str]]:
    model, plan, latent = config.model, config.plan, config.unizero
    if latent.task == "visual_match" and latent.whole_episodes:  # The cue must stay in sight.
        plan.history = 1 + latent.memory_length + DOOR_STEPS
        model.context_frames = plan.history + plan.max_depth
    return [
        (config.online.steps > 0, "unizero_mhwa learns online, so online.steps cannot be 0"),
        (config.eval.planner == "mcts", "unizero_mhwa has no planner but mcts"),
        (config.plays_atari or not config.games, f"unizero.task={latent.task} takes no games"),
        (not config.data.paths, "unizero_mhwa takes no datasets"),
        (config.train.batch_size > len(config.tasks), "train.batch_size must exceed the games"),
        (
            model.width % latent.group_size == 0,
            "model.width must be a multiple of unizero.group_size",
        ),
        (latent.image_size in (64, 84, 96), "unizero.image_size must be 64, 84 or 96"),
        (
            0 < plan.history <= model.context_frames - plan.max_depth,
            "plan.history must be from 1 to model.context_frames - plan.max_depth",
        ),
    ]
