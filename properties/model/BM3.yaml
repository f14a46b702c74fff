embedding_size: 64
n_layers: 1
dropout: 0.3
contrastive_weight: 2.0
reg_weight: 0.1
trainable_features: false
wide_map_interval: 20
