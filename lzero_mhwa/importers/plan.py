"""Deciding what an import will hold, and checking it, before anything is written."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lzero_mhwa.config import EnvConfig
from lzero_mhwa.constants import ACTION_COUNT
from lzero_mhwa.data.episodes import check_episode_length
from lzero_mhwa.envs.atari import AtariGame
from lzero_mhwa.errors import MhwaError, unknown_name
from lzero_mhwa.importers.base import Part
from lzero_mhwa.progress import note
from lzero_mhwa.seeding import derive_seed


@dataclass(frozen=True)
class ImportOptions:
    """None leaves a choice to the format."""

    runs: int | None = None  # How many of the behaviour agent's runs to draw.
    steps: int | None = None  # Draw whole episodes until there are this many steps.
    seed: int = 0
    reward_shift: int | None = None  # Steps by which the stored rewards are early.
    action_ids: str | None = None
    rom: str | None = None

    def __post_init__(self) -> None:
        for name, choices in ("action_ids", ("ale", "minimal")), ("rom", ("old", "current")):
            if (value := getattr(self, name)) is not None:
                if value.lower() not in choices:
                    raise unknown_name(name, value, choices)
                object.__setattr__(self, name, value.lower())


class Listing(NamedTuple):
    """What the scan of a part found."""

    places: list[Any]
    steps: list[int]
    actions: set[int]
    digest: str


class Pick(NamedTuple):
    part: int
    place: Any
    steps: int


@dataclass(frozen=True)
class Plan:
    game: str
    parts: Sequence[Part]
    picks: list[Pick]  # The dataset's episodes, in order.
    action_table: list[int]  # From stored action to ALE's id.
    legal_actions: list[int]
    source: dict[str, Any]


def list_part(part: Part) -> Listing:
    places, steps, actions, digest = [], [], set(), hashlib.sha256()
    for outline in part.scan():
        if not len(outline.actions):
            continue
        check_episode_length(len(outline.actions), f"an episode in {part.path}")
        used = np.unique(outline.actions)
        if (wrong := np.setdiff1d(used, range(ACTION_COUNT))).size:
            raise MhwaError(f"{part.path} has the action {wrong[0]}; Atari's go from 0 to 17")
        if not np.isfinite(outline.rewards).all():
            raise MhwaError(f"{part.path} has a reward that is not finite")
        places.append(outline.place)
        steps.append(len(outline.actions))
        actions.update(used.astype(int).tolist())
        digest.update(
            outline.actions.astype("u1").tobytes() + outline.rewards.astype("<f4").tobytes()
        )
    return Listing(places, steps, actions, digest.hexdigest())


def choose_parts(game: str, parts: Sequence[Part], options: ImportOptions) -> list[Part]:
    """Keep the runs that are drawn, and refuse parts that do not belong in one dataset."""
    first = parts[0]
    for part in parts:
        if (part.format, part.action_ids) != (first.format, first.action_ids):
            raise MhwaError(
                f"{first.path} and {part.path} hold {game} in different forms; import them apart"
            )
    runs = sorted({part.run for part in parts if part.run is not None})
    if options.runs and 0 < len(runs) < options.runs:
        note(f"{game} has only {len(runs)} of the {options.runs} runs asked for")
    if options.runs is None or len(runs) <= options.runs:
        return list(parts)
    generator = np.random.default_rng(derive_seed(options.seed, "runs", game))
    drawn = generator.choice(runs, options.runs, replace=False).tolist()
    return [part for part in parts if part.run in drawn]


def make_plan(
    game: str, parts: Sequence[Part], listings: Sequence[Listing], options: ImportOptions
) -> Plan:
    picks = [
        Pick(index, place, steps)
        for index, listing in enumerate(listings)
        for place, steps in zip(listing.places, listing.steps, strict=True)
    ]
    first = parts[0]
    if not picks:
        raise MhwaError(f"{first.path} holds no whole episode")
    if options.steps is not None:
        generator = np.random.default_rng(derive_seed(options.seed, "episodes", game))
        order = generator.permutation(len(picks))
        enough = np.searchsorted(np.cumsum([picks[i].steps for i in order]), options.steps) + 1
        picks = [picks[index] for index in sorted(order[:enough])]
        if (found := sum(pick.steps for pick in picks)) < options.steps:
            note(f"{game} has only {found:,} of the {options.steps:,} steps asked for")

    emulator = AtariGame(game, EnvConfig())
    emulator.reset(0)
    minimal, used = emulator.legal_actions, set().union(*(found.actions for found in listings))
    ids = options.action_ids or first.action_ids or _infer_action_ids(first, used, minimal)
    table = {"minimal": minimal, "full": emulator.full_actions, "ale": [*range(ACTION_COUNT)]}[ids]
    for part, listing in zip(parts, listings, strict=True):
        if max(listing.actions, default=0) >= len(table):
            raise MhwaError(
                f"{part.path} has the action {max(listing.actions)}, and {game} has only "
                f"{len(table)}; is it another game?"
            )
    played = {table[action] for action in used}
    legal = minimal if played <= set(minimal) else sorted({*emulator.full_actions, *played})

    rom = options.rom or first.rom
    if rom is None and emulator.game.old_rom_differs:
        raise MhwaError(
            f"{game} has two ROMs that play differently; say which {first.path} was recorded on "
            "with --rom current, or --rom old if it comes from DQN Replay"
        )
    shift = int(first.rewards_early) if options.reward_shift is None else options.reward_shift
    source = {
        "format": first.format,
        "rewards_clipped": first.from_dqn_replay,
        "reward_shift": shift,
        "action_ids": ids,
        "rom_md5": (rom == "old" and emulator.game.old_rom_md5) or emulator.rom_md5,
        "runs": sorted({part.run for part in parts if part.run is not None}),
        "sample": options.steps and {"steps": options.steps, "seed": options.seed},
        # Of actions and rewards, not of paths, so that a moved or repaired source still resumes.
        "contents": hashlib.sha256("".join(f.digest for f in listings).encode()).hexdigest()[:16],
    }
    return Plan(game, parts, picks, table, legal, source)


def _infer_action_ids(part: Part, used: set[int], minimal: list[int]) -> str:
    """Decide only where a single reading fits, or where both mean the same."""
    as_ids, as_indices = used <= set(minimal), max(used) < len(minimal)
    if as_ids and (not as_indices or all(minimal[action] == action for action in used)):
        return "ale"
    if as_indices and not as_ids:
        return "minimal"
    fit = "both as ALE's ids and" if as_ids else "neither as ALE's ids nor"
    raise MhwaError(
        f"the actions {sorted(used)} in {part.path} fit the game's {minimal} {fit} as indices; "
        "check the game, or say which with --action-ids ale or --action-ids minimal"
    )
