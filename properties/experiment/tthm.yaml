title: TTHM and its baselines (tables 3 to 5 of its paper)
note: The paper averages 10 runs, which --seeds=10 gives, and its models have settings of its own.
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
