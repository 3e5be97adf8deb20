"""A loss in which the junior's tokens count with a weight. verl's mask is true or false, and cannot carry one."""

from collections.abc import Callable
from typing import Any

from verl.utils.metric import AggregationType, Metric

SENIOR_MASK, JUNIOR_MASK = "tandem_senior_mask", "tandem_junior_mask"


def with_junior_weight(loss_function: Callable[..., Any], weight: float) -> Callable[..., Any]:
    """verl's loss over each author's tokens in turn. Both divide by the sum of all weights, which `loss_mask` holds."""

    def weighted(data: Any, **arguments: Any) -> Any:
        (senior_loss, metrics), (junior_loss, junior_metrics) = (
            loss_function(data=data.copy().set("response_mask", data[mask]), **arguments)
            for mask in (SENIOR_MASK, JUNIOR_MASK)
        )
        for name, metric in metrics.items():
            if isinstance(metric, Metric) and metric.aggregation == AggregationType.SUM:
                total = metric.aggregate() + weight * junior_metrics[name].aggregate()
                metrics[name] = Metric(AggregationType.SUM, total)
        return senior_loss + weight * junior_loss, metrics

    return weighted
