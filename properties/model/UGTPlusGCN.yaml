embedding_size: 128
learning_rate: 0.01
train_batch_size: 8192
eval_step: 4
stopping_step: 2

# Content
content_size: 256
whitening: 0.5
content_scale: 1.0

# Graphs
n_layers: 2
edge_dropout: 0.8
knn_k: 10
content_graph_weight: 0.7
purchase_graph_weight: 0.5

# Loss
temperature: 0.15
negative_count: 1024

# Blend
blend: true
factor_size: 128
ease_size: 128
ease_penalty: 250.0
