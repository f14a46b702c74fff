embedding_size: 64
n_layers: 2
dropout: 0.1
reg_weight: 0.0
