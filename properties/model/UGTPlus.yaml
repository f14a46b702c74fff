embedding_size: 64
head_count: 4
learning_rate: 0.01
train_batch_size: 4194304
min_steps: 8                         # so the batches grow with the data, and an epoch's cost grows no faster
eval_step: 4
stopping_step: 1
average_decay: 0.95

# Content
content_size: 256
whitening: 0.5
content_scale: 1.0

# Related items
knn_k: 10
content_graph_weight: 1.4
purchase_graph_weight: 1.0

# Loss
id_dropout: 0.3
history_damping: 0.2
temperature: 0.13
negative_count: 512

# Blend
blend: true
ease_size: 128
ease_penalty: 250.0
