"""Typed settings, and the one source of their defaults, help texts and limits.

The defaults are the paper's `mhwa-77m`. Presets in `configs/` list only what differs.
"""

from dataclasses import dataclass, field
from typing import Any

from lzero_mhwa.constants import MAX_EPISODE_STEPS, STANDARD_EPISODE_STEPS


def setting(
    default: Any,
    help_text: str,
    *,
    within: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
    free: bool = False,
    movable: bool = False,
) -> Any:
    """Declare a setting. A resumed run may alter the `free` ones, and no others.

    A `movable` path may change too, since what it points to is checked by its hash.
    """
    limits = {"within": within, "choices": choices}
    metadata = {"help": help_text, **limits, "free": free, "movable": movable}
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


_SHARE = (0, 1)
_WEIGHT = (0, 1000)
_WIDTH = (1, 16384)
_UPDATES = (1, 10**9)


@dataclass
class DataConfig:
    paths: list[str] = setting([], "Datasets, or folders of them.", free=True)
    steps: int = setting(100_000, "Steps to record for each game.", within=(1, 10**9))
    policy: str = setting(
        "auto",
        "Who plays when recording; `auto` is scripted where a script exists, else random; "
        "`none` refuses a game without data.",
        choices=("auto", "scripted", "random", "none"),
    )
    epsilon: float = setting(0.01, "Share of random actions when an agent records.", within=_SHARE)
    limit: int = setting(
        0,
        "Use only this many steps of each game, from its last episodes; 0 is all.",
        within=(0, 10**9),
    )
    held_out_episodes: int = setting(
        4, "Last episodes of each dataset kept out of training (a fifth at most).", within=(0, 1000)
    )
    token_cache: str = setting(
        "", "Folder for tokens that runs share. Empty: inside the run folder.", free=True
    )


@dataclass
class EnvConfig:
    sticky_actions: float = setting(
        0.25, "Chance that an emulator frame repeats the previous action.", within=_SHARE
    )
    max_episode_steps: int = setting(
        STANDARD_EPISODE_STEPS, "Steps before a time-out.", within=(1, MAX_EPISODE_STEPS)
    )
    rom: str = setting(
        "data",
        "Play the ROM that the data was recorded on, or today's.",
        choices=("data", "current"),
    )
    rom_folder: str = setting("", "Where to look for the data's ROMs, by hash.", free=True)


@dataclass
class TokenizerConfig:
    kind: str = setting("vqvae", "Which tokenizer.", choices=("vqvae", "patch"))
    path: str = setting(
        "", "A fitted `tokenizer.safetensors` to use instead of fitting one.", movable=True
    )
    vocabulary: int = setting(2048, "Number of codes.", within=(2, 32768))
    fit_frames: int = setting(100_000, "Frames sampled for fitting.", within=(2, 10**6))
    updates: int = setting(20_000, "Gradient steps, or k-means rounds.", within=_UPDATES)
    batch_size: int = setting(32, "VQ-VAE: frames in a step.", within=(1, 4096))
    learning_rate: float = setting(3e-4, "VQ-VAE: Adam's step size.", within=_SHARE)
    channels: int = setting(64, "VQ-VAE: width of the convolutions (even).", within=(2, 1024))
    code_width: int = setting(512, "VQ-VAE: length of a code vector.", within=_WIDTH)
    motion_weight: float = setting(
        1.0, "VQ-VAE: weight of the error on changed pixels.", within=_WEIGHT
    )
    revive_every: int = setting(100, "VQ-VAE: steps before unused codes restart.", within=_UPDATES)


