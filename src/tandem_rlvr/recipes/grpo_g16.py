"""The control with groups of 16, which matches tandem's two forward passes for each token."""

from tandem_rlvr.recipes import grpo

roles, episode, check = grpo.roles, grpo.episode, grpo.check
defaults = {"actor_rollout_ref.rollout.n": 16}
