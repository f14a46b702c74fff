embedding_size: 64
n_layers: 3
temperature: 0.2
alignment_temperature: 0.2
alignment_weight: 0.01
weight_decay: 1.0e-4
wide_map_interval: 20
