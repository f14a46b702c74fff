embedding_size: 64
learning_rate: 0.003
train_batch_size: 4096
reg_weight: 1.0e-4                   # lambda: squared norm of the batch's ID rows

# Unified GNN
n_layers: 3
epsilon: 0.5                         # weight of a node's own content
content_scale: 1.0                   # length of the fused content vector, against the ID rows

# Image-text contrast
lambda_c: 0.01
itc_temperature: 0.2                 # its start; it is learned
itc_with_positive: true              # false leaves the positive out of the denominator, as the paper prints it

# Multi-way transformer
start: towers                        # towers, scratch or checkpoint
transformer_size: 128
transformer_layers: 2
n_heads: 4
encoder_learning_rate: 0.001
encoder_pace: 0.002                  # the sliced mode lowers that rate to at most this over the number of slices
encoder_mode: sliced                 # sliced, or exact: encode the whole catalogue at every step
encoder_batch_size: ~                # items whose activations are held at once; ~ to suit the encoder

# start: towers
trainable_tower_layers: 0            # top layers of each tower to train; more than it has trains all of it
tower_learning_rate: 1.0e-5

# start: scratch
image_size: 224
patch_size: 16
vocabulary_size: 30000

# start: checkpoint
pretrained_file: ""                  # a VLMo or BEiT-3 checkpoint
pretrained_tokenizer: google-bert/bert-base-uncased   # for BEiT-3, the path of beit3.spm

# Ablations; the fourth is lambda_c: 0
use_transformer: true
attentive_fusion: true
unified_gnn: true
