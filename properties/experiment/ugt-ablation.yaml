title: Ablations of UGT (table 3 of its paper)
note: >-
  Unlike in the paper, training stops on validation Recall@20 after stopping_step, where the paper waits 50 epochs on the
  validation loss, and the other settings are not tuned on each dataset.
ablation: true
settings: {mask_at_test: train}
entries:
  UGT:
  w/o attentive fusion: {model: UGT, attentive_fusion: false}
  w/o unified GNN: {model: UGT, unified_gnn: false}
  w/o transformer: {model: UGT, use_transformer: false}
  w/o contrast: {model: UGT, lambda_c: 0}
