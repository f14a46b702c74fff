# The values are the authors' for Amazon Baby.
embedding_size: 64
hidden_size: 512
projection_size: 384
n_layers: 4
n_text_layers: 2
n_content_layers: 1
sample_size: 10
reg_weight: 1.0e-5
feature_dropout: 0.3
hidden_dropout: 0.3
user_dropout: 0.3
content_dropout: 0.3
edge_dropout: 0.2
dropout: 0.2
train_batch_size: 8000
learning_rate: 0.01
learning_rate_decay: 0.605           # 0.99 an epoch
