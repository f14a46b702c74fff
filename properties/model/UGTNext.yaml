embedding_size: 64
learning_rate: 0.003
train_batch_size: 1536               # targets, in windows of history_length
history_length: 50
eval_step: 5
stopping_step: 1

# Content
content_size: 256
whitening: 0.5
id_dropout: 0.3

# Network
n_layers: 1
n_heads: 2
dropout: 0.3
temperature: 0.1
negative_count: 1024

# Ranker
candidate_count: 200
ranker_size: 64
ease_size: 256
ease_penalty: 150.0
