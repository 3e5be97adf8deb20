"""Attention over packed sequences without flash-attn: each sequence by itself, or all as one tree of shared prefixes.

Transformers' sdpa gives the whole pack one mask, and pays for every pair of tokens, even of different sequences.
"""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from tandem_rlvr.models.update import tree_pays

NAME = "tandem_packed"


@dataclass(frozen=True)
class PrefixTree:
    """A micro-batch as a tree of prefixes.

    Tokens that follow the same tokens have the same hidden states, and share a node.
    """

    node_of: torch.Tensor  # for each packed token
    token_of: torch.Tensor  # for each node, the first packed token that it stands for
    visible: torch.Tensor  # nodes x nodes: each node's ancestors, and itself

    @classmethod
    def of(cls, sequences: list[list[int]], width: int, device: Any) -> "PrefixTree | None":
        """Return the tree of these sequences, or None if it would be too large or save a model of this width no
        work.
        """
        tokens = sum(map(len, sequences))
        nodes: dict[tuple[int, int], int] = {}  # by parent and token id
        node_of: list[int] = []
        token_of: list[int] = []
        for sequence in sequences:
            node = -1
            for token_id in sequence:
                node = nodes.setdefault((node, token_id), len(nodes))
                if node == len(token_of):
                    token_of.append(len(node_of))
                node_of.append(node)
            if not tree_pays(len(nodes), tokens, width):
                return None
        visible = torch.eye(len(nodes), dtype=torch.bool)
        for (parent, _), node in nodes.items():
            if parent >= 0:
                visible[node] |= visible[parent]
        return cls(torch.tensor(node_of, device=device), torch.tensor(token_of, device=device), visible.to(device))


def laid_out(inputs: dict[str, Any], lengths: list[int], width: int) -> dict[str, Any]:
    """Return the changes that lay out a model's packed inputs for this attention.

    The logits keep their packed order.
    """
    ids = inputs["input_ids"]
    tree = PrefixTree.of([sequence.tolist() for sequence in ids[0].split(lengths)], width, ids.device)
    if tree is None:
        return {"layout": lengths}
    scored = tree.node_of[inputs.get("logits_to_keep", slice(None))]
    needed = tree.visible[scored.unique()].any(dim=0)  # nothing scored sees the rest, such as a junior's last turn
    return {
        "layout": tree.visible[needed][:, needed],
        "input_ids": ids[:, tree.token_of[needed]],
        "position_ids": inputs["position_ids"][..., tree.token_of[needed]],
        "logits_to_keep": needed.cumsum(dim=0)[scored] - 1,
    }


def packed_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    layout: torch.Tensor | list[int],
    sliding_window: int | None = None,
    **arguments: Any,
) -> tuple[torch.Tensor, None]:
    """Attend within a pack.

    `layout` is either the mask of what each node of a tree can see, or the sequences' lengths. In a layer with a
    window, a token sees only so many tokens, with itself.
    """
    if isinstance(layout, torch.Tensor):
        visible = layout & _is_near(layout.sum(dim=1), sliding_window) if sliding_window else layout
        return sdpa_attention_forward(module, query, key, value, visible[None, None], **arguments)
    outputs = []
    for length, *states in zip(layout, *(each.split(layout, dim=2) for each in (query, key, value)), strict=True):
        mask = None
        if sliding_window and length > sliding_window:
            mask = _is_near(torch.arange(length, device=query.device), sliding_window).tril()[None, None]
        outputs.append(sdpa_attention_forward(module, *states, mask, **arguments)[0])
    return torch.cat(outputs, dim=1), None


def _is_near(positions: torch.Tensor, window: int) -> torch.Tensor:
    """Return, for each pair of a query and a key, whether the key lies less than a window before the query."""
    return positions[None, :] > (positions - window)[:, None]


AttentionInterface.register(NAME, packed_attention)
