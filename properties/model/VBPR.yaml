embedding_size: 64
reg_weight: 0.1                      # on norms that are not squared; 1 collapses with features of unit length
wide_map_interval: 20
