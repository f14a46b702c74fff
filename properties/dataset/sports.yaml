# Amazon Sports. The values are the authors' own, or else those that the authors of DA-MRS chose in their runs.
models:
  BM3: {n_layers: 1, dropout: 0.5, reg_weight: 0.01}
  DiffMM:
    {reg_weight: 1.0e-6, temperature: 0.1, residual_weight: 0.1, injection_weight: 0.5, edge_dropout: 0.0, content_map: affine}
  DRAGON: {learning_rate: 1.0e-4, reg_weight: 0.001}
  GRCN: {learning_rate: 1.0e-4, reg_weight: 0.0}
  LGMRec: {hyper_layer_count: 4, hyperedge_count: 4, dropout: 0.6, global_weight: 0.6}
  PGL: {dropout: 0.05, contrastive_weight: 0.1}
  SMORE: {contrastive_weight: 0.03}
