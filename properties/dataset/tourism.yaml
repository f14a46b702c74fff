# The tourism data of TTHM's authors, with the metrics of TTHM's paper.
metrics: [Precision, Recall, F1, NDCG]
topk: [5, 10]
valid_metric: NDCG@10
