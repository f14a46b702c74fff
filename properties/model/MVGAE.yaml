embedding_size: 64
learning_rate: 0.01
latent_size: 128
dropout: 0.1
kl_weight: 0.1
candidate_count: 1                   # more can make the vectors collapse
trainable_tables: true
wide_map_interval: 10
