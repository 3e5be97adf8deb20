"""A loss in which tokens count with a weight. verl casts its mask to bool, so that cannot carry one."""

from collections.abc import Callable, Sequence
from typing import Any

from verl.utils.metric import AggregationType, Metric

from tandem_rlvr.training.backend.batch import mask_of_weight


def with_weights(loss_function: Callable[..., Any], weights: Sequence[float]) -> Callable[..., Any]:
    """Return a loss function that applies verl's to the tokens of each weight in turn, and adds up the weighted
    results.
    """

    def weighted(data: Any, **arguments: Any) -> Any:
        masks = (data[mask_of_weight(position)] for position in range(len(weights)))
        losses, metrics = zip(
            *(loss_function(data=data.copy().set("response_mask", mask), **arguments) for mask in masks), strict=True
        )
        sums = {
            name: Metric(
                AggregationType.SUM, sum(w * each[name].aggregate() for w, each in zip(weights, metrics, strict=True))
            )
            for name, metric in metrics[0].items()
            if isinstance(metric, Metric) and metric.aggregation == AggregationType.SUM
        }
        return sum(weight * loss for weight, loss in zip(weights, losses, strict=True)), metrics[0] | sums

    return weighted
