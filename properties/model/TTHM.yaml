embedding_size: 64
learning_rate: 0.005
train_batch_size: 4096
stopping_step: 50                    # on small data it first learns popularity, then dips, then learns preferences

# Towers
id_size: 64
branch_size: 32
stack_sizes: [256, 128]
shortcut: true
dropout: 0.2
id_dropout: 0.05
temperature: 0.25

# Negatives
negatives: mined
pool_size: 512
hard_negatives: 2
skip_hardest: 2
uniform_negatives: 256

# Branches
hidden_size: 64
vocabulary_size: 20000
lstm_layer_count: 2
image_size: 32
patch_size: 4                        # the authors' script has 2, at four times the cost
block_count: 8
n_heads: 16
image_dropout: 0.2
encoder_learning_rate: 0.001
encoder_pace: 0.01
encoder_mode: sliced
encoder_batch_size: ~
