# Amazon Sports. The values are the authors' own, or else those that the authors of DA-MRS chose in their runs.
models:
  BM3: {n_layers: 1, dropout: 0.5, reg_weight: 0.01}
  DiffMM:
    {reg_weight: 1.0e-6, temperature: 0.1, residual_weight: 0.1, injection_weight: 0.5, edge_dropout: 0.0, content_map: affine}
  DRAGON: {learning_rate: 1.0e-4, reg_weight: 0.001}
  GRCN: {learning_rate: 1.0e-4, reg_weight: 0.0}
  GUME: {n_item_layers: 1, temperature: 0.2, alignment_weight: 0.01}
  LGMRec: {hyper_layer_count: 4, hyperedge_count: 4, dropout: 0.6, global_weight: 0.6}
  MENTOR: {learning_rate: 1.0e-4}
  MIGGT:
    n_content_layers: 3
    reg_weight: 1.0e-4
    feature_dropout: 0.2
    hidden_dropout: 0.5
    user_dropout: 0.1
    content_dropout: 0.2
    edge_dropout: 0.5
  PGL: {dropout: 0.05, contrastive_weight: 0.1}
  SMORE: {contrastive_weight: 0.03}
  TMLP: {pruned_k: 5, contrastive_weight: 1.3, learning_rate: 0.001, weight_decay: 0.001}
