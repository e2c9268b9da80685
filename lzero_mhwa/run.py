"""The run folder: where everything is, and who may write there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lzero_mhwa.config import Config
from lzero_mhwa.errors import RESTORE, MhwaError, damaged
from lzero_mhwa.files import (
    check_version,
    folder_lock,
    read_json,
    refuse_foreign_files,
    write_bytes,
    write_json,
)
from lzero_mhwa.settings import config_from_dict, config_to_yaml, differences, read_yaml

FORMAT_VERSION = 1
_CHECKPOINTS_KEPT = 2


def default_run_dir(config: Config) -> Path:
    games = "-".join(config.tasks) if len(config.games) <= 4 else f"{len(config.games)}-games"
    return Path("runs", f"{games}-{config.preset}-seed{config.seed}")


class RunFolder:
    """Each stage leaves one file when it finishes, and is skipped when that file is there."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config_file = self.path / "config.yaml"
        self.data_file = self.path / "data.json"
        self.parent_file = self.path / "parent.json"
        self.tokenizer_file = self.path / "tokenizer.safetensors"
        self.tokenizer_checkpoint = self.path / "checkpoints" / "tokenizer.pt"
        self.curves_file = self.path / "curves.json"
        self.model_file = self.path / "model.safetensors"
        self.results_file = self.path / "results.json"
        self.report_file = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"
        self.online_dataset = self.path / "online"
        self.online_history = self.path / "evaluation" / "online.json"
        self.tokens = self.path / "tokens"

    def recorded_dataset(self, game: str) -> Path:
        return self.path / "data" / game

    def limited_dataset(self, game: str) -> Path:
        return self.path / "data" / f"{game}-limited"

    def progress_check(self, number: int) -> Path:
        return self.path / "evaluation" / f"progress-{number:05d}.json"

    def progress_checks(self) -> list[Path]:
        return sorted((self.path / "evaluation").glob("progress-*.json"))

    def score_file(self, game: str) -> Path:
        return self.path / "evaluation" / f"{game}.json"

    def insight_file(self, game: str) -> Path:
        return self.path / "evaluation" / f"{game}-insight.json"

    def picture(self, game: str, subject: str) -> Path:
        return self.path / "evaluation" / f"{game}-{subject}.webp"

    def checkpoint(self, updates: int) -> Path:
        return self.path / "checkpoints" / f"update-{updates:010d}.pt"

    def checkpoints(self) -> list[Path]:
        """The model's checkpoints, oldest first."""
        return sorted((self.path / "checkpoints").glob("update-*.pt"))

    def drop_old_checkpoints(self) -> None:
        abandoned = (self.path / "checkpoints").glob("update-*.partial")
        for path in [*self.checkpoints()[:-_CHECKPOINTS_KEPT], *abandoned]:
            path.unlink()

    def config(self) -> Config:
        if not self.config_file.is_file():
            raise MhwaError(f"{self.path} is not a run folder: it has no {self.config_file.name}")
        values = read_yaml(self.config_file)
        version = str(values.pop("format_version", ""))
        header = {"format_version": int(version)} if version.isdecimal() else {}
        check_version(self.config_file, header, FORMAT_VERSION)
        return config_from_dict(values)

    @contextmanager
    def claim(self, config: Config) -> Iterator[None]:
        """Start a run here, or go on with one that has the same settings."""
        refuse_foreign_files(self.path, self.config_file.name)
        with folder_lock(self.path):
            if self.config_file.exists() and (changes := differences(self.config(), config)):
                name, (old, new) = next(iter(changes.items()))
                more = f", and {len(changes) - 1} more" if len(changes) > 1 else ""
                raise MhwaError(
                    f"{self.path} holds a run with other settings "
                    f"({name} is {old!r} there and {new!r} here{more}); choose another --run-dir"
                )
            text = config_to_yaml(config, format_version=FORMAT_VERSION)
            write_bytes(self.config_file, text.encode())
            yield

    def read(self, path: Path) -> dict[str, Any]:
        if not path.exists():
            raise self.unfinished(path)
        measured = path == self.results_file or (
            path.parent.name == "evaluation" and path != self.online_history
        )
        advice = "delete it and rerun the training command" if measured else RESTORE
        return read_json(path, FORMAT_VERSION, advice)

    def write(self, path: Path, content: dict[str, Any]) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, **content})

    def unfinished(self, missing: Path) -> MhwaError:
        if self.model_file.exists() and missing in (self.data_file, self.curves_file):
            return damaged(missing, "not found")
        return MhwaError(f"{self.path} has no {missing.name} yet; rerun its training command")


def run_holding(path: Path) -> RunFolder | None:
    """The run that a folder is, or that a file is the model or a checkpoint of."""
    if not path.is_file():
        return RunFolder(path)
    runs = (RunFolder(folder) for folder in path.resolve().parents[:2])
    ours = path.suffix in (".safetensors", ".pt")
    return next((run for run in runs if ours and run.config_file.exists()), None)
