title: Ablations of TTHM (tables 6 to 8 and figures 7 to 9 of its paper)
note: The paper averages 10 runs, which --seeds=10 gives, and its models have settings of its own.
ablation: true
settings: {metrics: [Precision, Recall, F1, NDCG], topk: [5, 10], valid_metric: NDCG@10}
entries:
  TTHM:
  all, concatenated: {model: TTHM, stack_sizes: []}
  categories and image: {model: TTHM, stack_sizes: [], modalities: [image]}
  categories and text: {model: TTHM, stack_sizes: [], modalities: [text]}
  categories only: {model: TTHM, stack_sizes: [], modalities: [none]}
