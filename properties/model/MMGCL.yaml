embedding_size: 64
n_layers: 3
contrast: pairs                      # pairs, as the released code trains; or views, as the paper describes
contrastive_weight: 0.4
temperature: 0.2
dropout: 0.3                         # the share of edges, or of nodes, that a view loses
text_weight: 0.9                     # with contrast: views, the chance that text is the masked modality
weight_decay: 1.0e-4
