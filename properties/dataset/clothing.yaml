# Amazon Clothing. The values are the authors' own, or else those that the authors of DA-MRS chose in their runs.
models:
  BM3: {n_layers: 1, dropout: 0.3, reg_weight: 0.0}
  DRAGON: {learning_rate: 1.0e-4, reg_weight: 0.1}
  GRCN: {learning_rate: 1.0e-4, reg_weight: 0.0}
  GUME: {n_item_layers: 1, temperature: 0.2, user_contrastive_weight: 0.1, user_temperature: 0.2, alignment_weight: 0.001}
  LATTICE: {learning_rate: 5.0e-4}
  LGMRec: {hyper_layer_count: 2, hyperedge_count: 64, dropout: 0.8, global_weight: 0.2}
  MENTOR: {learning_rate: 1.0e-4}
  MIGGT:
    n_layers: 2
    n_content_layers: 0
    sample_size: 20
    hidden_size: 2048
    feature_dropout: 0.1
    hidden_dropout: 0.4
    user_dropout: 0.1
    content_dropout: 0.1
    edge_dropout: 0.25
    dropout: 0.3
    learning_rate: 0.001
    learning_rate_decay: 0.951
  PGL: {dropout: 0.1, contrastive_weight: 0.5}
  SLMRec: {alignment_temperature: 1.0, alignment_weight: 0.05}
  SMORE: {knn_k: 40, reg_weight: 1.0e-5}
