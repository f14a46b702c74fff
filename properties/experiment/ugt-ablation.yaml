title: Ablations of UGT (table 3 of its paper)
ablation: true
settings: {mask_at_test: train}
entries:
  UGT:
  w/o attentive fusion: {model: UGT, attentive_fusion: false}
  w/o unified GNN: {model: UGT, unified_gnn: false}
  w/o transformer: {model: UGT, use_transformer: false}
  w/o contrast: {model: UGT, lambda_c: 0}
