embedding_size: 512
learner: adamw
learning_rate: 1.0e-4
weight_decay: 0.01
train_batch_size: 512                # targets, in windows of history_length
history_length: 20
stopping_step: 7
loss_type: in_batch

# Sequence network
n_layers: 2
n_heads: 2
dropout: 0.1

# Item encoder, with UGT's options
use_transformer: true
start: towers
transformer_size: 256
transformer_layers: 0
encoder_learning_rate: 1.0e-4
encoder_pace: 0.002
encoder_mode: sliced
encoder_batch_size: ~

# start: towers
trainable_tower_layers: 99           # all of each tower; 0 is the paper's two-stage variant
tower_learning_rate: 5.0e-5

# start: scratch
image_size: 224
patch_size: 16
vocabulary_size: 30000

# start: checkpoint
pretrained_file: ""
pretrained_tokenizer: google-bert/bert-base-uncased
