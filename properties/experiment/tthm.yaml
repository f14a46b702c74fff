title: TTHM and its baselines (tables 3 to 5 of its paper)
note: As in the paper, every model is trained with Adam and no search. Each has its default settings.
seeds: 10
settings: {metrics: [Precision, Recall, F1, NDCG], topk: [5, 10], valid_metric: NDCG@10}
entries:
  TTHM:
  BPR:
  NCF:
  HERec:
  MoHINRec:
  ATTR:
  TMFUN:
  SGFD:
