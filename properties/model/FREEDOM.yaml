embedding_size: 64
n_layers: 2
n_item_layers: 1
knn_k: 10
text_weight: 0.9                     # in the item graph; the other modalities share the rest
edge_dropout: 0.8
modality_loss_weight: 0.001          # MMRec calls it reg_weight
trainable_features: false            # true also trains the feature tables, as MMRec does
wide_map_interval: 20
