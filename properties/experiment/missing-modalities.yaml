title: Robustness to missing content
sweep: {missing_share: [0.0, 0.2, 0.5, 0.8]}
entries:
  UGTPlus:
  SMORE:
  FREEDOM:
  LightGCN:
