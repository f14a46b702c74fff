embedding_size: 64
n_layers: 2
weighting: equal
join: sum
edge_dropout: 0.2
reg_weight: 0.001
wide_map_interval: 10
