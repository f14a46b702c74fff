# Amazon Baby. The values are the authors' own, or else those that the authors of DA-MRS chose in their runs.
models:
  BM3: {n_layers: 1, dropout: 0.5, reg_weight: 0.1}
  DiffMM: {contrastive_weight: 0.1, injection_weight: 0.01, edge_dropout: 0.0}
  DRAGON: {learning_rate: 1.0e-4, reg_weight: 0.001}
  GRCN: {learning_rate: 1.0e-4, reg_weight: 0.0}
  LATTICE: {learning_rate: 5.0e-4}
  MENTOR: {learning_rate: 1.0e-4}
  SMORE: {n_layers: 4, knn_k: 40, text_knn_k: 15, dropout: 0.1}
  STAIR: {step_exponent: 0.1, weight_decay: 0.3}
