embedding_size: 64
n_layers: 2
n_item_layers: 1
knn_k: 10
contrastive_weight: 0.01
temperature: 0.2
reg_weight: 1.0e-4
learning_rate_decay: 0.96
trainable_features: false            # true also trains the feature tables, as MMRec does
wide_map_interval: 20
