embedding_size: 64
n_layers: 4                          # of the graph and of the transformer
history_size: 50                     # items of a user that are read; a longer history is sampled
id_share: 0.05                       # w: of the score that comes from the IDs
dropout: 0.1
reg_weight: 0.01
learning_rate: 0.01
