"""verl's FSDP engine with our additions, most of which skip work that cannot change an update, if the batch asks."""

import json
import math
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from verl.single_controller.base.decorator import Dispatch, register
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id, get_device_name
from verl.utils.fsdp_utils import offload_fsdp_model_to_cpu
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead
from verl.workers.engine_workers import ActorRolloutRefWorker
from verl.workers.rollout.base import _ROLLOUT_REGISTRY

from tandem_rlvr.models.families import LINEAR, is_for_vision
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.stack import rendezvous
from tandem_rlvr.training.backend.batch import IS_PADDING, TEACHER_PROMPT
from tandem_rlvr.training.backend.job import settings_and_recipe
from tandem_rlvr.training.backend.worker import linear_attention, lora, packed_attention
from tandem_rlvr.training.backend.worker.logprobs import TokenScores
from tandem_rlvr.training.backend.worker.teacher import DISTILL_LOSS, Teacher, TeacherStates
from tandem_rlvr.training.backend.worker.weighted_loss import with_weights
from tandem_rlvr.training.progress import health

TOKEN_WEIGHTS = "tandem_token_weights"  # as JSON, since verl would spread a list over the rows
SKIP_ZERO_ADVANTAGE = "tandem_skip_zero_advantage"
HEAD_ON_MASK_ONLY = "tandem_head_on_mask_only"
ATTEND_PER_SEQUENCE = "tandem_attend_per_sequence"
SHARE_PREFIXES = "tandem_share_prefixes"
LOGPROBS_IN_BLOCKS = "tandem_logprobs_in_blocks"
FORWARD_SAVINGS = (ATTEND_PER_SEQUENCE, SHARE_PREFIXES, HEAD_ON_MASK_ONLY, LOGPROBS_IN_BLOCKS)
BANNED_LOGIT = -1e4  # its probability is exactly 0, while minus infinity would make the entropy NaN


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cuda", vendor="tandem")
class PolicyEngine(FSDPEngineWithLMHead):
    _head_positions: torch.Tensor | None = None  # of the micro-batch in hand, within its packed tokens
    _packed_length = 0
    teacher: Teacher | None = None
    _lesson: TeacherStates | None = None

    def initialize(self) -> None:
        torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention compiles anew for every sequence length
        super().initialize()

    @cached_property
    def known_ids(self) -> int:
        """The number of tokens that the tokenizer has. The model's output layer may be wider."""
        return len(self.model_config.tokenizer)

    def _merged_lora_per_tensor_param(self) -> Any:
        """Yield the weights with their adapters merged.

        verl rounds them to bfloat16, which is wrong for a float32 engine.
        """
        if self._autocast_dtype == torch.bfloat16 or self._uses_fsdp2_cpu_offload_policy:
            yield from super()._merged_lora_per_tensor_param()
            return
        yield from lora.merged_weights(self.module)
        if self._is_offload_param:
            offload_fsdp_model_to_cpu(self.module)

    @cached_property
    def _has_linear_attention(self) -> bool:
        return LINEAR in getattr(self.model_config.hf_config.get_text_config(), "layer_types", ())

    def _build_module(self) -> Any:
        module = super()._build_module()
        if self._has_linear_attention:
            linear_attention.mend(module, self.model_config.use_fused_kernels)
        return _with_frozen_vision(module)

    def _build_lora_module(self, module: Any) -> Any:
        torch.manual_seed(self.engine_config.seed)
        return _with_frozen_vision(super()._build_lora_module(module))

    def save_checkpoint(self, local_path: str, *arguments: Any, **keywords: Any) -> None:
        super().save_checkpoint(local_path, *arguments, **keywords)
        if self.model_config.lora_rank:
            if self.is_param_offload_enabled:
                self.to(get_device_name(), optimizer=False, grad=False)
            lora.save_merged(self.module, Path(local_path, "huggingface"))
            if self.is_param_offload_enabled:
                self.to("cpu", optimizer=False, grad=False)

    def forward_backward_batch(self, data: Any, loss_function: Callable[..., Any], forward_only: bool = False) -> Any:
        if not forward_only and (weights := json.loads(tu.get_non_tensor_data(data, TOKEN_WEIGHTS, "[]"))):
            loss_function = with_weights(loss_function, weights)
        if not forward_only and IS_PADDING in data:  # a mean over sequences divides by this
            rows = sum(not flag for flag in data[IS_PADDING].unbind())
            tu.assign_non_tensor(data, global_batch_size=int(self._across_ranks(rows, torch.distributed.ReduceOp.SUM)))
        if forward_only or not tu.get_non_tensor_data(data, SKIP_ZERO_ADVANTAGE, False):
            return super().forward_backward_batch(data, loss_function, forward_only)
        all_tokens = self._across_ranks(float(data["loss_mask"].sum()), torch.distributed.ReduceOp.SUM)
        idle = [not row.any() for row in data["advantages"].unbind()]
        # Ranks must make equally many passes, and at least one: AdamW moves on a zero gradient but not on none.
        count = int(self._across_ranks(max(1, idle.count(False)), torch.distributed.ReduceOp.MAX))
        kept = sorted(sorted(range(len(idle)), key=idle.__getitem__)[:count])

        def loss_over_all_tokens(data: Any, **arguments: Any) -> Any:
            tu.assign_non_tensor(data, batch_num_tokens=all_tokens)
            return loss_function(data=data, **arguments)

        return super().forward_backward_batch(tu.index_select_tensor_dict(data, kept), loss_over_all_tokens)

    def forward_step(self, micro_batch: Any, loss_function: Callable[..., Any], forward_only: bool) -> Any:
        if forward_only or not self.teacher or TEACHER_PROMPT not in micro_batch:
            return super().forward_step(micro_batch, loss_function, forward_only)
        micro_batch, most = micro_batch.to(get_device_id()), torch.distributed.ReduceOp.MAX
        self._lesson = self.teacher.read(micro_batch, lambda passes: int(self._across_ranks(passes, most)))
        return super().forward_step(micro_batch, self.teacher.added_to(loss_function), forward_only)

    def autocast(self) -> torch.autocast:
        """Return the autocast context that verl's `forward_step` uses."""
        return torch.autocast(get_device_name(), self._autocast_dtype, enabled=self._autocast_dtype != torch.float32)

    def inputs_for(
        self, sequences: Sequence[torch.Tensor], masks: Sequence[torch.Tensor], like: Any
    ) -> tuple[dict[str, Any], torch.Tensor]:
        """Return the model's inputs, laid out as those of the micro-batch `like`, and which outputs predict the masks'
        tokens.
        """
        positions = [torch.arange(len(each), device=each.device) for each in sequences]
        fields = {"input_ids": sequences, "position_ids": positions, "response_mask": masks}
        nested = {name: torch.nested.as_nested_tensor(list(rows), layout=torch.jagged) for name, rows in fields.items()}
        flags = {flag: tu.get_non_tensor_data(like, flag, False) for flag in FORWARD_SAVINGS}
        inputs, _ = self.prepare_model_inputs(tu.get_tensordict(nested, flags | {"temperature": 1.0}))
        return inputs, self._outputs_for(nested["input_ids"].offsets(), masks)

    def _outputs_for(self, offsets: torch.Tensor, masks: Sequence[torch.Tensor]) -> torch.Tensor:
        assert self._head_positions is not None
        return torch.searchsorted(self._head_positions, _predicting_positions(offsets, masks))

    def optimizer_step(self) -> float:
        """Take an optimizer step, and stop the run if a gradient or a weight is not finite.

        verl would skip it and train on.
        """
        norm = super().optimizer_step()
        if self.scaler is None and not math.isfinite(norm):
            raise health.not_finite("A gradient")
        with torch.no_grad():
            total = sum(weight.to_local().sum() for weight in self.module.parameters() if weight.requires_grad)
        if not math.isfinite(self._across_ranks(float(total), torch.distributed.ReduceOp.SUM)):
            raise health.not_finite("A weight")
        return norm

    def _across_ranks(self, value: float, operation: Any) -> float:
        shared = torch.tensor(value, dtype=torch.float64, device=get_device_id())
        torch.distributed.all_reduce(shared, op=operation, group=self.get_data_parallel_group())
        return float(shared)

    def prepare_model_inputs(self, micro_batch: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        inputs, output_arguments = super().prepare_model_inputs(micro_batch)
        repacked = self.use_ulysses_sp or self.pad_to_length or self.engine_config.use_fused_kernels
        per_sequence, lean_head = (
            self.use_remove_padding and not repacked and tu.get_non_tensor_data(micro_batch, flag, False)
            for flag in (ATTEND_PER_SEQUENCE, HEAD_ON_MASK_ONLY)
        )
        offsets, config = micro_batch["input_ids"].offsets(), self.module.config.get_text_config()
        self._head_positions = None
        if lean_head:  # position 0 keeps the head in the graph if no other does
            predicting = _predicting_positions(offsets, micro_batch["response_mask"].unbind())
            self._head_positions = torch.cat([offsets[:1], predicting]).unique()
            self._packed_length = int(offsets[-1])
            inputs["logits_to_keep"] = self._head_positions
            for name in ("input_ids_rmpad_rolled", "temperature_rmpad"):
                output_arguments[name] = output_arguments[name][self._head_positions]
        if config._attn_implementation in ("sdpa", packed_attention.NAME) and not self._has_linear_attention:
            config._attn_implementation = packed_attention.NAME if per_sequence else "sdpa"
            if per_sequence:
                lengths, shares = offsets.diff().tolist(), tu.get_non_tensor_data(micro_batch, SHARE_PREFIXES, False)
                width = config.hidden_size
                inputs |= packed_attention.laid_out(inputs, lengths, width) if shares else {"layout": lengths}
        return inputs, output_arguments

    def prepare_model_outputs(
        self, output: Any, output_args: dict[str, Any], micro_batch: Any, logits_processor_func: Any
    ) -> dict[str, Any]:
        def asks(flag: str) -> bool:
            return tu.get_non_tensor_data(micro_batch, flag, False)

        if not self.engine_config.use_fused_kernels:  # which make no logits
            # The engines never sample an id past the tokenizer's end. A probability of 0 has no gradient to record.
            output.logits.detach()[..., self.known_ids :] = BANNED_LOGIT
        has_packed_logits = self.use_remove_padding and not self.engine_config.use_fused_kernels
        if not (asks(LOGPROBS_IN_BLOCKS) and has_packed_logits) or asks("calculate_sum_pi_squared"):
            return super().prepare_model_outputs(output, output_args, micro_batch, logits_processor_func)
        labels, temperatures = output_args["input_ids_rmpad_rolled"], output_args["temperature_rmpad"]
        logits, offsets, padding = output.logits.squeeze(0), micro_batch["input_ids"].offsets(), output_args["pad_size"]
        lesson, self._lesson = self._lesson, None
        if self.teacher and lesson:
            top_k = min(self.teacher.settings.tandem.distill_top_k or 0, self.known_ids)
            labels = torch.cat([labels[:, None], logits.detach().topk(top_k, sorted=False).indices], dim=1)
        chosen, entropy = TokenScores.apply(logits, labels, temperatures, asks("calculate_entropy"))
        scores = {"log_probs": chosen} | ({"entropy": entropy} if asks("calculate_entropy") else {})
        if self.teacher and lesson:
            taught = self._outputs_for(offsets, lesson.masks)
            losses = self.teacher.losses(chosen[taught, 1:], lesson.logprobs(labels[taught, 1:], temperatures[taught]))
            scores |= {
                "log_probs": chosen[:, 0],
                DISTILL_LOSS: chosen.new_zeros(len(chosen)).index_put((taught,), losses),
            }
        return {
            name: torch.nested.nested_tensor_from_jagged(self._gather_and_unpad_packed(values, padding), offsets)
            for name, values in scores.items()
        }

    def _gather_and_unpad_packed(self, values: torch.Tensor, pad_size: int) -> torch.Tensor:
        """Put a per-token output back into the packed layout, with zeros where the output layer was skipped."""
        if self._head_positions is None:
            return super()._gather_and_unpad_packed(values, pad_size)
        return values.new_zeros(self._packed_length).index_put((self._head_positions,), values)


def _with_frozen_vision(module: Any) -> Any:
    """Freeze a vision tower. It gets no gradient from text, and weight decay alone would wear it down."""
    for name, weight in module.named_parameters():
        if is_for_vision(name):
            weight.requires_grad_(False)
    return module


def _predicting_positions(offsets: torch.Tensor, masks: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return the packed positions whose outputs predict the masks' tokens, each of which is the position before its
    token.
    """
    rows = zip(offsets[1:], masks, strict=True)
    return torch.cat([end - len(mask) - 1 + mask.nonzero().view(-1) for end, mask in rows])


class PolicyWorker(ActorRolloutRefWorker):
    """verl's worker.

    Since the class is defined here, each worker process imports this module, and registers its engine.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        if os.environ["RANK"] == "0":
            self._rendezvous = rendezvous.open_on_loopback(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        super().__init__(*arguments, **keywords)
        _ROLLOUT_REGISTRY["vllm", "async"] = "tandem_rlvr.training.backend.worker.sender.Sender"

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def sent_checksums(self) -> dict[str, int]:
        return self.rollout.checksums.by_part()

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def appoint_teacher(self, run_path: str) -> None:
        settings, recipe = settings_and_recipe(RunFolder(Path(run_path)))
        assert recipe.token_loss
        self.actor.engine.teacher = Teacher(self.ref.engine, recipe.token_loss, settings)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def require_teacher_intact(self) -> None:
        self.actor.engine.teacher.require_intact()