@dataclass
class BackboneConfig:
    width: int = setting(512, "Width of Manager and Worker.", within=_WIDTH)
    heads: int = setting(8, "Attention heads.", within=(1, 256))
    dropout: float = setting(0.1, "Dropout on embeddings, attention and branches.", within=(0, 0.9))
    manager_layers: int = setting(4, "Manager depth; 0 removes the Manager.", within=(0, 128))
    manager_mlp_width: int = setting(2048, "Manager's feed-forward width.", within=_WIDTH)
    stride: int = setting(4, "The Manager reads every k-th token.", within=(1, 36))
    stop_gradient: bool = setting(True, "Keep the Worker's losses out of the Manager.")
    worker_layers: int = setting(4, "Worker depth.", within=(1, 128))
    worker_mlp_width: int = setting(2048, "Width of an expert or dense layer.", within=(1, 65536))
    experts: int = setting(4, "Experts in a layer; 0 makes it dense.", within=(0, 256))
    chosen_experts: int = setting(2, "Experts that a token goes to.", within=(1, 256))
    routed: bool = setting(True, "False puts a dense layer of equal size in the experts' place.")
    gate_sees_token: bool = setting(True, "Route by the token as well as by the context.")


@dataclass
class ModelConfig(BackboneConfig):
    context_frames: int = setting(8, "Frames in a sequence.", within=(2, 1100))
    critic_width: int = setting(768, "Hidden width of a critic head.", within=_WIDTH)
    critic_heads: int = setting(1, "Critic heads; Q is their mean.", within=(1, 16))
    critic_dropout: float = setting(0.01, "Dropout in the critic.", within=(0, 0.9))
    atoms: int = setting(51, "Atoms of the return distribution.", within=(2, 1001))
    value_min: float = setting(-10.0, "Lowest atom.", within=(-1e6, 1e6))
    value_max: float = setting(30.0, "Highest atom.", within=(-1e6, 1e6))
    code_features: bool = setting(
        False, "Aid: add a linear map of the tokenizer's code vectors to token embeddings."
    )
    frame_summary_width: int = setting(
        0, "Aid: width of an MLP over a frame, added where Q is read; 0 is off.", within=(0, 16384)
    )
    local_head_width: int = setting(
        0,
        "Aid: width of a token head that also sees the patch's recent surroundings; 0 is off.",
        within=(0, 16384),
    )


@dataclass
class LossConfig:
    world_weight: float = setting(
        0.1, "Weight of the token, reward and end losses.", within=_WEIGHT
    )
    world_only_updates: int = setting(
        250_000, "First updates with world weight 1 and the critic off.", within=(0, 10**9)
    )
    skip_step_weight: float = setting(1.0, "Weight of the Manager's loss.", within=_WEIGHT)
    balance_weight: float = setting(0.1, "Weight of the expert balance loss.", within=_WEIGHT)
    whole_batch_balance: bool = setting(
        True, "When gradients accumulate, count the whole batch's experts in an extra pass."
    )
    cql_weight: float = setting(0.1, "Weight of the conservative penalty.", within=_WEIGHT)
    cql_temperature: float = setting(1.0, "The penalty is taken on Q / this.", within=(1e-4, 1000))
    advantage_scale: float = setting(
        0.0,
        "Weigh each step's penalty by exp(its advantage / this); 0 weighs all alike.",
        within=_WEIGHT,
    )
    discount: float = setting(0.99, "Discount per step.", within=_SHARE)
    td_steps: int = setting(1, "Rewards summed before bootstrapping.", within=(1, 1000))
    bootstrap_pass: bool = setting(
        False, "Bootstrap from a second pass over a later window, not from the same sequence."
    )
    scored_tokens: int = setting(
        0, "Tokens of a sequence sampled for the token loss; 0 scores all.", within=(0, 4096)
    )


