"""One of LightZero's UniZero configs as our settings."""

import json
from typing import Any

from easydict import EasyDict

from lzero_mhwa.config import Config
from lzero_mhwa.errors import MhwaError
from lzero_mhwa.quiet import quiet_imports
from lzero_mhwa.settings import load_config

_USUAL_STEPS = 100_000
_STEPS_PER_EPISODE = 100  # For `update_per_collect`, which counts rounds of unknown length.


def convert(main_config: EasyDict, create_config: EasyDict, max_env_step: int | None) -> Config:
    """The transformer keeps its width, depth and about its active parameters.

    `policy.mhwa` may hold settings of ours by dotted name, which have the last word.
    """
    with quiet_imports():
        from ding.utils import deep_merge_dicts
        from lzero.policy.unizero import UniZeroPolicy

    policy = deep_merge_dicts(UniZeroPolicy.default_config(), main_config.policy)
    model, world = policy.model, policy.model.world_model_cfg
    if model.continuous_action_space or policy.env_type == "board_games":
        raise MhwaError("unizero_mhwa needs a one-player task with discrete actions")
    envs, steps = policy.collector_env_num, max_env_step or _USUAL_STEPS
    ratio = (policy.update_per_collect or 0) / (envs * _STEPS_PER_EPISODE) or policy.replay_ratio
    frames = max(policy.num_unroll_steps, 2)
    history = min(world.context_length // 2, frames - 1)
    values = {
        "model.width": world.embed_dim,
        "model.heads": world.num_heads,
        "model.dropout": world.resid_pdrop,
        "model.worker_layers": world.num_layers,
        "model.worker_mlp_width": world.embed_dim,
        "model.manager_mlp_width": world.embed_dim * 4 // 3,
        "model.context_frames": frames,
        "plan.history": history,
        "plan.max_depth": frames - history,
        "plan.simulations": policy.num_simulations,
        "loss.discount": policy.discount_factor,
        "loss.td_steps": policy.td_steps,
        "train.batch_size": policy.batch_size,
        "train.micro_batch_size": policy.batch_size,
        "train.updates": max(round(steps * ratio), 1),
        "train.learning_rate": policy.learning_rate,
        "train.weight_decay": policy.weight_decay,
        "train.max_gradient_norm": policy.grad_clip_value,
        "online.steps": steps,
        "online.envs": envs,
        "online.capacity": policy.replay_buffer_size,
        "online.evaluation_episodes": min(policy.evaluator_env_num, 16),
        "unizero.norm": model.norm_type,
        "unizero.group_size": world.group_size,
        "unizero.target_rate": policy.target_update_theta,
        "unizero.entropy_weight": world.policy_entropy_weight,
        "unizero.noise_weight": policy.root_noise_weight,
        "unizero.noise_alpha": policy.root_dirichlet_alpha,
        "unizero.temperature": policy.fixed_temperature_value,
        "unizero.whole_episodes": policy.sample_type == "episode",
        **_task(main_config.env, create_config.env),
        **policy.get("mhwa", {}),
    }
    return load_config(["unizero"], [], values)


def _task(env: EasyDict, created: EasyDict) -> dict[str, Any]:
    """Atari and VisualMatch are played in our environments, and any other task in its own."""
    if created.type == "atari_lightzero":
        view = {
            "unizero.image_size": env.observation_shape[-1],
            "unizero.gray": env.get("gray_scale", True),
        }
        return {"games": [env.env_id], **view}
    if created.type == "memory_lightzero" and env.env_id == "visual_match":
        return {
            "unizero.task": "visual_match",
            "unizero.memory_length": env.max_frames.distractor,
            "plan.max_depth": 4,
        }
    if created.type == "cartpole_lightzero" and env.get("env_id", "CartPole-v0") == "CartPole-v0":
        return {"unizero.task": "cartpole"}
    return {"unizero.task": "other", "unizero.env": json.dumps({**env, **created}, default=str)}
