embedding_size: 64
n_layers: 2
knn_k: 10
initial_graph_share: 0.9
contrastive_weight: 0.03
temperature: 0.5
reg_weight: 1.0e-5
learning_rate: 5.0e-4
wide_map_interval: 1                 # its maps learn only once an epoch anyway
