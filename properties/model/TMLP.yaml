# The values are those of the authors' log for Amazon Baby.
embedding_size: 64
hidden_size: 256
mlp_size: 512
mlp_layer_count: 3
n_layers: 2
knn_k: 10
text_weight: 0.9
pruned_k: 9
contrastive_weight: 0.6
learner: adamw
learning_rate: 0.005
weight_decay: 0.01
wide_map_interval: 10
