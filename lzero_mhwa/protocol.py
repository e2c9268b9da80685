"""The rules under which a score is obtained."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lzero_mhwa.config import Config, EnvConfig
from lzero_mhwa.constants import MAX_EPISODE_STEPS

_JOWA_EPSILON = 0.001


@dataclass(frozen=True)
class Protocol:
    name: str
    env: EnvConfig
    epsilon: float = 0.0  # The chance of a random legal action.

    @classmethod
    def of(cls, config: Config) -> "Protocol":
        env, usual = config.env, EnvConfig()
        if not config.plays_atari:
            return cls("native", replace(env, sticky_actions=0.0))
        if config.eval.protocol == "sticky":
            return cls(_name_for(env.sticky_actions), env)
        steps = env.max_episode_steps
        steps = MAX_EPISODE_STEPS if steps == usual.max_episode_steps else steps
        return cls("jowa", replace(env, sticky_actions=0.0, max_episode_steps=steps), _JOWA_EPSILON)

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "Protocol":
        """Results of release 0.1 have no name and no epsilon."""
        env = EnvConfig(stored["sticky_actions"], stored["max_episode_steps"])
        return cls(
            stored.get("name", _name_for(env.sticky_actions)), env, stored.get("epsilon", 0.0)
        )

    def stored(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "sticky_actions": self.env.sticky_actions,
            "max_episode_steps": self.env.max_episode_steps,
            "epsilon": self.epsilon,
        }

    def __str__(self) -> str:
        if self.name == "native":
            return f"the task's own rules, up to {self.env.max_episode_steps:,} steps"
        epsilon = f", epsilon {self.epsilon:g}" if self.epsilon else ""
        return (
            f"{self.name} protocol: sticky actions {self.env.sticky_actions:g}{epsilon}, "
            f"up to {self.env.max_episode_steps:,} steps"
        )


def _name_for(sticky_actions: float) -> str:
    return "sticky" if sticky_actions == EnvConfig().sticky_actions else "custom"
