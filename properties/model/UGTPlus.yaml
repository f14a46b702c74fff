embedding_size: 128
learning_rate: 0.01
train_batch_size: 8192
eval_step: 4
stopping_step: 2

# Content
content_size: 256                    # principal components of each modality
whitening: 0.5                       # 0 keeps their spreads, and 1 makes them equal
content_scale: 1.0                   # of the content in an item's first layer

# Graphs
n_layers: 2
edge_dropout: 0.8
knn_k: 10
content_graph_weight: 0.7
purchase_graph_weight: 0.5

# Loss
temperature: 0.15
negative_count: 1024                 # shared by a batch

# Blend
blend: true                          # false ranks by the GNN alone
factor_size: 128                     # of the co-purchase factors
ease_size: 128                       # the rank of EASE
ease_penalty: 250.0
