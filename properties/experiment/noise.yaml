title: Robustness to wrong content
sweep: {noise_share: [0.0, 0.1, 0.3, 0.5]}
entries:
  UGTPlus:
  SMORE:
  FREEDOM:
  LightGCN:
