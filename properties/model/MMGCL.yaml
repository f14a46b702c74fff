embedding_size: 64
n_layers: 3
contrast: pairs
contrastive_weight: 0.4
temperature: 0.2
dropout: 0.3
text_weight: 0.9
weight_decay: 1.0e-4
