"""The HTTP service behind `recbole-mm serve`. It makes no list itself: a `Recommender` does."""

# prometheus_client reads this when it is imported. If it names a folder, workers keep their metrics there.
METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
