"""Adds F1@k to RecBole's metrics."""

from typing import Any

from recbole_mm.plugin.hooks import after_import


@after_import("recbole.evaluator.register")
def _add_f1(register: Any) -> None:
    import numpy as np
    from recbole.evaluator.base_metric import TopkMetric

    class F1(TopkMetric):
        """The harmonic mean of each user's precision and recall, averaged over users."""

        def calculate_metric(self, dataobject: Any) -> dict[str, float]:
            return self.topk_result("f1", self.metric_info(*self.used_info(dataobject)))

        def metric_info(self, pos_index: np.ndarray, pos_len: np.ndarray) -> np.ndarray:
            return 2 * pos_index.cumsum(axis=1) / (np.arange(1, pos_index.shape[1] + 1) + pos_len[:, None])

    register.metrics_dict["f1"] = F1
    register.metric_types["f1"], register.metric_information["f1"] = F1.metric_type, F1.metric_need
