"""The GPU-hours of an evaluation, estimated for H100s as a run's are. docs/PERFORMANCE.md has the method."""

from statistics import fmean

from tandem_rlvr.engines.local import OWN_GPU_SHARE, REQUESTS_PER_GPU
from tandem_rlvr.evaluation.all_phases import AllPhases
from tandem_rlvr.evaluation.plan import Plan
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.stack import hardware
from tandem_rlvr.training.launch import pace
from tandem_rlvr.training.launch.fit import USUAL_GPU
from tandem_rlvr.training.launch.footprint import ENGINE_WORKSPACE

ESTIMATED_PHASES = {"solo", "handoff", "legibility", "takeover"}  # The others' cost depends on what is answered.


def gpu_hours(evaluation: AllPhases) -> float | None:
    """Estimate the GPU-hours, if every response fills its budget.

    Return None on a CPU, or if a phase has no estimate.
    """
    if hardware.device() == "cpu" or not {phase.name for phase in evaluation.phases} <= ESTIMATED_PHASES:
        return None
    model = evaluation.request.target.model
    plan, shape = Plan.make(evaluation.request.selection, model), Shape.of(model)
    responses = len(plan.keys)
    prompt, budget = fmean(len(item.prompt_ids) for item in plan.items), plan.sampling.max_tokens

    def sampling_seconds(models: int) -> float:
        """Return the time of one sampling phase. A team counts as two models of the senior's size on each GPU."""
        room = OWN_GPU_SHARE * USUAL_GPU.memory_bytes - ENGINE_WORKSPACE - models * pace.BFLOAT16 * shape.parameters
        cached = room / (models * pace.BFLOAT16 * shape.cache_for(prompt + budget))
        at_once = max(1, min(responses, cached, REQUESTS_PER_GPU))
        a_step = pace.decoding_step_seconds([shape] * models, at_once, prompt + budget / 2, eager=False)
        return responses / at_once * budget * a_step

    reading = responses * (prompt + budget) * shape.active_parameters / pace.FORWARD_RATE
    by_phase = {"solo": sampling_seconds(1), "handoff": sampling_seconds(2), "legibility": reading}
    by_phase["takeover"] = by_phase["solo"]  # By default its junior writes no more tokens than solo has.
    return sum(by_phase[phase.name] for phase, _ in evaluation.jobs) / 3600
