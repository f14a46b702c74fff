title: UGT and its baselines (table 2 of its paper)
note: >-
  Unlike in the paper, the models are not tuned by a grid search on each dataset, and training stops on validation
  Recall@20 after each model's stopping_step, where the paper waits 50 epochs on the validation loss.
settings: {mask_at_test: train}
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
