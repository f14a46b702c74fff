embedding_size: 64
learning_rate: 0.003
train_batch_size: 4096
reg_weight: 1.0e-4

# Unified GNN
n_layers: 3
epsilon: 0.5
content_scale: 1.0

# Image-text contrast
lambda_c: 0.01
itc_temperature: 0.2
itc_with_positive: true

# Multi-way transformer
start: towers
transformer_size: 128
transformer_layers: 2
n_heads: 4
encoder_learning_rate: 0.001
encoder_pace: 0.002
encoder_mode: sliced
encoder_batch_size: ~

# start: towers
trainable_tower_layers: 0
tower_learning_rate: 1.0e-5

# start: scratch
image_size: 224
patch_size: 16
vocabulary_size: 30000

# start: checkpoint
pretrained_file: ""
pretrained_tokenizer: google-bert/bert-base-uncased

# Ablations; the fourth is lambda_c: 0
use_transformer: true
attentive_fusion: true
unified_gnn: true
