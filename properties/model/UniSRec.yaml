embedding_size: 300
train_batch_size: 2048               # targets, in windows of history_length
history_length: 50
stopping_step: 10
temperature: 0.07
transductive: true
negative_count: 2048

# Adaptor
n_experts: 8
adaptor_dropout: 0.2

# Network
n_layers: 2
n_heads: 2
inner_size: 256
dropout: 0.5
