embedding_size: 64
hidden_size: 256
n_layers: 2
user_knn_k: 40
reg_weight: 0.001
learning_rate: 0.001
wide_map_interval: 10
