embedding_size: 64
reg_weight: 0.1                      # 1 collapses with features of unit length
wide_map_interval: 20
