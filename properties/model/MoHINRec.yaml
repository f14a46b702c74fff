embedding_size: 64
factor_size: 32
motif: 6
motif_share: 0.1
knn_k: 10
path_count: 500
learning_rate: 0.005
reg_weight: 1.0e-4