@dataclass
class TrainConfig:
    updates: int = setting(875_000, "Optimizer steps.", within=_UPDATES)
    batch_size: int = setting(1024, "Sequences in a step.", within=(1, 65536))
    micro_batch_size: int = setting(
        32,
        "Sequences in one pass; larger batches accumulate gradients.",
        within=(1, 65536),
        free=True,
    )
    learning_rate: float = setting(1e-4, "AdamW's step size.", within=_SHARE)
    muon_learning_rate: float = setting(
        0.0, "Muon's step size on hidden matrices; 0 leaves them to AdamW.", within=_SHARE
    )
    warmup_updates: int = setting(0, "Steps of linear warm-up.", within=(0, 10**9))
    decay_share: float = setting(0.0, "Last share of training with linear decay.", within=_SHARE)
    weight_decay: float = setting(0.01, "Decoupled decay of hidden matrices.", within=_SHARE)
    max_gradient_norm: float = setting(1.0, "Gradient clipping.", within=(1e-6, 1e6))
    target_update_every: int = setting(1000, "Steps between target copies.", within=_UPDATES)
    log_every: int = setting(100, "Steps averaged into a point on the curves.", within=_UPDATES)
    checkpoint_seconds: float = setting(
        300.0, "Time between checkpoints.", within=(0, 10**6), free=True
    )


@dataclass
class EvalConfig:
    episodes: int = setting(16, "Episodes for each game.", within=(1, 10_000))
    protocol: str = setting(
        "sticky",
        "`sticky` plays by `env.*`; `jowa` has no sticky actions, epsilon 0.001 and 108,000 steps.",
        choices=("sticky", "jowa"),
    )
    planner: str = setting("greedy", "How actions are chosen.", choices=("greedy", "beam", "mcts"))
    drift_windows: int = setting(256, "Windows in the open-loop test.", within=(1, 4096))


@dataclass
class PlanConfig:
    history: int = setting(
        0, "Frames that the model sees when acting; 0 is as many as Q learnt on.", within=(0, 1100)
    )
    beam_width: int = setting(
        2, "Beam: actions tried at a node, and paths kept; 0 is each game's own.", within=(0, 18)
    )
    horizon: int = setting(2, "Beam: steps imagined.", within=(1, 64))
    regret_weight: float = setting(
        0.0, "Charge an imagined action this share of its gap to the best Q.", within=_WEIGHT
    )
    simulations: int = setting(20, "MCTS: nodes imagined for a decision.", within=(1, 1000))
    max_depth: int = setting(6, "MCTS: deepest step imagined.", within=(1, 64))
    branches: int = setting(18, "MCTS: best actions by Q that a node considers.", within=(1, 18))
    temperature: float = setting(1.0, "MCTS: the prior is softmax(Q / this).", within=(1e-4, 1000))
    siblings: int = setting(
        1,
        "MCTS: children imagined in one pass. It changes only the speed.",
        within=(1, 18),
        free=True,
    )
    draft: bool = setting(True, "Decode by draft and verify instead of one by one.", free=True)


@dataclass
class FinetuneConfig:
    source: str = setting(
        "", "The finished run whose model and tokenizer this one starts from.", movable=True
    )
    tokenizer: str = setting(
        "auto",
        "`auto` adapts the tokenizer if the game is new and it loses much of what moves.",
        choices=("auto", "keep", "adapt"),
    )
    imagined_share: float = setting(
        0.0, "Share of each batch that ends in imagined steps. JOWA's is 0.5.", within=(0, 0.9)
    )
    imagine_after: float = setting(0.4, "Share of training before imagining starts.", within=_SHARE)


@dataclass
class OnlineConfig:
    steps: int = setting(0, "Steps to play while training; 0 is offline.", within=(0, 10**9))
    envs: int = setting(8, "Episodes that a collector plays at once.", within=(1, 256))
    planner: str = setting("greedy", "How the collector acts.", choices=("greedy", "beam", "mcts"))
    epsilon: float = setting(0.05, "Share of random actions when collecting.", within=_SHARE)
    offline_share: float = setting(0.5, "Share of each batch from the offline data.", within=_SHARE)
    capacity: int = setting(1_000_000, "Newest steps that the buffer keeps.", within=(1, 10**8))
    evaluations: int = setting(4, "Progress checks after the first; 0 is none.", within=(0, 10_000))
    evaluation_episodes: int = setting(4, "Episodes in a progress check.", within=(1, 16))
    evaluation_steps: int = setting(5000, "Step cap in a progress check.", within=(1, 27_000))
    collectors: int = setting(
        0, "Collector processes beside the learner; 0 is serial.", within=(0, 64), free=True
    )


