embedding_size: 64
latent_size: 256
n_layers: 3
reg_weight: 0.0
trainable_tables: true
wide_map_interval: 20
