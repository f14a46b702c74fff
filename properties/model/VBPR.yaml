embedding_size: 64
reg_weight: 1.0                      # large, because the norms are not squared
