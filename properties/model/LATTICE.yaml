embedding_size: 64
n_layers: 2
n_item_layers: 1
knn_k: 10
initial_graph_share: 0.9
reg_weight: 0.0
learning_rate_decay: 0.96
trainable_features: false
wide_map_interval: 1                 # its maps learn only once an epoch anyway
