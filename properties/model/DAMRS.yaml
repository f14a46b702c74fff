embedding_size: 64
n_layers: 2
n_item_layers: 1
knn_k: 10
user_alignment_weight: 1.0
item_alignment_weight: 0.001
temperature: 0.2
