"""Carrying a trained model's weights over to another game, and to an adapted tokenizer."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lzero_mhwa.model.embedding import CODE_FEATURES, with_half_norms
from lzero_mhwa.model.mhwa import Mhwa
from lzero_mhwa.tokenizer.base import Tokenizer
from lzero_mhwa.trained import Trained

# The tensors that have a row for each code.
_BY_CODE = ("embedding.token.", "token_head.2.", "token_head.bias", "skip_step_head.2.")


@torch.no_grad()
def inherit_weights(model: Mhwa, tokenizer: Tokenizer, parent: Trained) -> None:
    """A new game starts as the mean of the known ones, and a new code as the one it came from."""
    state = dict(parent.model.state_dict())
    known, table = parent.model.games, state["embedding.game.weight"]
    rows = [table[known.index(game)] if game in known else table.mean(0) for game in model.games]
    state["embedding.game.weight"] = torch.stack(rows)
    if tokenizer.fingerprint() != parent.tokenizer.fingerprint():
        ancestors = tokenizer.ancestors(parent.tokenizer)
        state |= {name: state[name][ancestors] for name in state if name.startswith(_BY_CODE)}
        if len(model.codes):
            vectors = parent.tokenizer.code_vectors, tokenizer.code_vectors
            state["codes"] = _describe_alike(state["codes"], *vectors)
    model.load_state_dict(state)


def _describe_alike(described: Tensor, old_vectors: Tensor, new_vectors: Tensor) -> Tensor:
    """Describe new code vectors on the old ones' axes, which the model's weights are tied to."""
    old, new = (vectors.cpu().double() for vectors in (old_vectors, new_vectors))
    features = described[:, :CODE_FEATURES].cpu().double()
    # The description is linear in the centred vectors, so least squares recovers it exactly.
    axes = torch.linalg.lstsq(old - old.mean(0), features, driver="gelsd").solution
    return with_half_norms(F.linear(new - old.mean(0), axes.T))