@dataclass
class UniZeroConfig:
    task: str = setting(
        "atari",
        "What to learn; `atari` plays `games`.",
        choices=("atari", "cartpole", "visual_match", "other"),
    )
    env: str = setting("", "For `other`: the config of a LightZero environment, as JSON.")
    memory_length: int = setting(60, "VisualMatch: steps between cue and doors.", within=(0, 1000))
    image_size: int = setting(64, "Atari: side of the image (64, 84 or 96).", within=(64, 96))
    gray: bool = setting(False, "Atari: gray images instead of RGB.")
    norm: str = setting("bn", "The encoder's normalisation.", choices=("bn", "ln"))
    group_size: int = setting(8, "Numbers in a SimNorm group.", within=(2, 1024))
    support: int = setting(50, "Values and rewards have bins from -this to this.", within=(1, 1000))
    whole_episodes: bool = setting(False, "Train on windows that start where episodes do.")
    latent_weight: float = setting(10.0, "Weight of the next-latent loss.", within=_WEIGHT)
    value_weight: float = setting(0.5, "Weight of the value loss.", within=_WEIGHT)
    entropy_weight: float = setting(1e-4, "Bonus for the policy's entropy.", within=_WEIGHT)
    target_rate: float = setting(0.05, "How far the target follows in an update.", within=_SHARE)
    noise_weight: float = setting(0.25, "Share of noise in the collector's prior.", within=_SHARE)
    noise_alpha: float = setting(0.3, "That noise's Dirichlet parameter.", within=(1e-3, 1000))
    temperature: float = setting(
        0.25, "The collector draws by visits^(1 / this).", within=(0.01, 1000)
    )


@dataclass
class Config:
    preset: str = setting("mhwa-77m", "The presets that these settings started from.", free=True)
    algorithm: str = setting("mhwa", "Which policy.", choices=("mhwa", "unizero_mhwa"))
    seed: int = setting(0, "Seed of recording, training and evaluation.", within=(0, 2**32 - 1))
    games: list[str] = setting([], "Games to train on. Empty: those of the data, or Boxing.")
    device: str = setting(
        "auto", "`auto` takes CUDA when present.", choices=("auto", "cpu", "cuda"), free=True
    )
    precision: str = setting(
        "auto", "`auto` takes bf16 where it is fast.", choices=("auto", "fp32", "bf16")
    )
    compile: bool = setting(
        False, "Compile the layers for training; on CUDA, also decode by CUDA graphs.", free=True
    )
    data: DataConfig = field(default_factory=DataConfig)
    env: EnvConfig = field(default_factory=EnvConfig)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    plan: PlanConfig = field(default_factory=PlanConfig)
    finetune: FinetuneConfig = field(default_factory=FinetuneConfig)
    online: OnlineConfig = field(default_factory=OnlineConfig)
    unizero: UniZeroConfig = field(default_factory=UniZeroConfig)

    @property
    def plays_atari(self) -> bool:
        return self.algorithm == "mhwa" or self.unizero.task == "atari"

    @property
    def tasks(self) -> list[str]:
        """The names under which results are stored."""
        names = {"cartpole": "CartPole", "visual_match": "VisualMatch", "other": "Task"}
        return self.games if self.plays_atari else [names[self.unizero.task]]

    @property
    def acting_frames(self) -> int:
        """`plan.history`, or else the longest history on which the critic is trained.

        When it bootstraps from its own sequence, the last frame has no successor there.
        """
        trained = self.model.context_frames - (0 if self.loss.bootstrap_pass else 1)
        return self.plan.history or trained
