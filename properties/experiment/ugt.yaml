title: UGT and its baselines (table 2 of its paper)
note: >-
  The split, the metrics and the tests are the paper's. It gives the grid of UGT alone, and does not define its validation
  loss, which here is BPR for every model.
trials: all
settings: {mask_at_test: train, embedding_size: 64, stop_on: loss, stopping_step: 49, eval_step: 1, epochs: 1000}
entries:
  UGT:
  LightGCN:
  VBPR:
  MMGCN:
  MMGCL:
  SLMRec:
  LATTICE:
  BM3:
  FREEDOM:
  LightGT:
  PMGT:
