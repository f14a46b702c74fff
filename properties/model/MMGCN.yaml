embedding_size: 64
latent_size: 256                     # of every modality but text, which enters as it is
n_layers: 3
reg_weight: 0.0
trainable_tables: true               # false leaves the user and ID tables at their random start, as the references do
wide_map_interval: 20
