embedding_size: 64
n_layers: 4
edge_dropout: 0.1
reg_weight: 1.0e-3
