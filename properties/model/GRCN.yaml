embedding_size: 64
n_layers: 2
routing_rounds: 0                    # the paper has 3, but in the references they have no effect
reg_weight: 0.001
prune_edges: true
wide_map_interval: 20
