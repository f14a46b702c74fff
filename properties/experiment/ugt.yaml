title: UGT and its baselines (table 2 of its paper)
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
