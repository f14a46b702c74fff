embedding_size: 64
n_layers: 2
weighting: equal                     # equal, learned or normalised
join: sum                            # mean, sum or concatenate
edge_dropout: 0.2
reg_weight: 0.001
