embedding_size: 64
train_batch_size: 1024
n_layers: 2
n_item_layers: 1
knn_k: 10
initial_graph_share: 0.9
contrastive_weight: 0.03
temperature: 0.5
contrast_sample_size: 256
reg_weight: 1.0e-5
learning_rate: 5.0e-4
learning_rate_decay: 0.96
trainable_features: false
wide_map_interval: 1                 # its maps learn only once an epoch anyway
