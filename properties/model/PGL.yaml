embedding_size: 64
n_layers: 2
n_item_layers: 1
knn_k: 10
text_weight: 0.9
subgraph: local
edge_dropout: 0.7
dropout: 0.2
contrastive_weight: 0.05             # MMRec ships 0
temperature: 0.2
learning_rate_decay: 0.96
trainable_features: true             # the only weights that an item has of its own
wide_map_interval: 10
