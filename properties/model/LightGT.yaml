embedding_size: 64
n_layers: 4
history_size: 50
id_share: 0.05
dropout: 0.1
reg_weight: 0.01
learning_rate: 0.01
wide_map_interval: 10
